"""UNetMamba: a ResT-Lite encoder, and a decoder of VSS blocks.

Zhu et al., "UNetMamba: An efficient UNet-like Mamba for semantic segmentation of high-resolution remote
sensing images", 2024.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mekd.baselines.layers import build_conv1x1, build_conv_bn_relu6
from mekd.baselines.rest import ResTLite
from mekd.baselines.vss import VSSBlock, compute_drop_path_rates
from mekd.layers import permute_to_nchw, permute_to_nhwc, resize_tensor
from mekd.students.base import PYRAMID_STRIDES, AuxiliaryHeads, Decoder, Student


class PatchExpansion(nn.Module):
    """Projects each token to a square of tokens.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        scale_factor: The upsampling factor s.
    """

    def __init__(self, in_channels: int, out_channels: int, scale_factor: int) -> None:
        super().__init__()
        self.scale_factor = scale_factor
        self.project = nn.Linear(in_channels, scale_factor**2 * out_channels, bias=False)
        self.norm = nn.LayerNorm(out_channels)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, in_channels) to (N, s·h, s·w, out_channels)."""
        patches = self.project(tokens).unflatten(-1, (self.scale_factor, self.scale_factor, -1))
        return self.norm(patches.transpose(2, 3).flatten(3, 4).flatten(1, 2))


class ScanStage(nn.Module):
    """Upsamples the decoder features, merges them with a skip connection, and applies VSS blocks.

    Args:
        channels: Channels C of the skip connection and the output.
        drop_path_rates: The stochastic depth rate of each block.
    """

    def __init__(self, channels: int, drop_path_rates: Sequence[float]) -> None:
        super().__init__()
        self.expand = PatchExpansion(2 * channels, channels, 2)
        self.merge = nn.Linear(2 * channels, channels)
        self.blocks = nn.Sequential(
            *(VSSBlock(channels, 2 * channels, drop_path=rate, has_mlp=True) for rate in drop_path_rates)
        )

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        """Compute features shaped like ``skip``.

        Args:
            features: (N, 2C, h, w).
            skip: (N, C, 2h, 2w).
        """
        tokens = torch.cat([self.expand(permute_to_nhwc(features)), permute_to_nhwc(skip)], dim=-1)
        return permute_to_nchw(self.blocks(self.merge(tokens)))


class LocalHead(nn.Module):
    """Parallel 3×3 and 1×1 convolutions, followed by a classifier.

    Args:
        channels: Channels of the input.
        num_classes: Number of classes K.
    """

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.wide = build_conv_bn_relu6(channels, channels, 3)
        self.pointwise = build_conv_bn_relu6(channels, channels)
        self.classifier = nn.Sequential(nn.Dropout(0.1), build_conv1x1(channels, num_classes))

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to logits (N, K, h, w)."""
        return self.classifier(self.wide(features) + self.pointwise(features))


class LocalSupervision(AuxiliaryHeads):
    """A head on each decoder stage, whose logits are summed.

    Args:
        stage_channels: Channels of the stages at strides 16, 8 and 4.
        num_classes: Number of classes K.
    """

    def __init__(self, stage_channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(LocalHead(channels, num_classes) for channels in stage_channels)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Compute one logit tensor (N, K, H, W)."""
        logits16, logits8, logits4 = (
            resize_tensor(head(stage_output).contiguous(), features[0].shape[-2:])
            for head, stage_output in zip(self.heads, features[1:], strict=True)
        )
        return [logits16 + logits8 + logits4]


class UNetMambaDecoder(Decoder):
    """Three stages of two VSS blocks. Its logits are at full resolution.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        skip_layer: Builds the module on a skip connection from its channel count.
        post_stage_layer: Builds the module after a stage from its channel count.
    """

    def __init__(
        self,
        channels: Sequence[int],
        num_classes: int,
        *,
        skip_layer: Callable[[int], nn.Module] = nn.Identity,
        post_stage_layer: Callable[[int], nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.width = channels[0]
        self.stage_channels = channels[2::-1]
        drop_path_rates = compute_drop_path_rates((2, 2, 2), first_rate=0.2, last_rate=0)
        self.skips = nn.ModuleList(map(skip_layer, self.stage_channels))
        self.stages = nn.ModuleList(map(ScanStage, self.stage_channels, drop_path_rates, strict=True))
        self.finishes = nn.ModuleList(map(post_stage_layer, self.stage_channels))
        self.expand = PatchExpansion(self.width, self.width, PYRAMID_STRIDES[0])
        self.dropout = nn.Identity()
        self.classifier = nn.Conv2d(self.width, num_classes, 1)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input, and the stage outputs at strides 16, 8 and 4."""
        features = pyramid[3]
        stage_outputs = []
        for skip_layer, stage, post_stage_layer, skip in zip(
            self.skips, self.stages, self.finishes, pyramid[2::-1], strict=True
        ):
            features = post_stage_layer(stage(features, skip_layer(skip)))
            stage_outputs.append(features)
        return [permute_to_nchw(self.expand(permute_to_nhwc(features))), *stage_outputs]

    def build_auxiliary_heads(self, num_classes: int) -> AuxiliaryHeads:
        """Build the heads on the three stages."""
        return LocalSupervision(self.stage_channels, num_classes)


def unetmamba(num_classes: int) -> Student:
    """Build UNetMamba, whose logits are at full resolution."""
    encoder = ResTLite()
    return Student(encoder, UNetMambaDecoder(encoder.channels, num_classes))
