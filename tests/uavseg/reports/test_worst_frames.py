"""Ranking val frames by their errors."""

from types import SimpleNamespace

import numpy as np
import pytest

from uavseg.reports.worst_frames import ERROR_COLOR, MISSED_DRONE_COLOR, find_worst_frames
from uavseg.runtime.postprocess import find_blobs
from uavseg.structures import IGNORE_INDEX, TaskType


class RedChannelSegmenter:
    """Predicts an image's red channel as the class ids, and counts the frames."""

    def __init__(self, task):
        self.info = SimpleNamespace(task=task)
        self.frame_count = 0

    def compute_logits(self, image, valid_mask):
        self.frame_count += 1
        return image[..., :1]

    def decode_mask_and_boxes(self, logits, size):
        mask = np.ascontiguousarray(logits[..., 0])
        return mask, find_blobs(mask == 1)


def create_frame(name, predicted=(), labeled=(), ignored=()):
    image = np.zeros((20, 20, 3), np.uint8)
    labels = np.zeros((20, 20), np.uint8)
    for array, windows, value in (
        (image, predicted, 1),
        (labels, labeled, 1),
        (labels, ignored, IGNORE_INDEX),
    ):
        for window in windows:
            array[window] = value
    return SimpleNamespace(name=name, image=image, labels=labels, boxes=None, modality=None)


def test_find_worst_frames_ranks_by_labeled_pixels():
    frames = [
        create_frame("correct"),
        create_frame("quarter", predicted=[np.s_[:5]]),
        create_frame("ignored", predicted=[np.s_[:]], ignored=[np.s_[:]]),
        create_frame("half", predicted=[np.s_[:18]], ignored=[np.s_[:16]]),
        create_frame("not scored", predicted=[np.s_[:]]),
    ]
    worst = find_worst_frames(frames, range(4), RedChannelSegmenter(TaskType.SEGMENTATION), None)
    actual = [(example.name, example.error_summary.split()[0]) for example in worst.examples]
    assert actual == [("half", "50.00%"), ("quarter", "25.00%")]
    error_rows = (worst.examples[0].error_map == ERROR_COLOR).all(axis=(1, 2))
    assert np.flatnonzero(error_rows).tolist() == [16, 17]


def test_find_worst_frames_ranks_detections_by_boxes():
    frames = [
        create_frame("loose", predicted=[np.s_[2:16, 2:16]], labeled=[np.s_[6:12, 6:12]]),
        create_frame("wrong", predicted=[np.s_[:2, :2]], labeled=[np.s_[10:12, 10:12]]),
    ]
    wrong, loose = find_worst_frames(frames, range(2), RedChannelSegmenter(TaskType.DETECTION), None).examples
    assert wrong.error_summary == "1 missed drone(s), 1 false alarm(s), 8 wrong pixel(s)"
    assert loose.error_summary == "0 missed drone(s), 0 false alarm(s), 160 wrong pixel(s)"
    assert tuple(wrong.error_map[0, 0]) == ERROR_COLOR
    assert tuple(wrong.error_map[10, 10]) == MISSED_DRONE_COLOR


@pytest.mark.parametrize(("max_pixels", "expected_count"), [(2**27, 64), (4000, 10), (1, 3)])
def test_find_worst_frames_bounds_cost(monkeypatch, max_pixels, expected_count):
    monkeypatch.setattr("uavseg.reports.worst_frames.MAX_RANKED_PIXELS", max_pixels)
    segmenter = RedChannelSegmenter(TaskType.SEGMENTATION)
    worst = find_worst_frames([create_frame("frame")] * 5000, range(5000), segmenter, None)
    assert (segmenter.frame_count, worst.ranked_count) == (expected_count, expected_count)
    assert worst.scored_count == 5000
