"""The settings that every trained experiment has, and the plan that settings turn into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import Preprocessing
from mmgen.data.splits import Selection
from mmgen.nets.precision import PRECISIONS
from mmgen.protocol import Params
from mmgen.recipes.optimizers import SCHEDULES
from mmgen.settings import declarations, setting, settings_class
from mmgen.store.description import Description
from mmgen.training.stage import Stage


@dataclass(frozen=True)
class Plan:
    """How to train every member of a sweep that agrees on the static settings.

    Attributes:
        data: What is trained on, which a recipe may have dithered.
        finish: A last step for one member after training, from its parameters and settings.
        start: Reads the trained weights that the first stage takes over.
    """

    data: Dataset
    preprocessing: Preprocessing
    stages: tuple[Stage, ...]
    finish: Callable[["Plan", Params, Any], Params] = lambda plan, params, settings: params
    start: Callable[[], Params] = dict

    @property
    def description(self) -> Description:
        model, data = self.stages[-1].model, self.data
        return Description(
            model, self.preprocessing, data.classes, data.example_shape, data.columns
        )


@settings_class
class Settings:
    """A subclass adds its own settings, and says how they become a plan."""

    # The settings that name a run's folder, and that always show in a table of results.
    headline: ClassVar[tuple[str, ...]] = ("seed",)
    # The settings that `resolved` may give several values, for validation to choose among.
    tuned: ClassVar[tuple[str, ...]] = ()
    # The settings that change the question, and the metric that picks the best answer to each.
    tasks: ClassVar[tuple[str, ...]] = ("dataset", "train_size", "validation_size")
    criterion: ClassVar[str] = "val_error"

    recipe: str = setting("fast", "Where the defaults come from.", choices=("fast", "paper"))
    dataset: str = setting(
        "mnist",
        "mnist, fashion_mnist, svhn_cropped, mnist_5k, tfds:NAME, a .csv or .npz file, or a folder "
        "of images, IDX files or SVHN files.",
        is_path=True,
    )
    label_column: str = setting(
        "label", "A .csv's column of classes; empty if it has none.", sweeps=False, is_late=True
    )
    ignore_columns: tuple[str, ...] = setting((), "A .csv's columns to leave out.", is_late=True)
    image_size: int = setting(
        0, "Shrink image files to this longest side; 0 is 128.", bounds=(0, 4096), is_late=True
    )
    extra: bool = setting(False, "Also train on SVHN's extra split.")
    classes: tuple[str, ...] = setting((), "Keep only these classes; an empty list keeps all.")
    train_size: int | None = setting(
        0, "Keep this many training examples, equally from each class; 0 keeps all."
    )
    validation_size: int | None = setting(
        None, "Hold out this many training examples; unset, --validation_share decides."
    )
    validation_share: float | None = setting(
        0.0, "The share of the training examples to hold out.", bounds=(0, 1)
    )
    epochs: int | None = setting(1, "Passes over the training data.", bounds=(0, 10**6))
    batch_size: int = setting(100, "Examples per step, over all devices.", bounds=(1, 2**31 - 1))
    learning_rate: float | None = setting(1e-3, "The peak step size.", traced=True)
    schedule: str = setting("linear", "How the step size falls.", choices=tuple(SCHEDULES))
    precision: str = setting(
        "float32",
        "Of the networks' products in training. Weights, losses and the solve stay in float32.",
        choices=PRECISIONS,
        is_late=True,
    )
    C: float = setting(0.0, "The weight of the hinge.", traced=True)
    seed: int = setting(0, "Seeds the weights, the batches and all noise.", traced=True)
    tag: str = setting(
        "", "Any text. A new tag makes a new run of the same settings.", sweeps=False
    )

    @classmethod
    def like(cls, other: "Settings") -> Self:
        """Settings of this kind, with the values of `other` wherever it has them."""
        return cls(**{name: v for name, v in vars(other).items() if name in declarations(cls)})

    def selection(self) -> Selection:
        return Selection(
            self.dataset,
            self.classes,
            self.train_size or 0,
            self.validation_size,
            self.validation_share or 0.0,
            self.extra,
            label_column=self.label_column,
            ignore_columns=self.ignore_columns,
            image_size=self.image_size,
        )

    def resolved(self, data: Dataset) -> Sequence[Self]:
        """These settings with nothing left unset: several, if validation is to choose."""
        return [self]

    def start(self) -> Params:
        """Trained weights that the first stage takes over."""
        return {}

    def plan(self, data: Dataset) -> Plan:
        """It may not depend on any traced setting."""
        raise NotImplementedError
