"""The efficient variant of PyramidMamba, the paper's "PMamba": one Mamba mixer on pyramid-pooled features.

Wang et al., "PyramidMamba: Rethinking pyramid feature fusion with selective space state model for semantic
segmentation of remote sensing imagery", 2024.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.baselines.layers import build_conv1x1, build_conv_bn_relu6, init_normal_weights
from mekd.experts.mamba import Mamba
from mekd.layers import permute_to_nchw, permute_to_nhwc
from mekd.students.base import Decoder, Student
from mekd.students.timm_backbone import TimmEncoder

DECODER_CHANNELS = 128
# The authors derive the pooling sizes from the training crop. These are for 512 pixels.
POOL_SIZES = (5, 9, 13)


class PyramidPooling(nn.Module):
    """Concatenates features with their global average and with one pooled copy for each of ``POOL_SIZES``."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.whole = build_conv_bn_relu6(in_channels, DECODER_CHANNELS)
        self.levels = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(pool_size), build_conv_bn_relu6(in_channels, DECODER_CHANNELS))
            for pool_size in POOL_SIZES
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, C, h, w) to (N, C + 4·128, h, w)."""
        size = features.shape[2:]
        global_average = self.whole(features).mean((2, 3), keepdim=True).expand(-1, -1, *size)
        pooled = [F.interpolate(level(features), size, mode="bilinear") for level in self.levels]
        return torch.cat([features, global_average, *pooled], dim=1)


class PyramidMambaDecoder(Decoder):
    """Uses only the features at strides 4 and 32. Its logits are at stride 2.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
    """

    width = DECODER_CHANNELS // 2

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        scan_channels = channels[3] + (1 + len(POOL_SIZES)) * DECODER_CHANNELS
        self.pyramid = PyramidPooling(channels[3])
        self.mamba = Mamba(scan_channels)
        self.feed_forward = nn.Sequential(
            build_conv_bn_relu6(scan_channels, scan_channels, 3),
            build_conv1x1(scan_channels, scan_channels // 2),
            nn.GELU(),
            nn.Dropout(0.1),
            build_conv1x1(scan_channels // 2, DECODER_CHANNELS),
            nn.Dropout(0.1),
        )
        self.up = nn.Sequential()
        for _ in range(3):
            block = build_conv_bn_relu6(DECODER_CHANNELS, DECODER_CHANNELS, 3)
            self.up.append(block.append(nn.Upsample(scale_factor=2)))
        self.skip = build_conv_bn_relu6(channels[0], DECODER_CHANNELS, 3)
        self.head = nn.Sequential(
            build_conv_bn_relu6(DECODER_CHANNELS, self.width, 3),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            build_conv_bn_relu6(self.width, self.width, 3),
        )
        self.dropout = nn.Identity()
        self.classifier = build_conv1x1(self.width, num_classes)
        init_normal_weights(self, nn.Conv2d)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input (N, 64, H/2, W/2)."""
        tokens = permute_to_nhwc(self.pyramid(pyramid[3]))
        features = permute_to_nchw(self.mamba(tokens.flatten(1, 2)).reshape(tokens.shape))
        return [self.head(self.up(self.feed_forward(features)) + self.skip(pyramid[0]))]


def pyramidmamba(num_classes: int, *, backbone: str = "resnet18.a1_in1k") -> Student:
    """Build PyramidMamba.

    Args:
        num_classes: Number of classes K.
        backbone: The timm model name of the encoder.
    """
    encoder = TimmEncoder(backbone)
    return Student(encoder, PyramidMambaDecoder(encoder.channels, num_classes))
