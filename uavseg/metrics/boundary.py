"""The boundary F-score, with the boundary definition of Perazzi et al. (CVPR 2016).

A pixel is on the boundary of a class if the 2×2 block that it forms with its right, lower and lower-right
neighbors lies partly in that class. Eight classes are processed at once, as the bits of one byte per pixel.
"""

import math

import cv2
import numpy as np

from uavseg.metrics.arithmetic import safe_divide
from uavseg.structures import IGNORE_INDEX

# 256×8: the bits of each byte value.
_BYTE_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1


def count_boundaries(
    prediction: np.ndarray, labels: np.ndarray, num_classes: int, tolerance: float
) -> np.ndarray:
    """Count the boundary pixels of each class, and those that match a boundary in the other mask.

    Neither the image border nor a block that contains an ignored pixel is a boundary.

    Args:
        prediction: H×W uint8 class ids.
        labels: H×W uint8 class ids, or ``IGNORE``.
        num_classes: C.
        tolerance: The maximum Euclidean distance between matching boundary pixels, in pixels.

    Returns:
        2×2×C int64 counts, indexed by (predicted, true) × (matched, total) × class.
    """
    prediction = cv2.copyMakeBorder(prediction, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    labels = cv2.copyMakeBorder(labels, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    valid_mask = _reduce_blocks(np.bitwise_and, labels != IGNORE_INDEX)
    counts = []
    for first_class in range(0, num_classes, 8):
        predicted = _compute_boundary_bits(prediction, first_class, valid_mask)
        true = _compute_boundary_bits(labels, first_class, valid_mask)
        counts.append(
            [_count_matches(predicted, true, tolerance), _count_matches(true, predicted, tolerance)]
        )
    return np.concatenate(counts, axis=2)[..., :num_classes]


def compute_class_boundary_f(counts: np.ndarray) -> np.ndarray:
    """Return the F-score of each class from summed results of :func:`count_boundaries`.

    It is NaN if neither mask has a boundary of the class, and 0 if only one has.
    """
    matched_counts = counts[:, 0]
    total_counts = counts[:, 1]
    precision, recall = matched_counts / np.maximum(total_counts, 1)
    f_scores = map(safe_divide, 2 * precision * recall, precision + recall, strict=True)
    return np.where(total_counts.any(axis=0), [score or 0.0 for score in f_scores], np.nan)


def _reduce_blocks(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Reduce each overlapping 2×2 block of an (H + 1)×(W + 1) array to one element of an H×W array."""
    row_pairs = operation(values[:-1], values[1:])
    return operation(row_pairs[:, :-1], row_pairs[:, 1:])


def _compute_boundary_bits(mask: np.ndarray, first_class: int, valid_mask: np.ndarray) -> np.ndarray:
    """Return one byte per pixel, with bit k set on the boundary of class ``first_class + k``."""
    class_bits = np.zeros(256, np.uint8)
    class_bits[first_class : first_class + 8] = 1 << np.arange(8)
    bits = cv2.LUT(mask, class_bits)
    boundary = _reduce_blocks(np.bitwise_or, bits)
    boundary ^= _reduce_blocks(np.bitwise_and, bits)
    boundary *= valid_mask
    return boundary


def _count_matches(boundary: np.ndarray, reference: np.ndarray, tolerance: float) -> np.ndarray:
    """Return 2×8 counts by bit: the pixels of ``boundary`` that match ``reference``, and all its pixels."""
    indices = np.flatnonzero(boundary != 0)
    bits = boundary.take(indices)
    matched_bits = bits & _dilate_bits(reference, tolerance).take(indices)
    return np.stack([np.bincount(values, minlength=256) @ _BYTE_BITS for values in (matched_bits, bits)])


def _dilate_bits(bits: np.ndarray, radius: float) -> np.ndarray:
    """Return the bitwise OR over a disk around each pixel, built from the disk's rows, narrowest first."""
    dilated = np.zeros_like(bits)
    row_dilated = bits.copy()
    half_width = 0
    for offset in range(int(radius), -1, -1):
        while half_width < math.isqrt(int(radius**2) - offset**2):
            half_width += 1
            row_dilated[:, half_width:] |= bits[:, :-half_width]
            row_dilated[:, :-half_width] |= bits[:, half_width:]
        if offset:
            dilated[offset:] |= row_dilated[:-offset]
            dilated[:-offset] |= row_dilated[offset:]
    dilated |= row_dilated
    return dilated
