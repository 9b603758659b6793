"""Where a run's settings are settled, and the defaults that follow from the data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mmgen.data.dataset import Dataset
from mmgen.data.scaling import are_images, white_level
from mmgen.nets.columns import WIDE_TABLE
from mmgen.nets.papers import LARGEST_SMALL_IMAGE
from mmgen.recipes.base import Settings
from mmgen.recipes.dpbn import DpbnSettings
from mmgen.recipes.max_margin import MaxMarginSettings
from mmgen.recipes.networks import COLUMNS, CnnSettings
from mmgen.recipes.presets import CALIBRATION_SHARE, MMVA, PHOTOS, TABLE
from mmgen.settings import declarations, validated

Chosen = Mapping[str, Any]
Rule = Callable[[Any, Dataset, Chosen], Settings]

_SMALLEST_PHOTO = 16
_MANY_PHOTOS = 20_000
_FEWEST_VALUES_FOR_FULL_KL = 256
_MOST_GREY = 0.12
_MOST_EPOCHS = 500
_EXAMPLES_SEEN = 1_500_000
_PHOTOS_SEEN = 2_250_000


def settled(recipe: Settings, chosen: Chosen, data: Dataset, rule: Rule) -> list[Settings]:
    """The settings of one point of a grid, with nothing left unset.

    Args:
        recipe: An experiment's own values.
        chosen: The user's, which override all others.
        data: What will be trained on.
        rule: Fits the recipe to the data: one of the functions below.

    Returns:
        One settings object, or several if validation is to choose among them. Values that follow
        from other settings, such as the paper's weight decay from C, are filled in last.
    """
    suited = rule(recipe, data, chosen)
    if isinstance(suited, CnnSettings) and chosen.get("recipe") != "paper":
        suited = few_labels(suited, data)
    settings = validated(replace(suited, **chosen))
    return [validated(each) for each in settings.resolved(data)]


def unchanged(settings: Settings, data: Dataset, chosen: Chosen) -> Settings:
    """The recipe as it is, on any data."""
    return settings


def max_margin(settings: MaxMarginSettings, data: Dataset, chosen: Chosen) -> MaxMarginSettings:
    """A convolutional recipe stays one if the data is images."""
    examples, values = len(data.examples.y), math.prod(data.shape)
    if len(data.shape) == 1 and not white_level(data) and _suits(chosen, COLUMNS):
        return _table(data)
    if settings.network != "table" and _are_photos(data) and _suits(chosen, PHOTOS.network):
        return photos(PHOTOS, data)
    if settings.network == "table" or len(data.shape) != 3:
        sized = replace(
            MMVA,
            calibration_share=CALIBRATION_SHARE,
            # The ELBO grows with the values, and on few rows a heavy hinge learns them by heart.
            C=round(max(MMVA.C, values / 25) * min(max(examples / 2000, 0.2), 1), 1),
            latents=min(max(values // 2, 2), 20 if values <= 256 else 50),
            learning_rate=MMVA.learning_rate if values <= 256 else 3e-3,
            batch_size=min(max(examples // 100, 64), 512),
        )
        return replace(sized, epochs=_epochs(sized, examples, steps=3000))
    is_large = max(data.shape[:2]) > LARGEST_SMALL_IMAGE
    sized = replace(
        settings,
        calibration_share=CALIBRATION_SHARE,
        network="deep_convnet" if is_large else "mnist_convnet",
        # A few pixels gain so little from z that a full KL collapses q(z|x) to the prior.
        kl_weight=round(min(max(values / _FEWEST_VALUES_FOR_FULL_KL, 0.1), 1), 2),
        batch_size=min(max(examples // 100, 32), 200),
    )
    return replace(sized, epochs=_epochs(sized, examples, steps=1500))


def photos(settings: MaxMarginSettings, data: Dataset) -> MaxMarginSettings:
    """For colour images. Few of them get a narrower network, and more passes."""
    examples, values = len(data.examples.y), math.prod(data.shape)
    sized = replace(
        settings,
        C=10.0 * values,  # The ELBO grows with the values.
        latents=min(max(values // 12, 2), 256),
        width=48 if examples >= _MANY_PHOTOS else 32,
        batch_size=min(max(examples // 40, 32), 250),
    )
    return replace(sized, epochs=_epochs(sized, examples, steps=3000, passes=45, seen=_PHOTOS_SEEN))


def few_labels(settings: CnnSettings, data: Dataset) -> CnnSettings:
    """Where most examples have no label, the model also learns from its own guesses at them."""
    if len(data.examples.y) < 2 * len(data.train.y) or settings.consistency:
        return settings
    guessing = replace(settings, consistency=1.0, balance=0.3, final_temperature=1.0, ramp=0.2)
    # Labels are often no random draw, so their classes' shares need not be those of the data.
    guessing = replace(guessing, guess_after=0.15)
    if not are_images(data):
        labels = len(data.train.y)
        return replace(
            guessing,
            labelled_share=0.25,
            consistency=0.3,  # Rows have no safe distortion, so guesses confirm themselves.
            balance=1.0,
            # A few labels weigh as much as all other rows, and would be learned by heart.
            C=round(settings.C * min(labels / 500, 1), 2),
            shrinkage=round(min(max(30 / labels, settings.shrinkage), 1), 2),
        )
    guessing = replace(guessing, labelled_share=1 / 3)
    if settings.augment:
        return guessing
    # Warps that suit handwriting would smear a texture, and with it the class.
    kind, strength = ("strokes", 2.0) if _are_two_tone(data) else ("photo", 1.0)
    epochs = _epochs(settings, len(data.examples.y), steps=3000, passes=10)
    return replace(
        guessing, augment=True, augmentation=kind, augment_strength=strength, epochs=epochs
    )


def dpbn(settings: DpbnSettings, data: Dataset, chosen: Chosen) -> DpbnSettings:
    """One layer, in the range that the values have."""
    features = max(min(math.prod(data.shape) // 2, 24), 1)
    data_range = "real" if white_level(data) is None else "unit"
    examples = len(data.examples.y)
    sized = replace(
        settings,
        layers=str(features),
        data_range=data_range,
        batch_size=min(max(examples // 200, 100), 500),
    )
    return replace(sized, epochs=_epochs(sized, examples, steps=750))


def dpbn_unless_pixels(settings: DpbnSettings, data: Dataset, chosen: Chosen) -> DpbnSettings:
    """The paper's recipe as it is on pixels, and `dpbn` on any other data."""
    if white_level(data):
        return settings
    return replace(dpbn(settings, data, chosen), epochs=settings.epochs)


def max_margin_unless_pixels(settings: CnnSettings, data: Dataset, chosen: Chosen) -> CnnSettings:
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
        chosen = {"network": "table"}
    own = vars(max_margin(MMVA, data, chosen))
    return replace(
        settings, **{name: own[name] for name in declarations(settings).keys() & own.keys() - kept}
    )


def _suits(chosen: Chosen, network: str) -> bool:
    """Whether the user's choices leave room for the recipe that goes with this network."""
    needs = {"encoder": None, "decoder": None, "network": network}
    if network == COLUMNS:
        needs |= {"features": "hidden", "pretrain": "vae"}
    return all(chosen.get(name, value) == value for name, value in needs.items())


def _are_photos(data: Dataset) -> bool:
    is_colour = len(data.shape) == 3 and data.shape[-1] == 3
    return is_colour and min(data.shape[:2]) >= _SMALLEST_PHOTO and are_images(data)


def _are_two_tone(data: Dataset) -> bool:
    """Whether they are like ink on paper, with few values in the middle half of their range."""
    x = data.examples.at_most(500).x.astype(np.float32)
    low, high = np.nanmin(x), np.nanmax(x)
    return bool(np.mean(abs(x - (low + high) / 2) < (high - low) / 4) < _MOST_GREY)


def _table(data: Dataset) -> MaxMarginSettings:
    rows, columns = len(data.examples.y), data.shape[0]
    batch_size = min(max(rows // 100, 64), 512)
    # More steps would only learn a few labels by heart.
    recipe, steps = TABLE, min(max(min(2 * rows, 8 * len(data.train.y)), 2000), 8000)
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


def _epochs(
    settings: Any, examples: int, steps: int, passes: int = 24, seen: int = _EXAMPLES_SEEN
) -> int:
    """Small data needs enough steps, and large data no more passes than are worth their time."""
    for_steps = math.ceil(steps / math.ceil(examples / settings.batch_size))
    return max(min(for_steps, _MOST_EPOCHS), min(passes, seen // examples), 3)
