"""Where a run's settings are settled, and the defaults that follow from the data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mmgen.data.dataset import Dataset
from mmgen.data.scaling import white_level
from mmgen.nets.columns import WIDE_TABLE
from mmgen.recipes.base import Settings
from mmgen.recipes.dpbn import DpbnSettings
from mmgen.recipes.max_margin import MaxMarginSettings
from mmgen.recipes.networks import COLUMNS, CnnSettings
from mmgen.settings import declarations, validated

Rule = Callable[[Any, Dataset, bool], Settings]

_CALIBRATION_SHARE = 0.1

CMMVA = MaxMarginSettings(
    epochs=40,
    batch_size=200,
    learning_rate=2e-3,
    optimizer="muon",
    shrinkage=0.25,
    dropout=0.25,
    feature_dropout=0.125,
    classifier_dropout=0.7,
    smoothing=0.6,
    C_start=0.2,
)
MMVA = MaxMarginSettings(
    network="table",
    C=3.0,
    prior_variance=0.02,
    learning_rate=1e-2,
    shrinkage=0.03,
    masking=0.15,
    input_noise=0.2,
    dropout=0.0,
    feature_dropout=0.0,
    classifier_dropout=0.25,
    smoothing=1.0,
)

TABLE = replace(
    MMVA,
    network=COLUMNS,
    calibration_share=_CALIBRATION_SHARE,
    latents=64,
    masking=0.3,
    input_noise=0.0,
    prior_variance=1.0,
    learning_rate=4e-3,
    shrinkage=0.05,
    dropout=0.15,
    classifier_dropout=0.2,
    smoothing=0.85,
    class_weight="mild",
)

_LARGEST_SMALL_IMAGE = 40
_FEWEST_VALUES_FOR_FULL_KL = 256
_MOST_EPOCHS = 500
_EXAMPLES_SEEN = 1_500_000


def settled(
    recipe: Settings, chosen: Mapping[str, Any], data: Dataset, rule: Rule
) -> list[Settings]:
    """The settings of one point of a grid, with nothing left unset.

    Args:
        recipe: An experiment's own values.
        chosen: The user's, which override all others.
        data: What will be trained on.
        rule: Fits the recipe to the data: one of the functions below. It is also told
            whether the user's choices rule out the networks that treat a table by its columns.

    Returns:
        One settings object, or several if validation is to choose among them. Values that follow
        from other settings, such as the paper's weight decay from C, are filled in last.
    """
    settings = validated(replace(rule(recipe, data, _needs_real_rows(chosen)), **chosen))
    return [validated(each) for each in settings.resolved(data)]


def unchanged(settings: Settings, data: Dataset, is_dense: bool = False) -> Settings:
    """The recipe as it is, on any data."""
    return settings


def max_margin(
    settings: MaxMarginSettings, data: Dataset, is_dense: bool = False
) -> MaxMarginSettings:
    """A convolutional recipe stays one if the data is images."""
    examples, values = len(data.train.y), math.prod(data.shape)
    if len(data.shape) == 1 and not is_dense and not white_level(data):
        return _table(data)
    if settings.network == "table" or len(data.shape) != 3:
        sized = replace(
            MMVA,
            calibration_share=_CALIBRATION_SHARE,
            # The ELBO grows with the values, and on few rows a heavy hinge learns them by heart.
            C=round(max(MMVA.C, values / 25) * min(max(examples / 2000, 0.2), 1), 1),
            latents=min(max(values // 2, 2), 20 if values <= 256 else 50),
            learning_rate=MMVA.learning_rate if values <= 256 else 3e-3,
            batch_size=min(max(examples // 100, 64), 512),
        )
        return replace(sized, epochs=_epochs(sized, examples, steps=3000))
    is_large = max(data.shape[:2]) > _LARGEST_SMALL_IMAGE
    sized = replace(
        settings,
        calibration_share=_CALIBRATION_SHARE,
        network="deep_convnet" if is_large else "mnist_convnet",
        # A few pixels gain so little from z that a full KL collapses q(z|x) to the prior.
        kl_weight=round(min(max(values / _FEWEST_VALUES_FOR_FULL_KL, 0.1), 1), 2),
        batch_size=min(max(examples // 100, 32), 200),
    )
    return replace(sized, epochs=_epochs(sized, examples, steps=1500))


def dpbn(settings: DpbnSettings, data: Dataset, is_dense: bool = False) -> DpbnSettings:
    """One layer, in the range that the values have."""
    features = max(min(math.prod(data.shape) // 2, 24), 1)
    data_range = "real" if white_level(data) is None else "unit"
    examples = len(data.train.y)
    sized = replace(
        settings,
        layers=str(features),
        data_range=data_range,
        batch_size=min(max(examples // 200, 100), 500),
    )
    return replace(sized, epochs=_epochs(sized, examples, steps=750))


def dpbn_unless_pixels(
    settings: DpbnSettings, data: Dataset, is_dense: bool = False
) -> DpbnSettings:
    """The paper's recipe as it is on pixels, and `dpbn` on any other data."""
    return settings if white_level(data) else replace(dpbn(settings, data), epochs=settings.epochs)


def max_margin_unless_pixels(
    settings: CnnSettings, data: Dataset, is_dense: bool = False
) -> CnnSettings:
    """A paper's recipe as it is on pixels that it can take, and `max_margin` on any other data."""
    is_pixels, is_images = white_level(data) is not None, len(data.shape) == 3
    if {"table": True, "mlp": is_pixels}.get(settings.network, is_images):
        return settings
    # What chose the data stays, and so do a baseline's own stages and weights.
    kept = declarations(Settings).keys() - {
        "epochs",
        "batch_size",
        "learning_rate",
        "schedule",
        "C",
        "calibration_share",
    }
    if type(settings) is not MaxMarginSettings:
        kept |= {"C", "pretrain_epochs"}
    own = vars(max_margin(MMVA, data, is_dense or type(settings) is not MaxMarginSettings))
    return replace(settings, **{name: own[name] for name in declarations(settings).keys() - kept})


def _needs_real_rows(chosen: Mapping[str, Any]) -> bool:
    suited = {"encoder": None, "decoder": None, "network": COLUMNS, "features": "hidden"}
    return any(chosen.get(name, v) != v for name, v in (suited | {"pretrain": "vae"}).items())


def _table(data: Dataset) -> MaxMarginSettings:
    rows, columns = len(data.train.y), data.shape[0]
    batch_size = min(max(rows // 100, 64), 512)
    recipe, steps = TABLE, min(max(2 * rows, 2000), 8000)
    if columns > WIDE_TABLE:
        recipe, steps = replace(TABLE, learning_rate=1e-3, masking=0.4), min(max(rows, 300), 3000)
    return replace(
        recipe,
        C=float(max(columns, 12)),  # The ELBO grows with the columns.
        # On few rows, a stronger prior keeps z from holding each by heart.
        kl_weight=round(min(max(3 * columns / rows, 0.03), 1), 2),
        batch_size=batch_size,
        epochs=max(math.ceil(steps / math.ceil(rows / batch_size)), 3),
    )


def _epochs(settings: Any, examples: int, steps: int) -> int:
    """Small data needs enough steps, and large data no more passes than are worth their time."""
    for_steps = math.ceil(steps / math.ceil(examples / settings.batch_size))
    return max(min(for_steps, _MOST_EPOCHS), min(24, _EXAMPLES_SEEN // examples), 3)
