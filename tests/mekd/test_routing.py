import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import expit

from mekd.routing import (
    ExpertRouter,
    ReliabilityGate,
    SoftThreshold,
    compute_consistency,
    fuse_features,
    fuse_logits,
)

ROUTING_WEIGHTS = torch.tensor([0.25, 0.75]).view(1, 2, 1, 1).expand(1, 2, 2, 2)


def test_consistency_matches_scipy():
    probabilities = (3 * torch.randn(2, 1, 5, 3, 4)).softmax(dim=2)
    expected = 1 - jensenshannon(*probabilities.double().numpy(), base=2, axis=1) ** 2
    np.testing.assert_allclose(compute_consistency(probabilities)[:, 0], expected, atol=1e-5)
    assert compute_consistency(torch.eye(2).view(2, 1, 2, 1, 1)).item() == pytest.approx(0, abs=1e-6)


def test_soft_threshold_updates_before_use():
    threshold = SoftThreshold(temperature=0.2, quantile=0.1, momentum=0.95)
    first_batch = torch.rand(50)
    second_batch = torch.rand(50) / 2
    valid_mask = torch.arange(50) < 40
    threshold(first_batch, torch.zeros_like(valid_mask))
    threshold(first_batch, valid_mask)
    expected = 0.95 * np.quantile(first_batch[:40], 0.1) + 0.05 * np.quantile(second_batch[:40], 0.1)
    np.testing.assert_allclose(
        threshold(second_batch, valid_mask), expit((second_batch.numpy() - expected) / 0.2), rtol=1e-5
    )
    threshold(first_batch, torch.zeros_like(valid_mask))
    assert threshold.state_dict()["threshold"].item() == pytest.approx(expected, rel=1e-5)


def test_gate_suppresses_disagreement_and_low_confidence():
    gate = ReliabilityGate(consistency_temperature=0.2, confidence_temperature=0.2, quantile=0.1, momentum=1)
    gate.consistent.threshold = torch.tensor(0.9)
    gate.confident.threshold = torch.tensor(0.65)
    first_logits = torch.tensor([[30.0, 30, 0], [0, 0, 0]]).view(1, 2, 1, 3)
    second_logits = torch.tensor([[30.0, 0, 0], [0, 30, 0]]).view(1, 2, 1, 3)
    expected = [expit(0.5) * expit(1.75), expit(-4.5) * expit(1.75), expit(0.5) * expit(-0.75)]
    actual = gate([first_logits, second_logits], torch.ones(1, 1, 1, 3, dtype=torch.bool))
    assert actual.flatten().tolist() == pytest.approx(expected, rel=1e-4)


def test_fuse_features_normalizes_each_expert():
    expert_features = [scale * torch.randn(1, 6, 2, 2) for scale in (1, 100)]
    normalized = [
        (features - features.mean(1, keepdim=True)) / features.std(1, keepdim=True, correction=0)
        for features in expert_features
    ]
    expected = 0.25 * normalized[0] + 0.75 * normalized[1]
    actual = fuse_features(expert_features, ROUTING_WEIGHTS)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_fuse_logits_applies_routing_weights():
    expert_logits = [torch.randn(1, 3, 8, 8) for _ in range(2)]
    expected = 0.25 * expert_logits[0] + 0.75 * expert_logits[1]
    torch.testing.assert_close(fuse_logits(expert_logits, ROUTING_WEIGHTS), expected)


def test_router_starts_with_equal_weights():
    router = ExpertRouter(2, 6)
    scores = router([torch.randn(2, 6, 2, 2)] * 2, torch.rand(2, 1, 4, 4), torch.rand(2, 1, 8, 8))
    assert torch.equal(scores.softmax(dim=1), torch.full((2, 2, 2, 2), 0.5))
