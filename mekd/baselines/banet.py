"""BANet: ResT-Lite as the context path, and a shallow detail path.

Wang et al., "Transformer meets convolution: A bilateral awareness network for semantic segmentation of
very fine resolution urban scene images", 2021.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from mekd.baselines.bilateral import PATH_CHANNELS, BilateralDecoder, BilateralEncoder, init_kaiming_weights
from mekd.baselines.layers import upsample_nearest_2x
from mekd.baselines.linear_attention import CosineAttention
from mekd.baselines.rest import ResTLite
from mekd.layers import build_conv_bn_relu
from mekd.students.base import Student


class BANetDecoder(BilateralDecoder):
    """Builds the context by modulating the stride-16 features with the stride-32 features.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
    """

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__(num_classes, has_attention_residual=True)
        channels16, channels32 = channels[2:]
        subpixel_conv = nn.Conv2d(channels16, 4 * channels16, 1)
        self.emphasis = nn.Sequential(
            CosineAttention(channels32),
            build_conv_bn_relu(channels32, channels16, 3),
            subpixel_conv,
            nn.PixelShuffle(2),
        )
        self.context = build_conv_bn_relu(channels16, PATH_CHANNELS)
        init_kaiming_weights(self)
        nn.init.xavier_normal_(subpixel_conv.weight)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input at stride 8."""
        _, detail, features16, features32 = pyramid
        context = self.context(features16 + features16 * self.emphasis(features32))
        return [self.aggregate_paths(detail, upsample_nearest_2x(context))]


def banet(num_classes: int) -> Student:
    """Build BANet, whose logits are at full resolution."""
    encoder = BilateralEncoder(ResTLite())
    return Student(encoder, BANetDecoder(encoder.channels, num_classes))
