"""A frozen DINOv2 as MEKD's semantic expert, in place of the Transformer that the warm-up trains."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from mekd.experts.base import Expert
from mekd.foundation.dinov2 import EMBED_CHANNELS, DINOv2Backbone, check_layers
from mekd.layers import build_conv_bn_relu


class PretrainedExpert(Expert):
    """Reads the image instead of the student's features. Only its projection and its head are trained.

    Args:
        channels: Channels of the encoder's features, which this expert does not read.
        num_classes: Number of classes K.
        width: Channels of the expert's features.
        layers: The backbone layers that feed the projection, counted from 1.
        pretrained: True to download the backbone's weights, the path of a copy, or False for random ones.
    """

    role = "semantic"
    reads_images = True

    def __init__(
        self,
        channels: Sequence[int],
        num_classes: int,
        *,
        width: int,
        layers: Sequence[int],
        pretrained: bool | str,
    ) -> None:
        super().__init__(channels, num_classes, width=width)
        check_layers(layers, "expert.members.transformer.layers")
        self.pretrained = pretrained
        self.backbone = DINOv2Backbone(list(layers))
        self.projection = build_conv_bn_relu(len(layers) * EMBED_CHANNELS, width)

    def load_initial_weights(self) -> None:
        """Load the published weights of the backbone."""
        if self.pretrained:
            path = None if self.pretrained is True else Path(self.pretrained)
            self.backbone.load_weights(path, "expert.members.transformer.pretrained")

    def select_inputs(self, pyramid: Sequence[Tensor], images: Tensor | None) -> Tensor:
        """Return the backbone's tokens (N, len(layers)·384, H/16, W/16)."""
        return self.backbone(images)

    def encode(self, inputs: Tensor, density: Tensor) -> Tensor:
        """Return the projected tokens, as the backbone has already applied the Transformer."""
        return inputs
