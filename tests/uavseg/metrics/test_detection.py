"""Matching blobs with boxes."""

import time

import numpy as np
import pytest

from uavseg.metrics.detection import count_hits
from uavseg.runtime.postprocess import find_blobs


def count_hits_exhaustively(blobs, boxes):
    unmatched = list(boxes)
    for left, top, width, height in blobs:
        x = left + width / 2
        y = top + height / 2
        candidates = [box for box in unmatched if 0 <= x - box[0] <= box[2] and 0 <= y - box[1] <= box[3]]
        distances = [(box[0] + box[2] / 2 - x) ** 2 + (box[1] + box[3] / 2 - y) ** 2 for box in candidates]
        if candidates:
            unmatched.remove(candidates[distances.index(min(distances))])
    return len(boxes) - len(unmatched)


@pytest.mark.parametrize(
    ("blobs", "boxes", "expected"),
    [
        ([[4, 4, 2, 2]], [[0, 0, 10, 10]], 1),
        ([[8, 8, 10, 10]], [[0, 0, 10, 10]], 0),  # They overlap, but the center is outside.
        ([[1, 1, 2, 2], [6, 6, 2, 2]], [[0, 0, 10, 10]], 1),
        ([[11, 4, 2, 2], [1, 4, 2, 2]], [[0, 0, 14, 10], [8, 0, 10, 10]], 2),
        ([], [[0, 0, 10, 10]], 0),
    ],
)
def test_count_hits_matches_each_box_once(blobs, boxes, expected):
    assert count_hits(blobs, boxes) == expected


@pytest.mark.parametrize("scale", [1, 0.1, 7.3])
def test_count_hits_matches_exhaustive_search(scale):
    generator = np.random.default_rng(0)
    for _ in range(200):
        blobs, boxes = (scale * generator.integers((-8, -8, 0, 0), (24, 24, 18, 9), (2, 30, 4))).tolist()
        assert count_hits(blobs, boxes) == count_hits_exhaustively(blobs, boxes)


def test_count_hits_scales_to_many_blobs():
    mask = np.zeros((800, 800), np.uint8)
    mask[::4, ::4] = 1
    start_time = time.process_time()
    blobs = find_blobs(mask)
    boxes = [*reversed(blobs), [0, 0, 800, 800]]
    assert count_hits(blobs, boxes) == 40_000
    assert time.process_time() - start_time < 10  # An exhaustive search takes over a minute.
