"""Matching predicted blobs with ground-truth boxes."""

import math
from collections import defaultdict
from itertools import product

from uavseg.metrics.arithmetic import safe_divide
from uavseg.structures import Boxes, compute_box_center


class _BoxGrid:
    """A spatial index of boxes: a hash grid for each size, whose cells are at least as large as its boxes."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._grids: dict[tuple[int, int], dict[tuple[int, int], list[int]]] = defaultdict(dict)
        for index, (left, top, width, height, *_) in enumerate(boxes):
            cell_width = 1 << math.ceil(width).bit_length()
            cell_height = 1 << math.ceil(height).bit_length()
            # The extra pixel includes any point that rounding puts on the right or bottom edge.
            columns = range(int(left // cell_width), int((left + width + 1) // cell_width) + 1)
            rows = range(int(top // cell_height), int((top + height + 1) // cell_height) + 1)
            for cell in product(columns, rows):
                self._grids[cell_width, cell_height].setdefault(cell, []).append(index)

    def find_containing_boxes(self, x: float, y: float) -> list[int]:
        """Return the indices of the boxes that contain a point, edges included."""
        indices = []
        for (cell_width, cell_height), grid in self._grids.items():
            for index in grid.get((int(x // cell_width), int(y // cell_height)), ()):
                box = self._boxes[index]
                if 0 <= x - box[0] <= box[2] and 0 <= y - box[1] <= box[3]:
                    indices.append(index)
        return indices


def match_boxes(blobs: Boxes, boxes: Boxes) -> list[int | None]:
    """Match each blob with a box that contains its center, and that no earlier blob has matched.

    Masks derived from loose boxes are too inaccurate for matching by IoU. A blob whose center lies in
    several boxes matches the one with the nearest center.

    Args:
        blobs: The detections as (x, y, width, height, ...), in descending order of score.
        boxes: The ground-truth boxes, in the same format.

    Returns:
        For each blob, the index of its box, or None for a false alarm.
    """
    grid = _BoxGrid(boxes)
    centers = [compute_box_center(box) for box in boxes]
    matched_indices: set[int] = set()
    matches: list[int | None] = []
    for blob in blobs:
        x, y = compute_box_center(blob)
        candidates = [
            ((centers[index][0] - x) ** 2 + (centers[index][1] - y) ** 2, index)
            for index in grid.find_containing_boxes(x, y)
            if index not in matched_indices
        ]
        nearest_index = min(candidates)[1] if candidates else None
        if nearest_index is not None:
            matched_indices.add(nearest_index)
        matches.append(nearest_index)
    return matches


def count_hits(blobs: Boxes, boxes: Boxes) -> int:
    """Count the blobs that :func:`match_boxes` matches.

    Args:
        blobs: The detections as (x, y, width, height, ...), in descending order of score.
        boxes: The ground-truth boxes, in the same format.
    """
    return len(blobs) - match_boxes(blobs, boxes).count(None)


def compute_detection_scores(
    hit_count: int, blob_count: int, box_count: int, image_count: int
) -> dict[str, float | None]:
    """Return recall, precision, F1, false alarms per frame and the counts. An undefined score is None.

    Args:
        hit_count: The true positives; see :func:`count_hits`.
        blob_count: The detections.
        box_count: The ground-truth boxes.
        image_count: The frames over which the other counts are summed.
    """
    return {
        "recall": safe_divide(hit_count, box_count),
        "precision": safe_divide(hit_count, blob_count),
        "f1": safe_divide(2 * hit_count, blob_count + box_count),
        "false_alarms_per_frame": safe_divide(blob_count - hit_count, image_count),
        "hits": hit_count,
        "blobs": blob_count,
        "boxes": box_count,
    }
