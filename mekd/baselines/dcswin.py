"""DC-Swin: a Swin Transformer encoder, and a decoder that connects pyramid levels two apart.

Wang et al., "A novel Transformer based semantic segmentation scheme for fine-resolution remote sensing
images", 2022.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from mekd.baselines.layers import build_conv1x1, upsample_nearest_2x
from mekd.baselines.linear_attention import EPSILON, CosineAttention, GatedAttention
from mekd.layers import build_conv_bn, build_conv_bn_relu
from mekd.students.base import Decoder, Student
from mekd.students.timm_backbone import TimmEncoder
from uavseg.errors import UserError


class CosineChannelAttention(GatedAttention):
    """Attention between channels with the cosine kernel, without projections."""

    def compute_attention(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h·w, C) to the same shape."""
        unit_tokens = F.normalize(tokens, dim=-1, eps=EPSILON)
        denominators = tokens.shape[1] + (unit_tokens.sum(dim=-1, keepdim=True) + EPSILON).mT @ unit_tokens
        return (tokens.sum(dim=-1, keepdim=True) + unit_tokens @ (unit_tokens.mT @ tokens)) / denominators


class DownsampleBlock(nn.Module):
    """A residual block of stride 2.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            build_conv_bn_relu(in_channels, out_channels, 3),
            build_conv_bn(out_channels, out_channels, 3, stride=2),
        )
        self.side = build_conv_bn(in_channels, out_channels, 3, stride=2)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, in_channels, h, w) to (N, out_channels, h/2, w/2)."""
        return F.relu(self.main(features) + self.side(features))


def _build_upsample_4x(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        *_build_dilated_upsample(in_channels, hidden_channels, dilation=6),
        *_build_dilated_upsample(hidden_channels, out_channels, dilation=12),
    )


def _build_dilated_upsample(in_channels: int, out_channels: int, *, dilation: int) -> list[nn.Module]:
    return [
        nn.Conv2d(
            in_channels, in_channels, 3, padding=dilation, dilation=dilation, groups=in_channels, bias=False
        ),
        build_conv_bn_relu(in_channels, out_channels),
        nn.Upsample(scale_factor=2),
    ]


class DCSwinDecoder(Decoder):
    """The densely connected feature aggregation. Each of its two attention modules is applied twice.

    The numeric suffix of a name is the stride of the input.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
    """

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        channels4, channels8, channels16, channels32 = channels
        self.width = channels4
        self.norms = nn.ModuleList(LayerNorm2d(level_channels, eps=1e-5) for level_channels in channels)
        self.spatial = CosineAttention(channels16)
        self.channel = CosineChannelAttention()
        self.keep4 = build_conv1x1(channels4, channels4)
        self.keep32 = build_conv1x1(channels32, channels32)
        self.down4 = DownsampleBlock(channels4, channels8)
        self.down4_again = DownsampleBlock(channels8, channels16)
        self.down8 = DownsampleBlock(channels8, channels16)
        self.down8_again = DownsampleBlock(channels16, channels32)
        self.up16 = _build_upsample_4x(channels16, channels8, channels4)
        self.up32 = _build_upsample_4x(channels32, channels16, channels8)
        self.narrow8 = build_conv_bn_relu(channels8, channels4, 3)
        self.head = nn.Sequential(nn.Dropout2d(0.05), build_conv_bn_relu(channels4, channels4, 3))
        self.dropout = nn.Identity()
        self.classifier = build_conv1x1(channels4, num_classes)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Return the classifier's input at stride 4."""
        features4, features8, features16, features32 = (
            norm(level) for norm, level in zip(self.norms, pyramid, strict=True)
        )
        fused32 = self.keep32(features32) + self.down8_again(self.spatial(self.down8(features8)))
        fused16 = self.spatial(features16) + self.down4_again(self.channel(self.down4(features4)))
        fused8 = self.channel(features8) + self.up32(fused32)
        fused4 = self.keep4(features4) + self.up16(fused16)
        return [self.head(fused4 + upsample_nearest_2x(self.narrow8(fused8)))]


def dcswin(num_classes: int, *, backbone: str = "swin_tiny_patch4_window7_224.ms_in1k") -> Student:
    """Build DC-Swin.

    Args:
        num_classes: Number of classes K.
        backbone: The timm name of a Swin Transformer.

    Raises:
        UserError: If ``backbone`` is not a Swin Transformer.
    """
    if not backbone.startswith("swin_"):
        raise UserError(f"student.backbone must be one of timm's swin_* models, but is {backbone}.")
    # At timm's default of 224 pixels, the last stage is a single window, and timm disables its shift.
    encoder = TimmEncoder(backbone, img_size=512, strict_img_size=False, drop_path_rate=0.3)
    return Student(encoder, DCSwinDecoder(encoder.channels, num_classes))
