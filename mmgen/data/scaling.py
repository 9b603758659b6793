"""What the data's values are, pixels or measurements, and the scaling that follows from that."""

import numpy as np

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import OVERSHOOT, Standardized
from mmgen.errors import UserError

_WHITES = (1, 255, 65535)
_FEWEST_FLAT_PIXELS = 100
_FEWEST_ALIKE = 32
_MEASURED_EXAMPLES = 200_000


def white_of(peak: float) -> int | None:
    """1, 255 or 65535, whichever is the first to cover `peak`."""
    return next((white for white in _WHITES if peak <= white * OVERSHOOT), None)


def white_level(data: Dataset) -> int | None:
    """The value of white, or None if the values are not pixels.

    Pixels are never negative, and come near white. Flat rows must look more like them than that:
    many values, most of which come near white, on a black ground.
    """
    splits = [split.x for split in (data.train, data.validation, data.test) if split.x.size]
    lows, highs = zip(*map(extent, splits), strict=True)
    white = white_of(highs[0])
    if min(lows) < 0 or white is None or highs[0] < white / 4:
        return None
    if len(data.shape) < 3:
        peaks, is_black = np.fmax.reduce(splits[0], axis=0, initial=0), splits[0][:1000] == 0
        looks_so = peaks.size >= _FEWEST_FLAT_PIXELS and np.median(peaks) > white / 2
        if not looks_so or is_black.mean() < 0.3 or (data.columns and highs[0] != 255):
            return None
    if any(white_of(high) != white for high in highs):
        if len(data.shape) < 3 and max(highs) < 4 * min(highs):
            return None
        raise UserError(
            f"The data's splits are on different scales, with greatest values "
            f"{' and '.join(f'{high:g}' for high in highs)}. Scale them alike."
        )
    return white


def standardized(data: Dataset, data_range: str = "real") -> Standardized:
    """Centres each column of a table, or each channel of an image, and scales it to unit variance.

    Many columns in one unit share a scale, or one that is nearly always zero would be blown up.
    """
    x = data.train.x[:: -(-len(data.train.x) // _MEASURED_EXAMPLES)]
    values = np.ma.masked_invalid(x.reshape(-1, x.shape[-1]), copy=False)
    mean, scale = (f(0, dtype=np.float64).filled(0) for f in (values.mean, values.std))
    everything = data.train.x.reshape(-1, x.shape[-1])
    low, high = (np.nan_to_num(f.reduce(everything).astype(float)) for f in (np.fmin, np.fmax))
    spans = high - low
    if len(spans) >= _FEWEST_ALIKE and np.median(spans) > 0.75 * spans.max():
        scale = np.where(spans > spans.max() / 20, np.sqrt(np.mean(scale**2)), scale)
    scale = np.where((spans > 0) & (scale > 0), scale, np.maximum(abs(mean), scale.max() or 1))
    mean, scale, low, high = (tuple(each.tolist()) for each in (mean, scale, low, high))
    return Standardized(mean, scale, low, high, data_range)


def extent(x: np.ndarray) -> tuple[float, float]:
    """The least and greatest of zero and the values that are not NaN."""
    return float(np.fmin.reduce(x, None, initial=0)), float(np.fmax.reduce(x, None, initial=0))
