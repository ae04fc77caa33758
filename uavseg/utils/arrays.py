"""Index selection and label histograms."""

import cv2
import numpy as np

# cv2.calcHist counts in float32, which is exact up to this value.
MAX_EXACT_COUNT = 2**24


def sample_evenly(length: int, count: int, *, include_endpoints: bool = False) -> list[int]:
    """Return up to ``count`` distinct, evenly spaced indices of ``range(length)``, in ascending order.

    Args:
        length: The length of the sequence to sample.
        count: The number of indices. A shorter sequence gives all of its indices.
        include_endpoints: Start at the first index and end at the last, as ``numpy.linspace`` does.
            Otherwise take the midpoint of each of ``count`` equal intervals.
    """
    count = min(count, length)
    if include_endpoints:
        return np.linspace(0, length - 1, count).round().astype(int).tolist()
    return [(2 * interval + 1) * length // (2 * count) for interval in range(count)]


def count_labels(labels: np.ndarray) -> np.ndarray:
    """Return the int64 histogram of an H×W uint8 mask, with one bin for each id from 0 to 255."""
    counts = np.zeros(256, np.int64)
    if labels.max(initial=0) <= 1:  # Binary masks are counted several times faster without a histogram.
        counts[1] = np.count_nonzero(labels)
        counts[0] = labels.size - counts[1]
        return counts
    row_count = max(1, MAX_EXACT_COUNT // labels.shape[1])
    for top in range(0, len(labels), row_count):
        histogram = cv2.calcHist([labels[top : top + row_count]], [0], None, [256], [0, 256])
        counts += histogram.ravel().astype(np.int64)
    return counts
