"""UNetFormer: a ResNet encoder, and a 64-channel decoder of global-local blocks.

Wang et al., "UNetFormer: A UNet-like transformer for efficient semantic segmentation of remote sensing
urban scene imagery", 2022.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mekd.baselines.global_local import GlobalLocalBlock
from mekd.baselines.layers import build_conv1x1, build_conv_bn_relu6, resize_with_aligned_corners
from mekd.layers import build_conv_bn, resize_tensor
from mekd.students.base import AuxiliaryHeads, Decoder, Student
from mekd.students.timm_backbone import TimmEncoder

DECODER_CHANNELS = 64


class WeightedFusion(nn.Module):
    """A learned weighted sum of a skip connection and the upsampled decoder features.

    Args:
        skip_channels: Channels of the skip connection.
        channels: Channels of the decoder.
    """

    def __init__(self, skip_channels: int, channels: int) -> None:
        super().__init__()
        self.narrow = build_conv1x1(skip_channels, channels)
        self.shares = nn.Parameter(torch.ones(2))  # The fusion weights. Model files store this name.
        self.smooth = build_conv_bn_relu6(channels, channels, 3)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        """Compute fused features (N, channels, 2h, 2w).

        Args:
            features: (N, channels, h, w).
            skip: (N, skip_channels, 2h, 2w).
        """
        weights = self.shares.relu() / (self.shares.relu().sum() + 1e-8)
        weighted_skip = weights[0] * self.narrow(skip)
        return self.smooth(weighted_skip + resize_tensor(weights[1] * features, skip.shape[-2:]))


class FeatureRefinement(nn.Module):
    """A residual block that is gated by the sum of spatial and channel attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.channel = nn.Sequential(
            build_conv1x1(channels, channels // 16), nn.ReLU6(), build_conv1x1(channels // 16, channels)
        )
        self.mix = build_conv_bn(channels, channels, 3, groups=channels)
        self.mix.append(build_conv1x1(channels, channels))
        self.shortcut = build_conv_bn(channels, channels)
        self.activation = nn.ReLU6(inplace=True)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        spatial_gate = self.spatial(features).sigmoid()
        channel_gate = self.channel(features.mean((2, 3), keepdim=True)).sigmoid()
        return self.activation(self.mix(features * (spatial_gate + channel_gate)) + self.shortcut(features))


class BlockSumHead(AuxiliaryHeads):
    """One head on the sum of the outputs of the three global-local blocks."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.head = nn.Sequential(
            build_conv_bn_relu6(DECODER_CHANNELS, DECODER_CHANNELS, 3),
            nn.Dropout(0.1),
            build_conv1x1(DECODER_CHANNELS, num_classes),
        )

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Compute one logit tensor (N, K, H/8, W/8)."""
        _, features32, features16, features8 = features
        size = features8.shape[-2:]
        total = features8 + resize_with_aligned_corners(features16, size)
        total = total + resize_with_aligned_corners(features32, size)
        return [self.head(total)]


class UNetFormerDecoder(Decoder):
    """Three global-local blocks and a refinement head. Its logits are at stride 4.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        has_auxiliary_head: Whether training uses a :class:`BlockSumHead`.
    """

    width = DECODER_CHANNELS

    def __init__(self, channels: Sequence[int], num_classes: int, *, has_auxiliary_head: bool = True) -> None:
        super().__init__()
        self.has_auxiliary_head = has_auxiliary_head
        self.narrow = build_conv_bn(channels[3], self.width)
        self.blocks = nn.ModuleList(GlobalLocalBlock(self.width, num_heads=8) for _ in range(3))
        self.fusions = nn.ModuleList(
            WeightedFusion(skip_channels, self.width) for skip_channels in channels[2::-1]
        )
        self.head = nn.Sequential(
            FeatureRefinement(self.width), build_conv_bn_relu6(self.width, self.width, 3)
        )
        self.dropout = nn.Dropout2d(0.1)
        self.classifier = build_conv1x1(self.width, num_classes)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input, and the block outputs at strides 32, 16 and 8."""
        features = self.narrow(pyramid[3])
        block_outputs = []
        for block, fusion, skip in zip(self.blocks, self.fusions, pyramid[2::-1], strict=True):
            block_outputs.append(block(features))
            features = fusion(block_outputs[-1], skip)
        return [self.head(features), *block_outputs]

    def build_auxiliary_heads(self, num_classes: int) -> AuxiliaryHeads | None:
        """Build the head on the block outputs, if ``has_auxiliary_head`` is set."""
        return BlockSumHead(num_classes) if self.has_auxiliary_head else None


def unetformer(num_classes: int, *, backbone: str = "resnet18.a1_in1k") -> Student:
    """Build UNetFormer.

    Args:
        num_classes: Number of classes K.
        backbone: The timm model name of the encoder.
    """
    encoder = TimmEncoder(backbone)
    return Student(encoder, UNetFormerDecoder(encoder.channels, num_classes))
