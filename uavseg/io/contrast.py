"""Converting pixels of any numeric type to 8-bit RGB."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import cv2
import numpy as np

from uavseg.errors import UserError

DEPTH_RULE = "percentile-1-99-with-tails"
"""The identifier of the per-image conversion to 8 bits. The 1st to 99th percentiles map linearly to levels 16
to 223, and the tails to the remaining levels, so that a target of a few pixels is not clipped."""
_QUANTILES = (0.01, 0.99)
_LEVELS = (0, 16, 223, 255)
_CHUNK_ROWS = 64
_DIGIT_BITS = 16


class ContrastStretch:
    """The mapping of one image's values to uint8, by ``DEPTH_RULE``.

    The percentiles are exact, so the mapping does not depend on how the image is divided into chunks.

    Args:
        read_values: Returns the image's finite values with data, in arrays of any shape. It is called once
            for every 16 bits of ``dtype``.
        dtype: The type of those arrays, in native byte order.
    """

    def __init__(self, read_values: Callable[[], Iterable[np.ndarray]], dtype: np.dtype) -> None:
        minimum, low, high, maximum = _find_order_statistics(read_values, dtype)
        if low == high:
            low = minimum
            high = max(maximum, math.nextafter(minimum, math.inf))
        # np.interp requires strictly increasing knots.
        minimum = min(minimum, math.nextafter(low, -math.inf))
        maximum = max(maximum, math.nextafter(high, math.inf))
        self._knots = (minimum, low, high, maximum)

    def map_pixels(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Map pixels to uint8 levels.

        Args:
            pixels: H×W×C, the image or a window of it.
            valid: H×W bool. The output is 0 where it is False.
        """
        levels = np.empty(pixels.shape, np.uint8)
        for chunk, output in zip(_split_rows(pixels), _split_rows(levels), strict=True):
            if chunk.dtype == np.uint16:
                output[:] = self._uint16_table[chunk]
            else:
                output[:] = self._interpolate_levels(chunk)
        if valid is not None:
            levels *= valid[..., None]
        return levels

    @cached_property
    def _uint16_table(self) -> np.ndarray:
        return self._interpolate_levels(np.arange(1 << 16))

    def _interpolate_levels(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # NaN casts to an arbitrary level, which is masked later.
            return np.interp(values, self._knots, _LEVELS).round().astype(np.uint8)


def convert_to_rgb8(array: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Convert an array to H×W×3 uint8. A fourth channel is dropped, and 16 bits are stretched.

    Args:
        array: H×W or H×W×{1,3,4}, uint8 or uint16.
        valid: H×W, False on the pixels to exclude from the stretch.

    Raises:
        UserError: If the array has another shape or type.
    """
    if not isinstance(array, np.ndarray):
        raise UserError(f"An image must be a NumPy array, not {type(array).__name__}. Use numpy.asarray.")
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise UserError(
            f"An image of shape {array.shape} cannot be used. Give H×W, or H×W×C with 1, 3 or 4 channels."
        )
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise UserError(f"Pixels of type {array.dtype} cannot be used. Convert them to uint8 or uint16.")
    pixels = pixels[..., :3]
    if pixels.itemsize == 2:
        pixels = pixels.astype(np.uint16, copy=False)
        values = pixels if valid is None else pixels[valid][None]
        pixels = ContrastStretch(lambda: _split_rows(values), pixels.dtype).map_pixels(pixels, valid)
    pixels = np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else pixels


def _split_rows(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[top : top + _CHUNK_ROWS] for top in range(0, len(array), _CHUNK_ROWS))


def _find_order_statistics(read_values: Callable[[], Iterable[np.ndarray]], dtype: np.dtype) -> list[float]:
    """Return the minimum, the ``_QUANTILES`` and the maximum, by radix selection in constant memory."""
    key_bits = 8 * dtype.itemsize
    digit_bits = min(key_bits, _DIGIT_BITS)
    prefixes = [0] * (len(_QUANTILES) + 2)
    ranks: list[int] = []
    for shift in range(key_bits - digit_bits, -1, -digit_bits):
        histograms = {prefix: np.zeros(1 << digit_bits, np.int64) for prefix in prefixes}
        for values in read_values():
            keys = _encode_sort_keys(values.ravel()) >> shift
            for prefix, histogram in histograms.items():
                # The first pass, which also determines the ranks, has no prefix to match.
                digits = keys[keys >> digit_bits == prefix] & (len(histogram) - 1) if ranks else keys
                histogram += np.bincount(digits.astype(np.intp), minlength=len(histogram))
        if not ranks:
            value_count = int(histograms[0].sum())
            if not value_count:
                return [0.0] * len(prefixes)
            ranks = [1, *(math.ceil(quantile * value_count) for quantile in _QUANTILES), value_count]
        for index, prefix in enumerate(prefixes):
            digit = int(np.searchsorted(histograms[prefix].cumsum(), ranks[index]))
            ranks[index] -= int(histograms[prefix][:digit].sum())
            prefixes[index] = prefix << digit_bits | digit
    return _decode_sort_keys(np.array(prefixes, f"u{dtype.itemsize}"), dtype).astype(float).tolist()


def _encode_sort_keys(values: np.ndarray) -> np.ndarray:
    """Return unsigned integers of the same width that sort as ``values`` do."""
    bits = values.view(f"u{values.itemsize}")
    sign_bit = 1 << (8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(bits >= sign_bit, ~bits, bits ^ sign_bit)
    return bits ^ sign_bit if values.dtype.kind == "i" else bits


def _decode_sort_keys(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Invert :func:`_encode_sort_keys`."""
    sign_bit = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(keys >= sign_bit, keys ^ sign_bit, ~keys).view(dtype)
    return (keys ^ sign_bit if dtype.kind == "i" else keys).view(dtype)
