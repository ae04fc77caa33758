"""Dispatch to the Winograd kernel. Its accuracy is tested with ThinDyUNet's layers."""

import pytest
import torch
from torch import nn

from uavseg.ops.convolution import use_winograd


@pytest.mark.parametrize(("width", "is_expected"), [(7, False), (8, True)])
def test_use_winograd_needs_one_pixel_for_each_channel(width, is_expected):
    with use_winograd():
        outputs = nn.Conv2d(16, 32, 3, padding=1)(torch.randn(1, 16, 4, width))
    assert ("Winograd" in outputs.grad_fn.name()) == is_expected


def test_use_winograd_compiles_to_one_graph():
    layer = nn.Conv2d(16, 16, 3, padding=1)

    def run_layer(features):
        with use_winograd():
            return layer(features)

    features = torch.randn(1, 16, 12, 12)
    actual = torch.compile(run_layer, fullgraph=True, backend="eager")(features)
    torch.testing.assert_close(actual, layer(features))
