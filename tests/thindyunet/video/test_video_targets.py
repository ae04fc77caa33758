import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from thindyunet.video.calibration import fit_calibration
from thindyunet.video.targets import (
    compute_box_loss,
    compute_center_loss,
    render_centered_boxes,
    render_targets,
)
from uavseg.runtime.metadata import Calibration
from uavseg.runtime.video_detector import compute_class_probabilities, decode_boxes


def test_decoding_recovers_boxes_from_targets():
    expected = np.array([[10, 20, 14, 10], [51, 57, 30, 20]])
    centered_boxes = np.hstack([expected[:, :2] + expected[:, 2:] / 2, expected[:, 2:]])
    targets = render_targets(centered_boxes, 96)
    assert render_centered_boxes(centered_boxes, 96).sum() == 14 * 10 + 30 * 20
    targets[0] = logit(targets[0].clip(1e-6, 0.999))
    boxes, _ = decode_boxes(targets.transpose(1, 2, 0), (96, 96))
    assert sorted(boxes.tolist()) == expected.tolist()


def test_decoded_boxes_stay_inside_odd_frame():
    outputs = np.random.default_rng(0).normal(0, 3, (16, 24, 5)).astype(np.float32)
    boxes, center_logits = decode_boxes(outputs, (37, 75))
    assert len(boxes) and (np.diff(center_logits) <= 0).all()
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] >= 1).all()
    assert (boxes[:, :2] + boxes[:, 2:] <= [75, 37]).all()


def test_losses_match_their_definitions():
    generator = np.random.default_rng(0)
    outputs = generator.normal(size=(2, 5, 4, 4))
    targets = generator.random((2, 5, 4, 4))
    predicted, true = expit(outputs[:, 0]), targets[:, 0]
    focal = -((true - predicted) ** 2) * (true * np.log(predicted) + (1 - true) * np.log(1 - predicted))
    cell_errors = np.einsum("nchw,c->nhw", np.abs(outputs - targets), [0, 1.5, 1.5, 0.5, 0.5])
    box_error = np.average(cell_errors, weights=true**2)
    outputs, targets = torch.tensor(outputs), torch.tensor(targets)
    assert compute_center_loss(outputs[:, 0], targets[:, 0]) == pytest.approx(focal.sum() / true.sum())
    assert compute_box_loss(outputs, targets) == pytest.approx(box_error)


def test_calibration_recovers_generating_parameters():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (100_000, 4))
    center, background, drone, bird = logits.T
    weights = np.exp([0.5 * background + 1 - 1.5 * center, 0.5 * drone - 0.7, 0.5 * bird])
    expected = weights[1] / weights.sum(axis=0)
    true_calibration = Calibration(class_scale=0.5, center_scale=1.5, background_bias=1, drone_bias=-0.7)
    np.testing.assert_allclose(compute_class_probabilities(logits, true_calibration)[:, 0], expected)
    fitted = fit_calibration(logits, generator.random(len(logits)) < expected)
    assert vars(fitted) == pytest.approx(vars(true_calibration), abs=0.1)
