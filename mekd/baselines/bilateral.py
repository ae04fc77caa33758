"""The parts that ABCNet and BANet share: the detail path, the feature aggregation and the head."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mekd.baselines.linear_attention import CosineAttention
from mekd.layers import build_conv_bn_relu
from mekd.students.base import Decoder, Encoder

PATH_CHANNELS = 128


def init_kaiming_weights(network: nn.Module) -> None:
    """Initialize all convolutions and linear layers with unit-gain Kaiming weights and zero biases."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, a=1)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def build_subpixel_classifier(in_channels: int, num_classes: int, stride: int) -> nn.Sequential:
    """Build a classifier whose logits are at full resolution.

    Args:
        in_channels: Channels of the input features.
        num_classes: Number of classes K.
        stride: Stride of the input features.
    """
    return nn.Sequential(nn.Conv2d(in_channels, num_classes * stride**2, 1), nn.PixelShuffle(stride))


class BilateralEncoder(Encoder):
    """Replaces the stride-8 features of the ``context`` encoder with those of a shallow detail path."""

    def __init__(self, context: Encoder) -> None:
        super().__init__()
        self.context = context
        self.mean = context.mean
        self.std = context.std
        self.channels = (context.channels[0], PATH_CHANNELS, *context.channels[2:])
        self.detail = nn.Sequential(
            build_conv_bn_relu(3, 64, 7, stride=2),
            build_conv_bn_relu(64, 64, 3, stride=2),
            build_conv_bn_relu(64, 64, 3, stride=2),
            build_conv_bn_relu(64, PATH_CHANNELS),
        )
        init_kaiming_weights(self.detail)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to features at strides 4, 8, 16 and 32."""
        features4, _, features16, features32 = self.context(images)
        return [features4, self.detail(images), features16, features32]

    def load_weights(self, path: Path | None) -> None:
        """Load the pretrained weights of the context path."""
        self.context.load_weights(path)


class BilateralDecoder(Decoder):
    """Computes full-resolution logits from both paths. A subclass computes the context features.

    Args:
        num_classes: Number of classes K.
        has_attention_residual: Whether the aggregation's attention has a residual connection.
    """

    width = 2 * PATH_CHANNELS

    def __init__(self, num_classes: int, *, has_attention_residual: bool) -> None:
        super().__init__()
        self.join = build_conv_bn_relu(self.width, self.width)
        self.attention = CosineAttention(self.width, has_residual=has_attention_residual)
        self.head = build_conv_bn_relu(self.width, self.width, 3)
        self.dropout = nn.Identity()
        self.classifier = build_subpixel_classifier(self.width, num_classes, 8)

    def aggregate_paths(self, detail: Tensor, context: Tensor) -> Tensor:
        """Compute the classifier's input (N, 256, H/8, W/8).

        Args:
            detail: Features of the detail path (N, 128, H/8, W/8).
            context: Features of the context path, of the same shape.
        """
        features = self.join(torch.cat([detail, context], dim=1))
        return self.head(features + features * self.attention(features))
