"""Converts pixels between 0..255 and 0..1 to match the calibration or training range."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fxflow.datasets.dataset import Dataset
from fxflow.support.errors import InputError
from fxflow.support.progress import logger

# The ONNX metadata entry that holds the range of a model's training samples, as JSON [low, high].
RANGE_KEY = "fxflow.input_range"

# Samples this many times larger or smaller than expected are on another scale.
SCALE_MISMATCH_RATIO = 8
# With this fraction of the values half a range outside the calibration range, the offset differs.
MAX_OUTSIDE_FRACTION = 0.1
MIN_SAMPLE_COUNT = 8  # fewer samples than this may have an unusual magnitude by chance


def match_range(data: Dataset, calibration_range: Sequence[float] | None) -> Dataset:
    """Rescale `data` to `calibration_range`, a (low, high) pair.

    Integer pixels are divided by 255 for a range of 0..1, and normalized pixels are multiplied by
    255 for a range of 0..255. Other 8-bit integers that exceed the range are rejected, and other
    floats are never changed.
    """
    convert = make_range_converter(data, calibration_range)
    if convert is None:
        return data
    return replace(data, x=convert(data.x), unit_pixels=convert is scale_to_unit_range)


def make_range_converter(
    data: Dataset, calibration_range: Sequence[float] | None
) -> Callable[[NDArray], NDArray] | None:
    """Return the conversion that `match_range` applies to `data`, or None."""
    if calibration_range is None:
        return None
    low, high = calibration_range
    minimum, maximum = float(data.x.min()), float(data.x.max())
    expected_magnitude, magnitude = max(-low, high), max(-minimum, maximum)
    is_8_bit = data.x.dtype.kind != "f" and minimum >= -128 and maximum <= 255
    expects_unit_range = _is_pixel_range(255 * low, 255 * high)
    max_magnitude = (
        1 if is_8_bit and expects_unit_range else expected_magnitude * SCALE_MISMATCH_RATIO
    )
    margin = (high - low) / 2
    is_shifted = (minimum < low - margin or maximum > high + margin) and (
        np.mean((data.x < low - margin) | (data.x > high + margin)) > MAX_OUTSIDE_FRACTION
    )
    is_same_scale = expected_magnitude / SCALE_MISMATCH_RATIO <= magnitude <= max_magnitude
    if not expected_magnitude or (is_same_scale and not is_shifted):
        return None
    mismatch = (
        f"{data.name} ranges from {minimum:.4g} to {maximum:.4g}, not from {low:.4g} to {high:.4g}"
    )
    if _is_pixel_range(low, high) and (data.unit_pixels or _is_unit_pixels(data.x)):
        logger.info(f"{data.name}: using its pixels as 0..255, as the model expects")
        return lambda x: np.rint(x * 255).astype(np.uint8)
    if is_8_bit and expects_unit_range and _is_pixel_range(minimum, maximum):
        logger.info(f"{data.name}: dividing its 8-bit pixels by 255, since the model expects 0..1")
        return scale_to_unit_range
    if is_8_bit and magnitude > max_magnitude:
        raise InputError(
            f"{mismatch}; provide floats scaled as the model's input, or quantize raw samples with"
            " --scale, --mean and --std"
        )
    if len(data) >= MIN_SAMPLE_COUNT:
        logger.warning(f"{mismatch}; is it scaled as the model's input?")
    return None


def scale_to_unit_range(pixels: NDArray) -> NDArray:
    return np.divide(pixels, 255, dtype=np.float32)


def is_pixels(x: NDArray) -> bool:
    """Whether `x` holds integers that use most of 0..255, and nothing outside."""
    return x.dtype.kind in "iu" and _is_pixel_range(float(x.min()), float(x.max()))


def _is_unit_pixels(x: NDArray) -> bool:
    """Whether `x` holds only multiples of 1/255 from 0 to 1, and not just 0 and 1."""
    if x.dtype.kind != "f" or x.min() < 0 or not 0.5 < x.max() <= 1 or not (x % 1).any():
        return False
    return bool(np.abs(x * 255 - np.rint(x * 255)).max() < 1e-3)


def _is_pixel_range(low: float, high: float) -> bool:
    return low >= 0 and 127 < high < 256
