"""Small-object masks (Eq. 19 of MEKD-UAVSeg), computed on whole label maps before cropping."""

from collections import Counter
from collections.abc import Iterator

import cv2
import numpy as np

from uavseg.structures import IGNORE_INDEX
from uavseg.utils.arrays import count_labels

MIN_AREA = 16
"""Components with fewer pixels are mostly annotation artifacts, and do not affect the threshold."""


def count_component_areas(labels: np.ndarray) -> Counter[int]:
    """Count the 8-connected components of an H×W uint8 label map by area, from ``MIN_AREA`` upward."""
    area_counts: Counter[int] = Counter()
    for _, statistics in _iterate_components(labels):
        area_counts.update(area for area in statistics[:, cv2.CC_STAT_AREA].tolist() if area >= MIN_AREA)
    return area_counts


def compute_area_threshold(area_counts: Counter[int], quantile: float) -> float:
    """Compute τ_s, a quantile of the component areas, with the interpolation of ``numpy.quantile``.

    Args:
        area_counts: The number of components for each area in pixels.
        quantile: q of Eq. 19, from 0 to 1.

    Returns:
        The threshold in pixels, or 0 if there are no components.
    """
    if not area_counts:
        return 0.0
    areas, counts = np.array(sorted(area_counts.items())).T
    rank = quantile * (counts.sum() - 1)
    lower, upper = areas[np.searchsorted(counts.cumsum(), [np.floor(rank), np.ceil(rank)], side="right")]
    return float(lower + (upper - lower) * (rank % 1))


def compute_small_object_mask(labels: np.ndarray, threshold: float) -> np.ndarray:
    """Compute the mask of Eq. 19.

    Args:
        labels: H×W uint8 class ids. Pixels with ``IGNORE_INDEX`` belong to no component.
        threshold: τ_s, in pixels.

    Returns:
        H×W uint8, 1 where the area of the pixel's 8-connected component is below ``threshold``.
    """
    mask = np.zeros(labels.shape, np.uint8)
    for component_ids, statistics in _iterate_components(labels):
        for index in np.flatnonzero(statistics[:, cv2.CC_STAT_AREA] < threshold):
            left, top, width, height, _ = statistics[index]
            window = np.s_[top : top + height, left : left + width]
            mask[window] |= component_ids[window] == index + 1
    return mask


def _iterate_components(labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each class, the H×W ids of its components (from 1) and their OpenCV statistics."""
    for label in np.flatnonzero(count_labels(labels)[:IGNORE_INDEX]):
        class_mask = (labels == int(label)).view(np.uint8)
        _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(class_mask, connectivity=8)
        yield component_ids, statistics[1:]
