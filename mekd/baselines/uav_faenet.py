"""An approximation of UAV-FAENet (Zhou et al., 2025), based only on its abstract.

The abstract names a module that enhances high and low frequencies separately, and a state-space decoder with
attention. This network is therefore UNetMamba with such a module on each skip connection and an attention
block after each stage, sized to match the published parameter count. Its scores are not evidence about
the original network.
"""

import torch
import torch.nn.functional as F
from timm.layers import SqueezeExcite
from torch import Tensor, nn

from mekd.baselines.layers import ChannelGate, SpatialGate, resize_with_aligned_corners
from mekd.baselines.rest import ResTLite
from mekd.baselines.unetmamba import UNetMambaDecoder
from mekd.layers import build_conv_bn, build_conv_bn_relu
from mekd.students.base import Student


def _build_conv_gelu_bn(
    in_channels: int, out_channels: int, kernel_size: int = 1, *, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, groups=groups)
    return nn.Sequential(conv, nn.GELU(), nn.BatchNorm2d(out_channels))


def _build_conv_bn_sigmoid(channels: int) -> nn.Sequential:
    return build_conv_bn(channels, channels).append(nn.Sigmoid())


def _blur_features(features: Tensor) -> Tensor:
    return F.avg_pool2d(features, 3, stride=1, padding=1)


class HighFrequencyBranch(nn.Module):
    """A residual depthwise convolution, followed by an inverted bottleneck."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = _build_conv_gelu_bn(channels, channels, 3, groups=channels)
        self.mix = nn.Sequential(
            _build_conv_gelu_bn(channels, 4 * channels),
            _build_conv_gelu_bn(4 * channels, channels),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        return self.mix(features + self.local(features))


class LowFrequencyBranch(nn.Module):
    """Fuses progressively blurred copies of the input, each with enhanced edges.

    Args:
        channels: Channels of the input and the output.
        num_scales: Number of blurred copies.
    """

    def __init__(self, channels: int, num_scales: int = 3) -> None:
        super().__init__()
        self.first = _build_conv_bn_sigmoid(channels)
        self.smoothers = nn.ModuleList(_build_conv_bn_sigmoid(channels) for _ in range(num_scales))
        self.edges = nn.ModuleList(_build_conv_bn_sigmoid(channels) for _ in range(num_scales))
        self.join = build_conv_bn_relu((num_scales + 1) * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        scales = [self.first(features)]
        blurred = _blur_features(scales[0])
        for smoother, edge_enhancer in zip(self.smoothers, self.edges, strict=True):
            features = smoother(blurred)
            blurred = _blur_features(features)
            scales.append(features + edge_enhancer(features - blurred))
        return self.join(torch.cat(scales, dim=1))


class FrequencyEnhancement(nn.Module):
    """Splits features into two frequency bands by 2×2 pooling, and adds both after enhancing them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.high = HighFrequencyBranch(channels)
        self.low = LowFrequencyBranch(channels)
        self.join = nn.Sequential(
            nn.Conv2d(2 * channels, channels, 1),
            SqueezeExcite(channels, rd_channels=channels // 16),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        size = features.shape[-2:]
        pooled = F.avg_pool2d(features, 2)
        high_band = self.high(features - resize_with_aligned_corners(pooled, size))
        low_band = resize_with_aligned_corners(self.low(pooled), size)
        return features + self.join(torch.cat([high_band, low_band], dim=1))


class ResidualAttention(nn.Module):
    """A residual block with channel and spatial gates."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            build_conv_bn_relu(channels, channels, 3),
            build_conv_bn(channels, channels),
            ChannelGate(channels),
            SpatialGate(),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        return features + self.branch(features)


def uav_faenet(num_classes: int) -> Student:
    """Build the approximation of UAV-FAENet, whose logits are at full resolution."""
    encoder = ResTLite()
    decoder = UNetMambaDecoder(
        encoder.channels, num_classes, skip_layer=FrequencyEnhancement, post_stage_layer=ResidualAttention
    )
    return Student(encoder, decoder)
