"""BatchNorm folding."""

import pytest
import timm
import torch
from torch import nn

from uavseg.runtime.backends.folding import fold_batch_norms


class NormBypassNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)
        self.norm = nn.BatchNorm2d(4)

    def forward(self, images):
        features = self.conv(images)
        return self.norm(features) + features


def list_norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


@pytest.mark.parametrize(
    ("build_network", "expected_norm_count"),
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU()), 0),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, affine=False)), 0),
        (lambda: timm.create_model("test_resnet"), 0),
        (lambda: timm.create_model("test_efficientnet"), 0),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.BatchNorm2d(4)), 1),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.BatchNorm2d(4)), 1),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, track_running_stats=False)), 1),
        (NormBypassNetwork, 1),
    ],
    ids=[
        "conv norm relu",
        "not affine",
        "resnet",
        "norm with activation",
        "activation between",
        "in-place activation between",
        "no statistics",
        "bypass",
    ],
)
@torch.no_grad()
def test_folding_removes_norms_and_preserves_output(build_network, expected_norm_count):
    torch.manual_seed(0)
    network = build_network().eval()
    for norm in list_norms(network):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            if values is not None:
                values.uniform_(0.3, 0.9)
    folded = fold_batch_norms(network, probe_size=64)
    images = torch.randn(2, 3, 32, 96)
    torch.testing.assert_close(folded(images), network(images), atol=1e-4, rtol=1e-4)
    assert len(list_norms(folded)) == expected_norm_count
    assert list_norms(network)
