"""ThinDyUNet (section 4), with the dimensions of its authors' code."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thindyunet.networks.dynamic import DynamicConv
from thindyunet.networks.layers import DroneNetwork, FusedConvHead, build_conv3x3, build_double_conv
from uavseg.errors import UserError

NUM_NORM_GROUPS = 8


def _build_encoder_block(in_channels: int, out_channels: int, num_kernels: int) -> nn.Sequential:
    """Build the block of Eq. 5, with a regular convolution if ``num_kernels`` is 0."""
    conv = (
        DynamicConv(in_channels, out_channels, num_kernels=num_kernels)
        if num_kernels
        else build_conv3x3(in_channels, out_channels)
    )
    return nn.Sequential(conv, nn.GroupNorm(NUM_NORM_GROUPS, out_channels), nn.LeakyReLU(inplace=True))


class ThinDyUNet(DroneNetwork):
    """A U-Net with a constant channel count, whose encoder blocks are single dynamic convolutions (Eq. 5).

    Pooling rounds up, and each stage is upsampled to the size of its skip connection, so any input size
    works. If the height and width are multiples of ``2 ** depth``, this is the authors' network.

    Args:
        num_classes: Number of output channels.
        width: Channels of every stage, a multiple of 8.
        depth: Number of pooling layers.
        kernels: N of Eq. 4. With 0, the encoder has regular convolutions (Tables 6 and 7).
    """

    def __init__(self, num_classes: int, *, width: int = 64, depth: int = 7, kernels: int = 2) -> None:
        super().__init__()
        if width <= 0 or width % NUM_NORM_GROUPS != 0:
            raise UserError(
                f"student.width must be a positive multiple of {NUM_NORM_GROUPS}, but is {width}."
            )
        if depth <= 0:
            raise UserError(f"student.depth must be positive, but is {depth}.")
        if kernels < 0:
            raise UserError(f"student.kernels must be at least 0, but is {kernels}.")
        self.encoder = nn.ModuleList([_build_encoder_block(3, width, kernels)])
        self.encoder.extend(_build_encoder_block(width, width, kernels) for _ in range(depth))
        self.decoder = nn.ModuleList(build_double_conv(2 * width, width) for _ in range(depth))
        self.head = FusedConvHead(width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to logits (N, num_classes, H, W)."""
        features = self.encoder[0](images)
        skips = []
        for block in self.encoder[1:]:
            skips.append(features)
            features = block(F.max_pool2d(features, 2, ceil_mode=True))
        for stage in self.decoder:
            skip = skips.pop()
            upsampled = F.interpolate(features, skip.shape[2:], mode="bilinear", align_corners=True)
            features = stage(torch.cat([upsampled, skip], dim=1))
        return self.head(features)


def thindyunet(num_classes: int, *, width: int = 64, depth: int = 7, kernels: int = 2) -> ThinDyUNet:
    """Build ThinDyUNet.

    Args:
        num_classes: Number of output channels.
        width: Channels of every stage, a multiple of 8.
        depth: Number of pooling layers.
        kernels: Number of candidate kernels, or 0 for regular convolutions.
    """
    return ThinDyUNet(num_classes, width=width, depth=depth, kernels=kernels)
