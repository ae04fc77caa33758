"""The network of a video model: a locator for whole frames, and a classifier for patches."""

import torch
from torch import Tensor, nn

from thindyunet.networks.layers import DroneNetwork
from thindyunet.realtime.network import RealtimeUNet, build_conv_bn_relu
from uavseg.config import require
from uavseg.runtime.metadata import LOCATION_CHANNEL_COUNT
from uavseg.runtime.patches import PATCH_SIZE


class PatchClassifier(nn.Sequential):
    """Maps (N, 3, 32, 32) patches to (N, num_classes, 1, 1) logits.

    Args:
        num_classes: The number of classes, including the background.
        width: The channels at stride 2. Strides 4, 8 and 16 have 2, 3 and 4 times as many.
    """

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__(
            build_conv_bn_relu(3, width, stride=2),
            build_conv_bn_relu(width, width),
            build_conv_bn_relu(width, 2 * width, stride=2),
            build_conv_bn_relu(2 * width, 3 * width, stride=2),
            build_conv_bn_relu(3 * width, 4 * width, stride=2),
            nn.AvgPool2d(PATCH_SIZE // 16),
            nn.Conv2d(4 * width, 4 * width, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(4 * width, num_classes, 1),
        )


class VideoNetwork(DroneNetwork):
    """Both stages in one graph with one input and one output, so that every runtime can run it.

    The classifier sees only a patch, which limits what it can learn of the scenes of each class.

    Args:
        num_classes: The output channels: ``LOCATION_CHANNEL_COUNT``, the background and the object classes.
        width: The locator's channels at stride 4, a multiple of 8.
        classifier_width: The classifier's channels at stride 2.
    """

    mean = RealtimeUNet.mean
    std = RealtimeUNet.std
    prefers_winograd = False

    def __init__(self, num_classes: int, *, width: int = 16, classifier_width: int = 16) -> None:
        super().__init__()
        require(num_classes >= LOCATION_CHANNEL_COUNT + 2, "student=video needs recipe=video")
        require(classifier_width > 0, f"student.classifier_width={classifier_width} must be positive")
        self.locator = RealtimeUNet(LOCATION_CHANNEL_COUNT, width=width)
        assert self.locator.head.bias is not None
        nn.init.zeros_(self.locator.head.bias[1:])
        self.classifier = PatchClassifier(num_classes - LOCATION_CHANNEL_COUNT, classifier_width)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, 3, H, W) to the (N, num_classes, H/4, W/4) of :mod:`uavseg.runtime.video_detector`."""
        locations = self.locator(images)
        class_logits = self.classifier(images[:, :, :PATCH_SIZE, :PATCH_SIZE])
        return torch.cat([locations, class_logits.expand(-1, -1, *locations.shape[2:])], dim=1)
