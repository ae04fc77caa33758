"""Layers and initializers that several of the networks share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.layers import build_conv_bn


def build_conv_bn_relu6(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Sequential:
    """Build a convolution without bias, followed by BatchNorm and ReLU6.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        kernel_size: An odd size. The padding preserves the resolution.
    """
    return build_conv_bn(in_channels, out_channels, kernel_size).append(nn.ReLU6(inplace=True))


def build_conv1x1(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Build a 1×1 convolution without bias.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
    """
    return nn.Conv2d(in_channels, out_channels, 1, bias=False)


def upsample_nearest_2x(features: Tensor) -> Tensor:
    """Upsample (N, C, h, w) to (N, C, 2h, 2w) by repeating values."""
    return F.interpolate(features, scale_factor=2.0, mode="nearest")


def resize_with_aligned_corners(features: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly with ``align_corners=True``, also when downsampling.

    Args:
        features: (N, C, h, w).
        size: Output height and width.
    """
    if features.shape[-2:] == tuple(size):
        return features
    return F.interpolate(features, tuple(size), mode="bilinear", align_corners=True)


def init_normal_weights(network: nn.Module, *layer_types: type[nn.Linear | nn.Conv2d]) -> None:
    """Draw weights from a normal distribution with standard deviation 0.02, and zero the biases.

    Args:
        network: The module whose layers are initialized.
        *layer_types: The types of the layers to initialize.
    """
    for module in network.modules():
        if isinstance(module, layer_types):
            nn.init.normal_(module.weight, std=0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


class ChannelGate(nn.Module):
    """Scales each channel by a gate that a shared MLP computes from the channel means and maxima."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            build_conv1x1(channels, channels // 4), nn.ReLU(), build_conv1x1(channels // 4, channels)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        mean_scores = self.mlp(features.mean((2, 3), keepdim=True))
        max_scores = self.mlp(features.amax((2, 3), keepdim=True))
        return features * (mean_scores + max_scores).sigmoid()


class SpatialGate(nn.Module):
    """Scales each position by a 7×7 convolution of the mean and the maximum over channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        statistics = torch.stack([features.mean(1), features.amax(1)], dim=1)
        return features * self.conv(statistics).sigmoid()
