import pytest
import torch
import torch.nn.functional as F

from mekd.targets import Targets, compute_class_weights


def test_class_weights_match_worked_example():
    weights = compute_class_weights(torch.tensor([890, 100, 10, 0]), 1.02)
    assert weights.tolist() == pytest.approx([1.545, 8.824, 33.83, 50.50], rel=1e-3)


def test_soft_labels_match_pooled_one_hot(targets: Targets):
    one_hot = torch.stack([targets.labels == class_index for class_index in range(4)], dim=1).float()
    torch.testing.assert_close(targets.soft_labels, F.avg_pool2d(one_hot, 4))
