"""Conversion of color, palette and id masks to class ids."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.io.masks import StoredMask, read_mask
from uavseg.structures import IGNORE_INDEX, MAX_CLASSES, Classes, Color
from uavseg.utils.arrays import count_labels

# The label of a value that the coding does not list. It is neither a class id nor IGNORE_INDEX.
_UNKNOWN = MAX_CLASSES
# More distinct unknown values in a mask, or more gray levels in one component, suggest interpolated edges.
_MAX_UNKNOWN_VALUES = 16
_MAX_COMPONENT_LEVELS = 2
_BLENDING_ADVICE = "Export the masks again without anti-aliasing, and resize them only by nearest neighbor."


@dataclass(frozen=True)
class LabelCoding:
    """The mapping from the values in a data set's masks to class ids.

    Attributes:
        colors: Pairs of a color and its class id or ``IGNORE_INDEX``. Empty if masks contain only ids.
        ids: Pairs of a stored id and its class id or ``IGNORE_INDEX``. Empty if masks contain only colors.
        palette_holds_ids: Whether the indices of a palette mask are ids, regardless of its colors. Otherwise
            the colors are used, and the indices only if the colors are not those of the classes.
        binary: Whether every id above 0 means class 1. Blended edges then need a separate check, because
            they produce no unknown ids.
        advice: The next step that the error for an unknown value suggests.
    """

    colors: tuple[tuple[Color, int], ...] = ()
    ids: tuple[tuple[int, int], ...] = ()
    palette_holds_ids: bool = False
    binary: bool = False
    advice: str = "Check that this is the right data set, with its original labels."


class LabelSource(Protocol):
    """Labels that are computed on demand, such as rasterized polygons. It must be picklable.

    The frame cache computes the labels again if the digest, the image or the module of the class changes.
    """

    def compute_digest(self, cache_dir: Path) -> str:
        """Hash everything but the image that determines the labels. Run names contain it, so omit paths.

        Args:
            cache_dir: The root directory of the cache, for ``get_file_digest``.
        """

    def read_labels(self) -> np.ndarray:
        """Return H×W uint8 class ids, aligned with the decoded image, with ``IGNORE_INDEX`` where ignored."""


def map_class_colors(classes: Classes) -> tuple[tuple[Color, int], ...]:
    """Return ``LabelCoding.colors`` for masks that store each class as its display color."""
    return tuple((color, label) for label, color in enumerate(classes.colors))


def map_class_ids(classes: Classes) -> tuple[tuple[int, int], ...]:
    """Return ``LabelCoding.ids`` for masks that store class ids and ``IGNORE_INDEX`` unchanged."""
    return tuple((label, label) for label in (*range(len(classes)), IGNORE_INDEX))


def read_labels(path: Path, coding: LabelCoding) -> np.ndarray:
    """Read a mask file as H×W uint8 class ids, with ``IGNORE_INDEX`` for ignored pixels.

    Args:
        path: The mask file.
        coding: The meaning of its values.

    Raises:
        UserError: The file is unreadable, or :func:`decode_labels` rejects its values.
    """
    return decode_labels(path, read_mask(path), coding)


def ignore_invalid_pixels(labels: np.ndarray, valid_mask: np.ndarray | None) -> np.ndarray:
    """Return the labels with ``IGNORE_INDEX`` at the pixels that have no data.

    Args:
        labels: H×W uint8 class ids. They are not modified.
        valid_mask: H×W bool, False at pixels without data. None means that all pixels have data.
    """
    return labels if valid_mask is None else np.where(valid_mask, labels, np.uint8(IGNORE_INDEX))


def resize_labels_to_square(labels: np.ndarray, size: int) -> np.ndarray:
    """Resize labels by nearest neighbor, which preserves the pixel fraction of each class on average.

    Args:
        labels: H×W uint8 class ids.
        size: The height and width of the result.
    """
    return cv2.resize(labels, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)


def decode_labels(path: Path, mask: StoredMask, coding: LabelCoding) -> np.ndarray:
    """Convert the stored values of a mask to H×W uint8 class ids.

    Args:
        path: The mask file, for error messages.
        mask: Its content.
        coding: The meaning of its values.

    Raises:
        UserError: The mask has unknown values or blended edges, or has shapes only in its alpha channel.
    """
    values = mask.values
    valid_mask = _find_valid_pixels(mask, coding)
    if valid_mask is not None:
        if not valid_mask.any():
            return np.full(valid_mask.shape, IGNORE_INDEX, np.uint8)
        # The no-data value must not influence how the other values are interpreted.
        values = values.copy()
        values[~valid_mask] = values[np.unravel_index(valid_mask.argmax(), valid_mask.shape)]

    if mask.palette is not None:
        labels, values = _decode_palette(values, mask.palette, coding)
    elif values.ndim == 2:
        labels = _decode_ids(values, coding)
    else:
        labels, values = _decode_rgb(values, coding)

    unknown_mask = ignore_invalid_pixels(labels, valid_mask) == _UNKNOWN
    if unknown_mask.any():
        raise UserError(_describe_unknown_values(path, values, unknown_mask, coding))
    if mask.has_alpha_shapes and not np.ptp(labels):
        raise UserError(
            f"{path} has shapes only in its alpha channel, which is not read. "
            "Flatten it onto a background of another color."
        )
    if coding.binary and values.ndim == 2 and _has_blended_edges(values, labels):
        raise UserError(f"{path} has blended edges, which would dilate its targets. {_BLENDING_ADVICE}")
    return ignore_invalid_pixels(labels, valid_mask)


def _find_valid_pixels(mask: StoredMask, coding: LabelCoding) -> np.ndarray | None:
    """Return where a mask differs from its no-data value. None if it has none, or that value is a class."""
    if mask.nodata is None:
        return None
    values = mask.values
    valid_mask = ~np.isnan(values) if np.isnan(mask.nodata) else values != mask.nodata
    if valid_mask.ndim == 3:
        valid_mask = valid_mask.any(axis=2)
    if valid_mask.all():
        return None
    row, column = divmod(int(valid_mask.argmin()), valid_mask.shape[1])
    nodata_pixel = values[row : row + 1, column : column + 1]
    if nodata_pixel.ndim == 3:
        label, _ = _decode_rgb(nodata_pixel, coding)
    elif mask.palette is not None and not coding.ids:
        label = _decode_colors(np.array(mask.palette, np.uint8).reshape(-1, 3)[nodata_pixel], coding)
    else:
        label = _decode_ids(nodata_pixel, coding)
    return valid_mask if label.item() in (_UNKNOWN, IGNORE_INDEX) else None


def _has_blended_edges(values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether a connected component has several gray levels.

    Masks with only levels below 128 are accepted: those are instance ids, and instances may touch.
    """
    left, top, width, height = cv2.boundingRect(labels)
    window = np.s_[top : top + height, left : left + width]
    foreground = labels[window] > 0
    levels = values[window][foreground]
    if not levels.size or levels.max() < 128 or levels.min() == levels.max():
        return False
    component_ids = cv2.connectedComponents(labels[window])[1][foreground]
    distinct_pairs = np.unique(component_ids.astype(np.int64) << 16 | levels.astype(np.int64))
    return bool(np.bincount(distinct_pairs >> 16).max() > _MAX_COMPONENT_LEVELS)


def _decode_palette(
    indices: np.ndarray, stored_palette: list[int], coding: LabelCoding
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and the indices, gray levels or colors that they were decoded from."""
    used_indices = np.flatnonzero(count_labels(indices))
    padding = [0] * (3 * 256 - len(stored_palette))
    palette = np.array([*stored_palette, *padding], np.uint8).reshape(256, 3)
    palette_labels = _decode_colors(palette[None], coding)[0]
    is_known_color = palette_labels[used_indices] != _UNKNOWN

    # PNG optimizers write a palette of only the colors or gray levels that a mask uses, in any order.
    distinct_colors = np.unique(palette[used_indices], axis=0)
    is_optimized = len(stored_palette) == 3 * len(used_indices) == distinct_colors.size
    prefers_colors = bool(coding.colors) and (is_optimized or not coding.palette_holds_ids)
    if prefers_colors and is_known_color.all():
        return cv2.LUT(indices, palette_labels), indices

    entries = palette[: used_indices[-1] + 1]
    has_distinct_grays = (entries == entries[:, :1]).all() and len(np.unique(entries)) == len(entries)
    if coding.ids and has_distinct_grays:
        levels = cv2.LUT(indices, palette[:, 0].copy())
        labels = _decode_ids(levels, coding)
        if _UNKNOWN not in labels:
            return labels, levels

    # The indices are used as ids only if no known color contradicts them.
    labels_by_id = dict(coding.ids)
    has_conflict = any(
        labels_by_id.get(index) != palette_labels[index] for index in used_indices[is_known_color]
    )
    if prefers_colors and (not labels_by_id or has_conflict):
        return cv2.LUT(indices, palette_labels), palette[indices]
    return _decode_ids(indices, coding), indices


def _decode_rgb(pixels: np.ndarray, coding: LabelCoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and the colors or gray levels that they were decoded from."""
    labels = _decode_colors(pixels, coding)
    if coding.ids and (labels == _UNKNOWN).any():
        red, green, blue = cv2.split(pixels)[:3]
        if np.array_equal(red, green) and np.array_equal(red, blue):
            return _decode_ids(red, coding), red
    return labels, pixels[..., :3]


def _decode_ids(values: np.ndarray, coding: LabelCoding) -> np.ndarray:
    """Decode a single-channel mask. If the coding has no ids, the values are read as gray colors."""
    pairs = coding.ids or tuple((color[0], label) for color, label in coding.colors if len(set(color)) == 1)
    lookup_table = np.full(1 << 16, _UNKNOWN, np.uint8)
    for stored_id, label in pairs:
        lookup_table[stored_id] = label
    if values.dtype == np.uint8:
        return cv2.LUT(values, lookup_table[:256])
    with np.errstate(invalid="ignore"):
        stored_ids = values.astype(np.uint16)
    return np.where(stored_ids == values, lookup_table[stored_ids], np.uint8(_UNKNOWN))


def _decode_colors(pixels: np.ndarray, coding: LabelCoding) -> np.ndarray:
    rgba = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA) if pixels.shape[2] == 3 else pixels
    packed_colors = rgba.view("<u4")[..., 0] & 0xFFFFFF
    return _build_color_table(coding.colors)[packed_colors]


@lru_cache(maxsize=2)
def _build_color_table(colors: tuple[tuple[Color, int], ...]) -> np.ndarray:
    """Build a lookup table from 24-bit little-endian RGB values to labels."""
    lookup_table = np.full(1 << 24, _UNKNOWN, np.uint8)
    for (red, green, blue), label in colors:
        lookup_table[red | green << 8 | blue << 16] = label
    return lookup_table


def _describe_unknown_values(
    path: Path, values: np.ndarray, unknown_mask: np.ndarray, coding: LabelCoding
) -> str:
    """Build an error message with the most frequent unknown value, its position and the likely cause."""
    unknown_values = values[unknown_mask]
    stride = len(unknown_values) // 50_000 + 1
    distinct_values, counts = np.unique(unknown_values[::stride], axis=0, return_counts=True)
    mode = distinct_values[counts.argmax()]
    mode_mask = (values == mode).reshape(*unknown_mask.shape, -1).all(axis=2)
    y, x = np.unravel_index(mode_mask.argmax(), mode_mask.shape)

    value = f"color {tuple(mode.tolist())}" if values.ndim == 3 else f"id {mode}"
    message = f"{path} has the unknown {value} at x={x}, y={y} ({mode_mask.sum():,} pixels)"
    if len(distinct_values) > 1:
        message += f", and {len(distinct_values) - 1} other unknown values"
    if len(distinct_values) > _MAX_UNKNOWN_VALUES:
        return f"{message}. So many values suggest blended edges. {_BLENDING_ADVICE}"
    if values.ndim == 2 and not coding.ids:
        return f"{message}. The mask contains ids, but the classes are defined by color only. {coding.advice}"
    if values.ndim == 3 and not coding.colors:
        return f"{message}. The mask contains colors, but the classes are defined by id only. {coding.advice}"
    return f"{message}. {coding.advice}"
