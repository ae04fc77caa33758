"""Fitting a video model's probabilities to the objects that it finds in validation frames."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import xlogy

from uavseg.evaluation.frames import EvaluationFrame
from uavseg.metrics.detection import count_hits
from uavseg.runtime.history import GrayFrame
from uavseg.runtime.metadata import Calibration
from uavseg.runtime.postprocess import find_true_boxes
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.video_detector import compute_class_probabilities, find_candidates

_PRIOR_WEIGHT = 5.0
"""The precision of a Gaussian prior around the default calibration, which a small val split stays near."""
_MIN_SCALE = 0.1
_MIN_PROBABILITY = 1e-12


def calibrate_model(segmenter: Segmenter, frames: Iterable[EvaluationFrame]) -> Calibration:
    """Fit the calibration of a video model. A candidate is a drone if its center lies in a drone's box."""
    logits = []
    is_drone = []
    for frame in frames:
        history = frame.history or [GrayFrame(frame.image)]
        candidates = find_candidates(segmenter.engine, segmenter.info, history)
        true_boxes = find_true_boxes(frame.labels, frame.boxes)
        logits += list(candidates.logits)
        is_drone += [count_hits([box], true_boxes) > 0 for box in candidates.boxes.tolist()]
    return fit_calibration(np.array(logits), np.array(is_drone)) if logits else Calibration()


def fit_calibration(logits: np.ndarray, is_drone: np.ndarray) -> Calibration:
    """Maximize the posterior of the calibration under the Bernoulli likelihood of the drone probability.

    Args:
        logits: N×(2 + C), as in ``Candidates.logits``.
        is_drone: N bools.
    """
    defaults = np.array(astuple(Calibration()))

    def compute_loss(parameters: np.ndarray) -> float:
        probabilities = compute_class_probabilities(logits, Calibration(*parameters))[:, 0]
        probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        log_likelihood = (xlogy(is_drone, probabilities) + xlogy(~is_drone, 1 - probabilities)).sum()
        return _PRIOR_WEIGHT / 2 * np.square(parameters - defaults).sum() - log_likelihood

    bounds = [(_MIN_SCALE, None), (0, None), (None, None), (None, None)]
    return Calibration(*minimize(compute_loss, defaults, bounds=bounds).x.round(4).tolist())
