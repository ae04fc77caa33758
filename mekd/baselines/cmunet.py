"""CM-UNet: a ResNet encoder, a decoder of gated selective scans, and multi-scale skip connections.

Liu et al., "CM-UNet: Hybrid CNN-Mamba UNet for remote sensing image semantic segmentation", 2024.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.baselines.layers import (
    ChannelGate,
    SpatialGate,
    build_conv1x1,
    init_normal_weights,
    resize_with_aligned_corners,
)
from mekd.baselines.vss import VSSBlock, compute_drop_path_rates
from mekd.layers import permute_to_nchw, permute_to_nhwc
from mekd.students.base import AuxiliaryHeads, Decoder, Student
from mekd.students.timm_backbone import TimmEncoder
from uavseg.errors import UserError


class MultiScaleSkip(nn.Module):
    """A skip connection that aggregates several scales with spatial and channel attention.

    Args:
        in_channels: Total channels of all scales.
        out_channels: Number of output channels.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = out_channels // 4
        self.narrow = nn.Conv2d(in_channels, hidden_channels, 1)
        self.kernels = nn.ModuleList(
            nn.Conv2d(hidden_channels, hidden_channels, kernel_size, padding=kernel_size // 2)
            for kernel_size in (3, 5, 7)
        )
        self.spatial = SpatialGate()
        self.channel = ChannelGate(hidden_channels)
        self.widen = nn.Conv2d(hidden_channels, out_channels, 1)

    def forward(self, pyramid: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """Compute skip features (N, out_channels, *size).

        Args:
            pyramid: Features (N, C, h, w) at each scale.
            size: Output height and width.
        """
        features = torch.cat([resize_with_aligned_corners(level, size) for level in pyramid], dim=1)
        features = self.narrow(features)
        spatial_features = self.spatial(sum(conv(features) for conv in self.kernels))
        return self.widen(spatial_features + self.channel(features))


class GatedScanBlock(nn.Module):
    """A residual VSS block on half the channels, with channel and spatial attention in its gating branch.

    Args:
        channels: Channels of the tokens.
        drop_path: Stochastic depth rate.
    """

    def __init__(self, channels: int, drop_path: float) -> None:
        super().__init__()
        gate = nn.Sequential(ChannelGate(channels // 4), SpatialGate())
        self.branch = nn.Sequential(
            nn.Linear(channels, channels // 2),
            VSSBlock(channels // 2, channels // 4, drop_path=drop_path, gate=gate),
            nn.Linear(channels // 2, channels),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        return tokens + self.branch(tokens)


class PixelShuffleUpsample(nn.Module):
    """Doubles the resolution and halves the channels."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv = build_conv1x1(in_channels // 4, in_channels // 2)
        self.norm = nn.LayerNorm(in_channels // 2)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to (N, 2h, 2w, C/2)."""
        features = F.pixel_shuffle(permute_to_nchw(tokens), 2)
        return self.norm(permute_to_nhwc(self.conv(features)))


class StageHeads(AuxiliaryHeads):
    """A linear classifier on each decoder stage that has a skip connection.

    Args:
        stage_channels: Output channels of those stages.
        num_classes: Number of classes K.
    """

    has_dice_loss = True

    def __init__(self, stage_channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(build_conv1x1(channels, num_classes) for channels in stage_channels)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Compute logits at strides 8, 4 and 4."""
        return [head(stage_output) for head, stage_output in zip(self.heads, features[1:], strict=True)]


class CMUNetDecoder(Decoder):
    """Four stages of gated scans. The module lists run from the coarsest level to the finest.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        depths: Number of blocks at strides 32, 16, 8 and 4.
    """

    def __init__(self, channels: Sequence[int], num_classes: int, depths: Sequence[int]) -> None:
        super().__init__()
        self.width = channels[0]
        skip_channels = channels[2::-1]
        self.reducers = nn.ModuleList(build_conv1x1(count, count // 4) for count in skip_channels)
        self.skips = nn.ModuleList(MultiScaleSkip(sum(skip_channels) // 4, count) for count in skip_channels)
        self.merges = nn.ModuleList(nn.Linear(2 * count, count) for count in skip_channels)
        self.stages = nn.ModuleList()
        drop_path_rates = compute_drop_path_rates(depths, first_rate=0.2, last_rate=0)
        for stage_channels, stage_rates in zip(channels[::-1], drop_path_rates, strict=True):
            stage = nn.Sequential(*(GatedScanBlock(stage_channels, rate) for rate in stage_rates))
            if stage_channels != self.width:
                stage.append(PixelShuffleUpsample(stage_channels))
            self.stages.append(stage)
        self.norm = nn.LayerNorm(self.width)
        self.dropout = nn.Identity()
        self.classifier = build_conv1x1(self.width, num_classes)
        init_normal_weights(self, nn.Linear)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input at stride 4, and the outputs of the last three stages."""
        skip_pyramid = [reducer(level) for reducer, level in zip(self.reducers, pyramid[2::-1], strict=True)]
        tokens = self.stages[0](permute_to_nhwc(pyramid[3]))
        stage_outputs = []
        for skip, merge, stage in zip(self.skips, self.merges, self.stages[1:], strict=True):
            skip_tokens = permute_to_nhwc(skip(skip_pyramid, tokens.shape[1:3]))
            tokens = stage(merge(torch.cat([tokens, skip_tokens], dim=-1)))
            stage_outputs.append(permute_to_nchw(tokens))
        return [permute_to_nchw(self.norm(tokens)), *stage_outputs]

    def build_auxiliary_heads(self, num_classes: int) -> AuxiliaryHeads:
        """Build the heads on the last three stages."""
        return StageHeads((2 * self.width, self.width, self.width), num_classes)


def cmunet(
    num_classes: int, *, backbone: str = "resnet18.a1_in1k", depths: Sequence[int] = (2, 9, 2, 2)
) -> Student:
    """Build CM-UNet.

    Args:
        num_classes: Number of classes K.
        backbone: The timm name of a model whose channels double at each stride.
        depths: Number of decoder blocks at strides 32, 16, 8 and 4.

    Raises:
        UserError: If ``backbone`` or ``depths`` does not fit the decoder.
    """
    if len(depths) != 4 or min(depths) <= 0:
        raise UserError(f"student.depths must be four positive integers, but is {list(depths)}.")
    encoder = TimmEncoder(backbone)
    if encoder.channels != tuple(encoder.channels[0] * 2**level for level in range(4)):
        raise UserError(
            f"student.backbone must double its channels at each stride, but {backbone} has "
            f"{list(encoder.channels)}. Choose a ResNet."
        )
    return Student(encoder, CMUNetDecoder(encoder.channels, num_classes, depths))
