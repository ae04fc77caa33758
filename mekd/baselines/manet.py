"""MANet: a U-Net with position attention and channel attention on its skip connections.

Li et al., "Multiattention network for semantic segmentation of fine-resolution remote sensing images", 2021.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from mekd.baselines.linear_attention import GatedAttention, SoftplusAttention
from mekd.students.base import Decoder, Student
from mekd.students.timm_backbone import TimmEncoder


class SoftmaxChannelAttention(GatedAttention):
    """softmax(−XXᵀ)X for the C×(h·w) matrix X, so each channel attends to the least similar channels."""

    def compute_attention(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h·w, C) to the same shape."""
        return ((-tokens.mT @ tokens).softmax(dim=-1) @ tokens.mT).mT


class DualAttention(nn.Module):
    """The sum of position and channel attention. Both are residual, so it initially doubles its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.positions = SoftplusAttention(channels)
        self.channels = SoftmaxChannelAttention()

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        return self.positions(features) + self.channels(features)


def _build_upsampler(in_channels: int, out_channels: int) -> nn.Sequential:
    hidden_channels = in_channels // 4
    convs = (
        nn.Conv2d(in_channels, hidden_channels, 1),
        nn.ConvTranspose2d(hidden_channels, hidden_channels, 3, stride=2, padding=1, output_padding=1),
        nn.Conv2d(hidden_channels, out_channels, 1),
    )
    blocks = [nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True)) for conv in convs]
    return nn.Sequential(*blocks)


class MANetDecoder(Decoder):
    """Four upsampling stages and a transposed convolution, which give logits at full resolution.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
    """

    width = 32

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        out_channels = (channels[0], *channels[:-1])
        self.skips = nn.ModuleList(map(DualAttention, channels))
        self.upsamplers = nn.ModuleList(map(_build_upsampler, channels, out_channels, strict=True))
        self.head = nn.Sequential(
            nn.ConvTranspose2d(channels[0], self.width, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(self.width, self.width, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.dropout = nn.Identity()
        self.classifier = nn.Conv2d(self.width, num_classes, 3, padding=1)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input (N, 32, H, W)."""
        features = self.upsamplers[3](self.skips[3](pyramid[3]))
        for level in (2, 1, 0):
            features = self.upsamplers[level](features + self.skips[level](pyramid[level]))
        return [self.head(features)]


def manet(num_classes: int, *, backbone: str = "resnet50.a1_in1k") -> Student:
    """Build MANet.

    Args:
        num_classes: Number of classes K.
        backbone: The timm model name of the encoder.
    """
    encoder = TimmEncoder(backbone)
    return Student(encoder, MANetDecoder(encoder.channels, num_classes))
