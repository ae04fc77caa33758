"""ABCNet: a ResNet with linear attention as the context path, and a shallow detail path.

Li et al., "ABCNet: Attentive bilateral contextual network for efficient semantic segmentation of
fine-resolution remotely sensed imagery", 2021.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from mekd.baselines.bilateral import (
    PATH_CHANNELS,
    BilateralDecoder,
    BilateralEncoder,
    build_subpixel_classifier,
    init_kaiming_weights,
)
from mekd.baselines.layers import upsample_nearest_2x
from mekd.baselines.linear_attention import CosineAttention
from mekd.layers import build_conv_bn_relu
from mekd.students.base import AuxiliaryHeads, Student
from mekd.students.timm_backbone import TimmEncoder


def _build_attention_enhancement(in_channels: int) -> nn.Sequential:
    """Build a module whose attention has no residual connection, so its output is 0 while γ is 0."""
    return nn.Sequential(
        build_conv_bn_relu(in_channels, PATH_CHANNELS, 3),
        CosineAttention(PATH_CHANNELS, has_residual=False),
        nn.BatchNorm2d(PATH_CHANNELS),
    )


class ContextHeads(AuxiliaryHeads):
    """One head on the context features at stride 8, and one at stride 16."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                build_conv_bn_relu(PATH_CHANNELS, 64, 3), build_subpixel_classifier(64, num_classes, stride)
            )
            for stride in (8, 16)
        )
        init_kaiming_weights(self)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Compute two logit tensors (N, K, H, W)."""
        return [head(context) for head, context in zip(self.heads, features[1:], strict=True)]


class ABCNetDecoder(BilateralDecoder):
    """Builds the context from strides 32 and 16. Numeric suffixes of names are strides.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
    """

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__(num_classes, has_attention_residual=False)
        self.scene = build_conv_bn_relu(channels[3], PATH_CHANNELS)
        self.enhance32 = _build_attention_enhancement(channels[3])
        self.enhance16 = _build_attention_enhancement(channels[2])
        self.smooth16 = build_conv_bn_relu(PATH_CHANNELS, PATH_CHANNELS, 3)
        self.smooth8 = build_conv_bn_relu(PATH_CHANNELS, PATH_CHANNELS, 3)
        init_kaiming_weights(self)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input at stride 8, and the context features at strides 8 and 16."""
        _, detail, features16, features32 = pyramid
        global_context = self.scene(features32.mean((2, 3), keepdim=True))
        context16 = self.smooth16(upsample_nearest_2x(self.enhance32(features32) + global_context))
        context8 = self.smooth8(upsample_nearest_2x(self.enhance16(features16) + context16))
        return [self.aggregate_paths(detail, context8), context8, context16]

    def build_auxiliary_heads(self, num_classes: int) -> AuxiliaryHeads:
        """Build the heads on the context path."""
        return ContextHeads(num_classes)


def abcnet(num_classes: int, *, backbone: str = "resnet18.a1_in1k") -> Student:
    """Build ABCNet.

    Args:
        num_classes: Number of classes K.
        backbone: The timm model name of the context path.
    """
    encoder = BilateralEncoder(TimmEncoder(backbone))
    return Student(encoder, ABCNetDecoder(encoder.channels, num_classes))
