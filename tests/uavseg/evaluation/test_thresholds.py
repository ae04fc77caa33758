"""Selecting the detection threshold."""

import numpy as np
from scipy.special import logit

from uavseg.evaluation.thresholds import FALLBACK_THRESHOLD, select_threshold
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import DRONE_CLASSES, TaskType

SEGMENTER = Segmenter(
    None, ModelInfo("unused", {}, DRONE_CLASSES, "drones", task=TaskType.DETECTION, threshold=0.5)
)


def make_prediction(drone_logit, distractor_logit):
    logits = np.full((32, 32, 1), -9, np.float32)
    logits[4:8, 4:8] = drone_logit
    logits[20:24, 20:24] = distractor_logit
    return logits, (32, 32), [[4, 4, 4, 4]]


def test_select_threshold_separates_drones_from_distractors():
    predictions = [make_prediction(6.2, 1.8), make_prediction(7.2, 0.2), make_prediction(-9, -9)]
    assert round(logit(select_threshold(SEGMENTER, predictions)), 1) == 4


def test_select_threshold_falls_back_without_hits():
    logits, frame_size, _ = make_prediction(3, 3)
    assert select_threshold(SEGMENTER, [(logits, frame_size, [])]) == FALLBACK_THRESHOLD
