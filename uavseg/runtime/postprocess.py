"""Conversion of logits to class ids, and between foreground masks and boxes."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.structures import Box, Boxes, Window

_PIXELS_PER_CHUNK = 2**16


def upsample_argmax(logits: np.ndarray, stride: int) -> np.ndarray:
    """Compute the argmax of bilinearly upsampled logits (``align_corners=False``).

    Each pixel lies in a cell between four logit vectors and is a weighted mean of them. A class that is the
    maximum at all four corners is the maximum in the whole cell, so only boundary cells are interpolated.

    Args:
        logits: h×w×C float32.
        stride: The upsampling factor.

    Returns:
        (h·stride)×(w·stride) uint8 class ids.
    """
    planes = np.ascontiguousarray(logits.transpose(2, 0, 1))
    coarse_ids = compute_argmax(planes)
    if stride == 1:
        return coarse_ids
    height, width = coarse_ids.shape
    corners = np.pad(coarse_ids, 1, mode="edge")
    top_left = corners[:-1, :-1]
    is_boundary = (
        (top_left != corners[:-1, 1:]) | (top_left != corners[1:, :-1]) | (top_left != corners[1:, 1:])
    )
    class_ids = top_left.repeat(stride, axis=1).repeat(stride, axis=0)
    cells = class_ids.reshape(height + 1, stride, width + 1, stride)

    weights = _compute_corner_weights(stride)
    boundary_rows, boundary_columns = np.nonzero(is_boundary)
    chunk_size = max(1, _PIXELS_PER_CHUNK // stride**2)
    for start in range(0, len(boundary_rows), chunk_size):
        rows = boundary_rows[start : start + chunk_size]
        columns = boundary_columns[start : start + chunk_size]
        corner_rows = np.clip(rows + np.array([[-1], [-1], [0], [0]]), 0, height - 1)
        corner_columns = np.clip(columns + np.array([[-1], [0], [-1], [0]]), 0, width - 1)
        corner_logits = planes.reshape(len(planes), -1).take(corner_rows * width + corner_columns, axis=1)
        cells[rows, :, columns, :] = compute_argmax(weights @ corner_logits).T.reshape(-1, stride, stride)

    # The outermost cells extend half a stride beyond the image.
    margin = stride - stride // 2
    return class_ids[margin : margin + height * stride, margin : margin + width * stride]


def compute_argmax(planes: np.ndarray) -> np.ndarray:
    """Compute ``planes.argmax(axis=0)`` as uint8, plane by plane, which is several times faster."""
    maximum = planes[0].copy()
    indices = np.zeros(maximum.shape, np.uint8)
    for index in range(1, len(planes)):
        np.maximum(indices, (planes[index] > maximum).view(np.uint8) * np.uint8(index), out=indices)
        np.maximum(maximum, planes[index], out=maximum)
    return indices


def _compute_corner_weights(stride: int) -> np.ndarray:
    """Return the stride²×4 bilinear weights of a cell's corners for its pixels, both in row-major order."""
    offsets = (np.arange(stride, dtype=np.float32) + stride // 2 + 0.5) / stride - 0.5
    axis_weights = np.stack([1 - offsets, offsets], axis=1)
    return np.kron(axis_weights, axis_weights)


def render_boxes(boxes: Boxes, size: Sequence[int]) -> np.ndarray:
    """Return a uint8 mask of the height and width ``size`` that is 1 in the boxes. Edges are rounded."""
    mask = np.zeros(size[:2], np.uint8)
    for x, y, width, height, *_ in boxes:
        left, top, right, bottom = (max(0, round(edge)) for edge in (x, y, x + width, y + height))
        mask[top:bottom, left:right] = 1
    return mask


def find_true_boxes(labels: np.ndarray, annotated_boxes: Boxes | None) -> Boxes:
    """Return a frame's annotated boxes, or if it has only H×W ``labels``, the blobs of class 1."""
    return find_blobs(labels == 1) if annotated_boxes is None else annotated_boxes


def find_blobs(mask: np.ndarray, logits: np.ndarray | None = None) -> list[Box]:
    """Find the bounding box of each 8-connected component of non-zero pixels.

    Args:
        mask: H×W.
        logits: H×W. A box's score is the highest probability in its component, or 1 without logits.

    Returns:
        The boxes, in descending order of score.
    """
    foreground = np.ascontiguousarray(mask != 0).view(np.uint8)
    left, top, width, height = cv2.boundingRect(foreground)
    if not width:
        return []
    window = np.s_[top : top + height, left : left + width]
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(foreground[window], connectivity=8)
    scores = np.ones(label_count)
    if logits is not None:
        is_foreground = labels > 0
        max_logits = np.full(label_count, -np.inf, logits.dtype)
        np.maximum.at(max_logits, labels[is_foreground].astype(np.intp), logits[window][is_foreground])
        scores = 0.5 + 0.5 * np.tanh(max_logits.astype(float) / 2)
    rectangles = statistics[:, :4] + [left, top, 0, 0]
    # Sort before rounding, because all confident scores round to 1.
    sorted_labels = 1 + np.argsort(-scores[1:], kind="stable")
    return [[*rectangles[label].tolist(), float(scores[label].round(4))] for label in sorted_labels]


def compute_logit(probability: float) -> float:
    """Compute the inverse of the sigmoid, for a probability strictly between 0 and 1."""
    return math.log(probability / (1 - probability))


def apply_hysteresis_threshold(strong_mask: np.ndarray, weak_mask: np.ndarray) -> np.ndarray:
    """Keep the 8-connected components of ``weak_mask`` that contain a pixel of ``strong_mask``.

    Args:
        strong_mask: H×W bool, the pixels above the high threshold.
        weak_mask: H×W bool or uint8, the pixels above the low threshold. A superset of ``strong_mask``.

    Returns:
        H×W uint8, 1 on the selected components.
    """
    label_count, raw_labels = cv2.connectedComponents(weak_mask.view(np.uint8), connectivity=8)
    labels = np.asarray(raw_labels, np.int32)
    is_selected = np.zeros(label_count, np.uint8)
    is_selected[labels[strong_mask]] = 1
    return is_selected.take(labels)


def find_detection_window(logits: np.ndarray, high_logit: float, low_logit: float) -> Window | None:
    """Find the window of ``logits`` that contains every detection, at any upsampling factor.

    An upsampled logit is a weighted mean of its four neighbors, so it exceeds a threshold only next to a
    logit that does.

    Args:
        logits: h×w, at the network's stride.
        high_logit: The high hysteresis threshold, as a logit.
        low_logit: The low hysteresis threshold, as a logit.

    Returns:
        The window, or None if no logit exceeds ``high_logit``.
    """
    strong_mask = logits > high_logit
    if not strong_mask.any():
        return None
    weak_mask = cv2.dilate((logits > low_logit).view(np.uint8), np.ones((3, 3), np.uint8))
    left, top, width, height = cv2.boundingRect(apply_hysteresis_threshold(strong_mask, weak_mask))
    return slice(top, top + height), slice(left, left + width)
