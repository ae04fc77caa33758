"""The layers and the base class that this paper's networks share."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.errors import UserError


def build_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Build a 3×3 convolution without bias that preserves the resolution.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
    """
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)


def build_conv_block(in_channels: int, out_channels: int) -> nn.Sequential:
    """Build a 3×3 convolution, followed by BatchNorm and LeakyReLU.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
    """
    return nn.Sequential(
        build_conv3x3(in_channels, out_channels),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(inplace=True),
    )


def build_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    """Build the layers of two convolution blocks, as one flat sequence.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels of both blocks.
    """
    first_block = build_conv_block(in_channels, out_channels)
    second_block = build_conv_block(out_channels, out_channels)
    return nn.Sequential(*first_block, *second_block)


class FusedConvHead(nn.Module):
    """A 3×3 and a 1×1 convolution. No activation separates them, so they are applied as one convolution.

    Args:
        channels: Channels of the input and of the 3×3 convolution.
        num_classes: Number of output channels.
    """

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1)
        self.classifier = nn.Conv2d(channels, num_classes, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, channels, H, W) to logits (N, num_classes, H, W)."""
        assert self.spatial.bias is not None
        classifier_weight = self.classifier.weight.flatten(1)
        fused_weight = (classifier_weight @ self.spatial.weight.flatten(1)).unflatten(1, (-1, 3, 3))
        fused_bias = F.linear(self.spatial.bias, classifier_weight, self.classifier.bias)
        return F.conv2d(features, fused_weight, fused_bias, padding=1)


class DroneNetwork(nn.Module):
    """The base class of the drone networks, whose input is RGB in [0, 1], as in the authors' code."""

    mean = (0.0, 0.0, 0.0)
    std = (1.0, 1.0, 1.0)
    prefers_winograd = True

    def load_backbone(self, path: Path | None) -> None:
        """Load pretrained weights from ``path``, or download them if it is None.

        Raises:
            UserError: Always, unless a subclass with a pretrained backbone overrides this method.
        """
        raise UserError(
            f"{type(self).__name__} has no pretrained backbone. Set student.pretrained=false, "
            "or start from a trained model with student.init=MODEL."
        )
