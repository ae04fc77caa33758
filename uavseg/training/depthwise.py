"""Keeping dilated depthwise convolutions out of bfloat16 on a CPU.

For channels-last inputs from about 32×32 pixels, the oneDNN of PyTorch 2.14 returns weight gradients that
are wrong, and often huge. Its float32 kernel is right.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


def keep_dilated_depthwise_in_float32(network: nn.Module) -> None:
    """Make the affected layers of ``network`` ignore autocast, in place."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and max(layer.dilation) > 1:
            layer.forward = partial(_run_in_float32, layer.forward)  # type: ignore[method-assign]


def _run_in_float32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(features.float())
