"""The confusion matrix, and the per-class scores derived from it."""

import cv2
import numpy as np

from uavseg.metrics.arithmetic import safe_divide
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.arrays import MAX_EXACT_COUNT


def count_confusion(prediction: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Return the C×C int64 confusion matrix. Rows are true classes, and columns are predicted classes.

    Args:
        prediction: H×W uint8 class ids.
        labels: H×W uint8 class ids. Pixels labeled ``IGNORE`` are not counted.
        num_classes: C.

    Raises:
        ValueError: A counted pixel has a class id of C or more.
    """
    counts = np.zeros((256, 256), np.int64)
    row_count = max(1, MAX_EXACT_COUNT // labels.shape[1])
    for top in range(0, len(labels), row_count):
        masks = [labels[top : top + row_count], prediction[top : top + row_count]]
        counts += cv2.calcHist(masks, [0, 1], None, [256, 256], [0, 256, 0, 256]).astype(np.int64)
    counts[IGNORE_INDEX] = 0
    if counts[num_classes:].any() or counts[:, num_classes:].any():
        max_id = np.argwhere(counts).max()
        raise ValueError(f"A mask contains the class id {max_id}, but there are only {num_classes} classes.")
    return counts[:num_classes, :num_classes]


def compute_class_iou(confusion: np.ndarray) -> np.ndarray:
    """Return the IoU of each class, with NaN for a class that is neither labeled nor predicted."""
    intersections = confusion.diagonal()
    unions = confusion.sum(axis=0) + confusion.sum(axis=1) - intersections
    return np.array(list(map(safe_divide, intersections, unions, strict=True)), float)


def compute_class_f1(confusion: np.ndarray) -> np.ndarray:
    """Return the F1 score of each class, with NaN for a class that is neither labeled nor predicted."""
    totals = confusion.sum(axis=0) + confusion.sum(axis=1)
    return np.array(list(map(safe_divide, 2 * confusion.diagonal(), totals, strict=True)), float)


def compute_overall_accuracy(confusion: np.ndarray) -> float | None:
    """Return the fraction of correctly classified pixels, or None if no pixel was counted."""
    return safe_divide(int(confusion.trace()), int(confusion.sum()))
