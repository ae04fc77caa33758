"""A U-Net derived from ThinDyUNet, with few enough channels for whole frames at native resolution."""

import torch.nn.functional as F
from torch import Tensor, nn

from thindyunet.networks.layers import DroneNetwork
from uavseg.config import require

# The initial drone probability is 5%. From 50%, the first steps would only learn the background prior.
_INITIAL_LOGIT = -3.0


def build_conv_bn_relu(
    in_channels: int, out_channels: int, *, stride: int = 1, kernel_size: int = 3
) -> nn.Sequential:
    """Build a convolution without bias, followed by BatchNorm and ReLU."""
    # The Winograd kernel is no faster at these channel counts, so this is a plain nn.Conv2d.
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class DownsampleStage(nn.Module):
    """A stride-2 convolution followed by a residual convolution.

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of both convolutions' outputs.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.down = build_conv_bn_relu(in_channels, out_channels, stride=2)
        self.residual = build_conv_bn_relu(out_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) to (N, out_channels, H/2, W/2)."""
        features = self.down(features)
        return features + self.residual(features)


class RealtimeUNet(DroneNetwork):
    """A U-Net from stride 4 to stride 16 with additive skip connections and no global operation.

    Args:
        num_classes: The number of output logits for each pixel.
        width: The channels at stride 4. Strides 2, 8 and 16 have 0.5, 2 and 3 times as many.
    """

    mean = (0.5, 0.5, 0.5)
    std = (0.25, 0.25, 0.25)
    prefers_winograd = False  # At these channel counts, loading the kernel costs more than it saves.

    def __init__(self, num_classes: int, *, width: int = 16) -> None:
        super().__init__()
        require(width > 0 and width % 8 == 0, f"student.width={width} must be a positive multiple of 8")
        self.stem = nn.Sequential(
            build_conv_bn_relu(3, width // 2, stride=2),
            build_conv_bn_relu(width // 2, width, stride=2),
            build_conv_bn_relu(width, width),
        )
        self.middle = DownsampleStage(width, 2 * width)
        self.coarse = DownsampleStage(2 * width, 3 * width)
        self.from_coarse = build_conv_bn_relu(3 * width, 2 * width, kernel_size=1)
        self.from_middle = build_conv_bn_relu(2 * width, width)
        self.head = nn.Conv2d(width, num_classes, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, _INITIAL_LOGIT)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, 3, H, W) images, H and W multiples of 16, to (N, num_classes, H/4, W/4) logits."""
        stride4 = self.stem(images)
        stride8 = self.middle(stride4)
        stride16 = self.coarse(stride8)
        stride8 = stride8 + F.interpolate(self.from_coarse(stride16), scale_factor=2)
        stride4 = stride4 + F.interpolate(self.from_middle(stride8), scale_factor=2)
        return self.head(stride4)


def realtime(num_classes: int, *, width: int = 16) -> RealtimeUNet:
    """Build the network of ``student=realtime``.

    Args:
        num_classes: The number of output logits for each pixel.
        width: The channels at stride 4, a multiple of 8.
    """
    return RealtimeUNet(num_classes, width=width)
