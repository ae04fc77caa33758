"""The STDC1 and STDC2 encoders.

Fan et al., "Rethinking BiSeNet For Real-time Semantic Segmentation", CVPR 2021.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from mekd.layers import build_conv_bn, build_conv_bn_relu
from mekd.students.base import Encoder
from mekd.students.fpn import FPNStudent
from mekd.students.stdc_weights import load_stdc_weights

STAGE_CHANNELS = (64, 256, 512, 1024)


class STDCModule(nn.Module):
    """Four sequential convolutions with decreasing channel counts, whose outputs are concatenated.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels, a multiple of 8.
        stride: 1, or 2 to halve the resolution.
    """

    def __init__(self, in_channels: int, out_channels: int, *, stride: int) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.units = nn.ModuleList(
            [
                build_conv_bn_relu(in_channels, half_channels),
                build_conv_bn_relu(half_channels, out_channels // 4, 3),
                build_conv_bn_relu(out_channels // 4, out_channels // 8, 3),
                build_conv_bn_relu(out_channels // 8, out_channels // 8, 3),
            ]
        )
        self.downsample: nn.Module = nn.Identity()
        self.pool: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = build_conv_bn(
                half_channels, half_channels, 3, stride=stride, groups=half_channels
            )
            self.pool = nn.AvgPool2d(3, stride, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, in_channels, h, w) to (N, out_channels, h/stride, w/stride)."""
        first = self.units[0](features)
        second = self.units[1](self.downsample(first))
        third = self.units[2](second)
        return torch.cat([self.pool(first), second, third, self.units[3](third)], dim=1)


class STDCEncoder(Encoder):
    """A two-convolution stem and three stages of STDC modules.

    Args:
        depths: Number of modules at strides 8, 16 and 32.
    """

    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.channels = STAGE_CHANNELS
        self.depths = tuple(depths)
        stem = nn.Sequential(
            build_conv_bn_relu(3, 32, 3, stride=2), build_conv_bn_relu(32, STAGE_CHANNELS[0], 3, stride=2)
        )
        self.stages = nn.ModuleList([stem])
        for in_channels, out_channels, depth in zip(
            STAGE_CHANNELS[:-1], STAGE_CHANNELS[1:], depths, strict=True
        ):
            stage = nn.Sequential(STDCModule(in_channels, out_channels, stride=2))
            for _ in range(depth - 1):
                stage.append(STDCModule(out_channels, out_channels, stride=1))
            self.stages.append(stage)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to features at strides 4, 8, 16 and 32."""
        features = images
        pyramid = []
        for stage in self.stages:
            features = stage(features)
            pyramid.append(features)
        return pyramid

    def load_weights(self, path: Path | None) -> None:
        """Load the authors' or OpenMMLab's weights from ``path``, or download OpenMMLab's if it is None."""
        load_stdc_weights(self, self.depths, path)


def stdc_fpn(num_classes: int, *, depths: Sequence[int], width: int = 256) -> FPNStudent:
    """Build the paper's student.

    Args:
        num_classes: Number of classes K.
        depths: Modules at strides 8, 16 and 32: (2, 2, 2) for STDC1, and (4, 5, 3) for STDC2.
        width: Channels of the FPN.
    """
    return FPNStudent(STDCEncoder(depths), num_classes, width=width)
