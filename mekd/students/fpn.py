"""The student: any encoder with the lightweight FPN decoder (Eqs. 3 to 5 and 44)."""

from collections.abc import Sequence

from torch import Tensor, nn

from mekd.layers import build_conv_bn_relu, resize_tensor
from mekd.students.base import Decoder, Encoder, Student


def _build_separable_conv(channels: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv_bn_relu(channels, channels, 3, groups=channels), build_conv_bn_relu(channels, channels)
    )


class LightFPN(Decoder):
    """The decoder of Eq. 5. Its logits are (N, K, H/4, W/4).

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        width: Channels of every level of the FPN.
        dropout: Probability of dropping a channel before the classifier.
    """

    def __init__(
        self, channels: Sequence[int], num_classes: int, *, width: int, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.width = width
        self.laterals = nn.ModuleList(build_conv_bn_relu(in_channels, width) for in_channels in channels)
        self.merges = nn.ModuleList(_build_separable_conv(width) for _ in channels[:-1])
        self.head = _build_separable_conv(width)
        self.dropout = nn.Dropout2d(dropout)
        self.classifier = nn.Conv2d(width, num_classes, 1)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Merge the pyramid top-down into one feature map (N, width, H/4, W/4)."""
        features = self.laterals[-1](pyramid[-1])
        for level in reversed(range(len(self.merges))):
            lateral = self.laterals[level](pyramid[level])
            features = self.merges[level](resize_tensor(features, lateral.shape[-2:]).add_(lateral))
        return [self.head(features)]


class FPNStudent(Student):
    """An encoder with a :class:`LightFPN`.

    Args:
        encoder: Any encoder.
        num_classes: Number of classes K.
        width: Channels of the FPN.
    """

    def __init__(self, encoder: Encoder, num_classes: int, *, width: int) -> None:
        super().__init__(encoder, LightFPN(encoder.channels, num_classes, width=width))
