"""Property tests of the scene and detection metrics."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import DETERMINISTIC, generate_masks
from uavseg.metrics.detection import count_hits
from uavseg.metrics.scene import SceneScores
from uavseg.structures import IGNORE_INDEX, Classes

CLASSES = Classes(("a", "b", "c"), ((255, 0, 0), (0, 255, 0), (0, 0, 255)))
BOXES = st.lists(st.tuples(*[st.integers(0, 12)] * 2, *[st.integers(1, 8)] * 2), max_size=5)


@st.composite
def generate_mask_pairs(draw):
    labels = draw(generate_masks([0, 1, 2, IGNORE_INDEX]))
    return draw(generate_masks([0, 1, 2], labels.shape)), labels


def compute_scores(pairs, classes=CLASSES):
    scores = SceneScores(classes, boundary_tolerance=1)
    for prediction, labels in pairs:
        scores.update(prediction, labels)
    return scores.compute()


def is_center_inside(blob, box):
    center_x = blob[0] + blob[2] / 2
    center_y = blob[1] + blob[3] / 2
    left, top, width, height = box
    return left <= center_x <= left + width and top <= center_y <= top + height


@DETERMINISTIC
@given(st.lists(generate_mask_pairs(), min_size=1, max_size=3))
def test_scene_scores_match_pixel_counts(pairs):
    actual = compute_scores(pairs, replace(CLASSES, unscored=("a",)))
    pixels = [
        pair for frame in pairs for pair in zip(*map(np.ravel, frame), strict=True) if pair[1] != IGNORE_INDEX
    ]
    ious = {}
    for label, name in enumerate(CLASSES.names):
        union = sum(label in pair for pair in pixels)
        ious[name] = pixels.count((label, label)) / union if union else None
    scored = [ious[name] for name in "bc" if ious[name] is not None]
    correct_count = sum(prediction == label for prediction, label in pixels)
    assert actual["iou"] == pytest.approx(ious)
    assert actual["miou"] == pytest.approx(math.fsum(scored) / len(scored) if scored else None)
    assert actual["oa"] == pytest.approx(correct_count / len(pixels) if pixels else None)


@DETERMINISTIC
@given(st.lists(generate_mask_pairs(), min_size=1, max_size=3))
def test_scene_scores_are_invariant_to_order_transpose_and_ignored_pixels(pairs):
    transformed_pairs = [
        (np.where(labels == IGNORE_INDEX, 0, prediction).T.copy(), labels.T.copy())
        for prediction, labels in pairs
    ]
    assert compute_scores(transformed_pairs[::-1]) == compute_scores(pairs)


@DETERMINISTIC
@given(generate_masks([0, 1, 2, IGNORE_INDEX]))
def test_scene_scores_are_one_for_perfect_prediction(labels):
    actual = compute_scores([(np.where(labels == IGNORE_INDEX, 1, labels), labels)])
    assert {actual[key] for key in ("miou", "mf1", "oa", "boundary_f")} <= {1, None}
    assert (actual["miou"] is None) == (labels == IGNORE_INDEX).all()


@DETERMINISTIC
@given(BOXES, BOXES)
def test_count_hits_matches_each_box_at_most_once(blobs, boxes):
    inside = [[is_center_inside(blob, box) for box in boxes] for blob in blobs]
    max_hits = min(sum(map(any, inside)), sum(map(any, zip(*inside, strict=True))))
    assert min(1, max_hits) <= count_hits(blobs, boxes) <= max_hits
    assert count_hits(boxes, boxes) == len(boxes)
