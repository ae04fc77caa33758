"""The base class of the experts: the input projection and the segmentation head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from mekd.layers import build_conv_bn_relu, resize_tensor

HEAD_UPSCALE_FACTOR = 4


class ExpertOutput(NamedTuple):
    """The output of one expert.

    Attributes:
        features: (N, width, H/16, W/16).
        logits: (N, K, H/4, W/4).
    """

    features: Tensor
    logits: Tensor


class Expert(nn.Module, ABC):
    """A training-only network on the encoder's two deepest feature maps.

    A subclass sets ``role`` and implements :meth:`encode`.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        width: Channels of the expert's features.

    Attributes:
        role: A semantic expert gets a prototype memory (Eq. 13), and a spatial one the density loss (Eq. 24).
        reads_images: Whether :meth:`select_inputs` reads images, which must have ImageNet's normalization.
    """

    role: ClassVar[Literal["semantic", "spatial"]]
    reads_images: ClassVar[bool] = False

    def __init__(self, channels: Sequence[int], num_classes: int, *, width: int) -> None:
        super().__init__()
        self.projection = build_conv_bn_relu(channels[2] + channels[3], width)
        # Sub-pixel logits can locate an edge inside a feature cell, which an upsampled 1×1 head cannot.
        self.head = nn.Sequential(
            build_conv_bn_relu(width, width, 3),
            nn.Conv2d(width, num_classes * HEAD_UPSCALE_FACTOR**2, 1),
            nn.PixelShuffle(HEAD_UPSCALE_FACTOR),
        )

    @abstractmethod
    def encode(self, inputs: Tensor, density: Tensor) -> Tensor:
        """Compute the expert's features.

        Args:
            inputs: The projected encoder features (N, width, H/16, W/16).
            density: The predicted density in [0, 1], (N, 1, H/16, W/16).

        Returns:
            Features shaped like ``inputs``.
        """

    def load_initial_weights(self) -> None:
        """Load pretrained weights before the first step, if the expert has any."""

    def select_inputs(self, pyramid: Sequence[Tensor], images: Tensor | None) -> Tensor:
        """Return the input of ``projection`` at stride 16: the encoder's two deepest feature maps."""
        return torch.cat([pyramid[2], resize_tensor(pyramid[3], pyramid[2].shape[-2:])], dim=1)

    def forward(
        self, pyramid: Sequence[Tensor], density: Tensor, images: Tensor | None = None
    ) -> ExpertOutput:
        """Compute features and logits.

        Args:
            pyramid: The encoder's features at strides 4, 8, 16 and 32.
            density: The predicted density (N, 1, H/8, W/8).
            images: The encoder's input (N, 3, H, W), if ``reads_images`` is set.
        """
        size = pyramid[2].shape[-2:]
        inputs = self.projection(self.select_inputs(pyramid, images))  # Eqs. 8 and 14
        features = self.encode(inputs, resize_tensor(density, size).to(inputs.dtype))  # Eq. 22
        return ExpertOutput(features, self.head(features))  # Eqs. 9 and 24
