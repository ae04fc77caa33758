"""The equivalents that an export traces, against the operations that they replace."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timm.models.swin_transformer import SwinTransformerBlock
from torch import nn

import uavseg
from mekd.baselines.global_local import _pad_by_indexing, _pad_features
from mekd.baselines.rest import EfficientAttention
from mekd.scan import convolve_causally, selective_scan
from tests.uavseg.export.helpers import FORMAT_NAMES
from uavseg.export.rewrites import RewriteMode
from uavseg.export.swin import replace_swin_blocks


@pytest.mark.parametrize("output_size", [1, 6, (2, 3), (None, 4), (13, None)], ids=str)
def test_adaptive_pooling_matches_pytorch(output_size):
    for size in [(1, 2), (6, 12), (7, 17)]:
        features = torch.randn(2, 3, *size)
        with RewriteMode():
            actual = F.adaptive_avg_pool2d(features, output_size)
        torch.testing.assert_close(actual, F.adaptive_avg_pool2d(features, output_size))


def test_padding_by_indexing_matches_padding():
    for height, width, bottom, right in product((1, 2, 5), (1, 4), (0, 1, 4, 7), (0, 1, 3, 4)):
        features = torch.randn(1, 2, height, width)
        expected = _pad_features(features, bottom=bottom, right=right)
        assert torch.equal(_pad_by_indexing(features, bottom, right), expected)


@pytest.mark.parametrize("shift", [0, 3])
def test_swin_block_matches_timm(shift):
    block = SwinTransformerBlock(8, (16, 16), num_heads=2, shift_size=shift, dynamic_mask=True)
    network = nn.Sequential(block).eval()
    replaced = replace_swin_blocks(network)
    assert network[0] is block and type(replaced[0]) is not SwinTransformerBlock
    for size in [(1, 2), (7, 14), (9, 5), (16, 23)]:
        tokens = torch.randn(2, *size, 8)
        torch.testing.assert_close(replaced(tokens), network(tokens))


class SizeDependentNetwork(nn.Module):
    """Each operation whose plain translation is missing, or is valid only for the traced size."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 128, 32, 32)
        self.attention = EfficientAttention(128, 1)
        self.weight = nn.Parameter(torch.rand(1, 3, 2))

    def forward(self, images):
        tokens = self.attention(self.stem(images).permute(0, 2, 3, 1))
        features = _pad_features(tokens.permute(0, 3, 1, 2)[:, :2], bottom=1, right=2)
        pooled = F.interpolate(features, size=(3, 2), mode="area")
        u = convolve_causally(features.flatten(2).mT[None], self.weight, self.weight[:, 0])[0].mT
        scanned = selective_scan(u, u, -self.weight[0, :2], u, u, self.weight[0, 0], u, delta_softplus=True)
        return F.adaptive_avg_pool2d(scanned.reshape(features.shape), (3, 2)) + pooled


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_export_holds_at_other_sizes(export_network, format_name):
    """The export compares two sizes with PyTorch. This adds the smallest."""
    torch.manual_seed(0)
    network = SizeDependentNetwork()
    segmenter = uavseg.load(export_network(network, "size-dependent", format_name), device="cpu")
    tiles = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    images = (tiles / 255 - segmenter.info.mean) / segmenter.info.std
    expected = network(torch.from_numpy(images).float().permute(0, 3, 1, 2)).detach()
    tolerance = 1e-4 if segmenter.engine.precision == "float32" else 0.05
    np.testing.assert_allclose(segmenter.engine(tiles), expected, atol=tolerance)
