"""The base classes of segmentation networks: encoder, decoder and training-only auxiliary heads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from uavseg.errors import UserError

PYRAMID_STRIDES = (4, 8, 16, 32)


class Encoder(nn.Module, ABC):
    """The encoder of Eq. 4.

    Attributes:
        channels: Channels of the features at each of ``PYRAMID_STRIDES``.
        mean: Channel means that normalize RGB input in [0, 1].
        std: Channel standard deviations that normalize the input.
    """

    channels: tuple[int, ...]
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD

    @abstractmethod
    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to features (N, C, H/s, W/s) for each s in ``PYRAMID_STRIDES``."""

    def load_weights(self, path: Path | None) -> None:
        """Load pretrained weights from ``path``, or download the published ImageNet weights if it is None.

        Raises:
            UserError: If the weights cannot be loaded. The default implementation always raises it.
        """
        raise UserError(
            f"{type(self).__name__} does not implement load_weights. Set student.pretrained=false."
        )


class AuxiliaryHeads(nn.Module, ABC):
    """Training-only heads on a decoder's features. They belong to the task, so model files omit them.

    Attributes:
        loss_weight: Weight of the loss of each output.
        has_dice_loss: Whether that loss includes the Dice term as well as the cross-entropy.
    """

    loss_weight = 0.4
    has_dice_loss = False

    @abstractmethod
    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Map the result of :meth:`Decoder.forward_features` to a list of logits (N, K, h, w)."""


class Decoder(nn.Module, ABC):
    """Maps a feature pyramid to logits. A subclass sets the attributes and implements ``forward_features``.

    Attributes:
        width: Channels of the classifier's input.
        dropout: The module before the classifier.
        classifier: The module that outputs the logits.
    """

    width: int
    dropout: nn.Module
    classifier: nn.Module

    @abstractmethod
    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input, followed by any other features that the auxiliary heads use."""

    def forward_head(self, features: Sequence[Tensor]) -> Tensor:
        """Map the result of :meth:`forward_features` to logits (N, K, h, w)."""
        return self.classifier(self.dropout(features[0]))

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        """Map features at ``PYRAMID_STRIDES`` to logits (N, K, h, w)."""
        return self.forward_head(self.forward_features(pyramid))

    def build_auxiliary_heads(self, num_classes: int) -> AuxiliaryHeads | None:
        """Build new auxiliary heads, or return None if the decoder has none."""
        return None


class NetworkOutputs(NamedTuple):
    """The result of one forward pass. Both lists are empty for a network that is not a :class:`Student`.

    Attributes:
        pyramid: The encoder's features at ``PYRAMID_STRIDES``.
        features: The result of :meth:`Decoder.forward_features`.
        logits: (N, K, h, w).
    """

    pyramid: list[Tensor]
    features: list[Tensor]
    logits: Tensor


class Student(nn.Module):
    """The network of Eqs. 3 and 44, without the final upsampling and argmax, which the runtime applies.

    Args:
        encoder: Computes the feature pyramid, and defines the input normalization.
        decoder: Computes the logits from the pyramid.
    """

    prefers_winograd = True

    def __init__(self, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__()
        self.mean = encoder.mean
        self.std = encoder.std
        self.encoder = encoder
        self.decoder = decoder

    def forward(self, images: Tensor) -> Tensor:
        """Map normalized images (N, 3, H, W) to logits (N, K, h, w) at the decoder's stride."""
        return self.decoder(self.encoder(images))

    def forward_with_features(self, images: Tensor) -> NetworkOutputs:
        """Map normalized images (N, 3, H, W) to the pyramid, the decoder's features and the logits."""
        pyramid = self.encoder(images)
        features = self.decoder.forward_features(pyramid)
        return NetworkOutputs(pyramid, features, self.decoder.forward_head(features))

    def load_backbone(self, path: Path | None) -> None:
        """Load the encoder's pretrained weights from ``path``, or download them if it is None."""
        self.encoder.load_weights(path)


def forward_with_features(network: nn.Module, images: Tensor) -> NetworkOutputs:
    """Run a network, and return its intermediate features with the logits.

    Args:
        network: Any segmentation network. Only a :class:`Student` exposes features.
        images: Normalized images (N, 3, H, W).
    """
    if not isinstance(network, Student):
        return NetworkOutputs([], [], network(images))
    return network.forward_with_features(images)
