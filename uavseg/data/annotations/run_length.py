"""Decoders of the run-length encodings (RLE) of COCO, CVAT and Label Studio.

A mask is decoded only within its bounding box, so its cost does not depend on the size of the image.
Malformed input raises ``ValueError``.
"""

from typing import NamedTuple

import numpy as np

_COCO_CHARACTER_OFFSET = 48
_COCO_BITS_PER_CHARACTER = 5
_RGBA_CHANNEL_COUNT = 4


class MaskWindow(NamedTuple):
    """The part of a binary mask that contains all of its foreground.

    Attributes:
        left: The column of the window's first pixel in the image.
        top: Its row.
        mask: h×w bool.
    """

    left: int
    top: int
    mask: np.ndarray


EMPTY_WINDOW = MaskWindow(0, 0, np.zeros((0, 0), bool))


def decode_runs(runs: np.ndarray, width: int, height: int) -> MaskWindow:
    """Decode a mask that is stored row by row.

    Args:
        runs: The lengths of alternating background and foreground runs, starting with background.
        width: The width of the encoded mask.
        height: Its height.
    """
    if (runs < 0).any() or runs.sum() != width * height:
        raise ValueError(f"its run lengths do not cover {width}×{height} pixels: they sum to {runs.sum()}")
    stops = np.cumsum(runs)[1::2]
    lengths = runs[1::2]
    stops = stops[lengths > 0]
    lengths = lengths[lengths > 0]
    if not lengths.size:
        return EMPTY_WINDOW
    first_rows, first_columns = np.divmod(stops - lengths, width)
    last_rows, last_columns = np.divmod(stops - 1, width)
    spans_rows = (first_rows != last_rows).any()
    left = 0 if spans_rows else int(first_columns.min())
    window_width = width if spans_rows else int(last_columns.max()) + 1 - left
    top = int(first_rows[0])
    window_height = int(last_rows[-1]) + 1 - top

    starts = (first_rows - top) * window_width + first_columns - left
    edges = np.concatenate(
        [[0], np.stack([starts, starts + lengths], 1).ravel(), [window_height * window_width]]
    )
    is_foreground = np.arange(len(edges) - 1) % 2 == 1
    return MaskWindow(
        left, top, np.repeat(is_foreground, np.diff(edges)).reshape(window_height, window_width)
    )


def decode_coco_mask(counts: bytes | np.ndarray, width: int, height: int) -> MaskWindow:
    """Decode a COCO mask, which is stored column by column.

    Args:
        counts: The run lengths, or their compressed text.
        width: The width of the image.
        height: Its height.
    """
    runs = _decompress_coco_counts(counts) if isinstance(counts, bytes) else counts
    top, left, transposed_mask = decode_runs(runs, height, width)
    return MaskWindow(left, top, transposed_mask.T)


def _decompress_coco_counts(text: bytes) -> np.ndarray:
    """Parse signed little-endian integers of 5 bits per character. Bit 5 marks that another follows."""
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - _COCO_CHARACTER_OFFSET
    if not codes.size or codes.min() < 0 or codes.max() > 0x3F or codes[-1] & 0x20:
        raise ValueError("its 'counts' is not a compressed run-length encoding")
    is_last = codes & 0x20 == 0
    stops = np.flatnonzero(is_last) + 1
    starts = np.concatenate([[0], stops[:-1]])
    digits = (codes & 0x1F) - 0x20 * (is_last & (codes & 0x10 != 0))
    digit_indices = np.arange(len(codes)) - np.repeat(starts, stops - starts)
    runs = np.add.reduceat(digits << _COCO_BITS_PER_CHARACTER * digit_indices, starts)
    # From the fourth on, a value is the difference from the previous run of the same kind.
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs


def decode_brush_mask(data: bytes, width: int, height: int) -> MaskWindow:
    """Decode a Label Studio brush mask: bit-packed RGBA values, whose foreground is where alpha is above 0.

    Args:
        data: The bytes of ``rle``.
        width: The width of the image.
        height: Its height.
    """
    bits = _BitReader(data)
    value_count = bits.read_integer(32)
    if value_count != width * height * _RGBA_CHANNEL_COUNT:
        raise ValueError(f"its 'rle' has {value_count} values, but {width}×{height} RGBA pixels are expected")
    value_size = bits.read_integer(5) + 1
    length_sizes = [bits.read_integer(4) + 1 for _ in range(4)]

    # The pixel indices at which the mask changes between background and foreground.
    edges = [0]
    value_index = 0
    while value_index < value_count:
        is_repeated = bits.read_integer(1)
        length = bits.read_integer(length_sizes[bits.read_integer(2)]) + 1
        for repeat_count in [length] if is_repeated else [1] * length:
            is_foreground = bits.read_integer(value_size) > 0
            pixel_index = value_index // _RGBA_CHANNEL_COUNT
            value_index = min(value_index + repeat_count, value_count)
            includes_alpha = value_index // _RGBA_CHANNEL_COUNT > pixel_index
            if includes_alpha and is_foreground == (len(edges) % 2 == 1):
                edges.append(pixel_index)
    return decode_runs(np.diff([*edges, width * height]), width, height)


class _BitReader:
    """Reads big-endian unsigned integers of any bit count."""

    def __init__(self, data: bytes) -> None:
        self._bits = f"{int.from_bytes(data):0{8 * len(data)}b}"
        self._offset = 0

    def read_integer(self, bit_count: int) -> int:
        start = self._offset
        self._offset += bit_count
        if self._offset > len(self._bits):
            raise ValueError("its 'rle' is truncated")
        return int(self._bits[start : self._offset], 2)
