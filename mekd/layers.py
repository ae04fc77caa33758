"""Convolution blocks, resizing and layout conversions that students and experts share."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.ops.upsampling import upsample_bilinear


def build_conv_bn(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> nn.Sequential:
    """Build a convolution without bias, followed by BatchNorm.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        kernel_size: An odd size. The padding preserves the resolution at stride 1.
        stride: Stride of the convolution.
        dilation: Dilation of the convolution.
        groups: Number of convolution groups.
    """
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(out_channels),
    )


def build_conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: int = 1, **conv_options: int
) -> nn.Sequential:
    """Build :func:`build_conv_bn`, followed by ReLU.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        kernel_size: An odd size.
        **conv_options: ``stride``, ``dilation`` and ``groups``.
    """
    return build_conv_bn(in_channels, out_channels, kernel_size, **conv_options).append(nn.ReLU(inplace=True))


def resize_tensor(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """Apply the paper's operator R: bilinear upsampling, or downsampling by area averaging.

    Bilinear downsampling by 16 would skip most pixels, and so lose thin structures.

    Args:
        tensor: (N, C, h, w).
        size: Output height and width. For downsampling, they must divide h and w.
    """
    height, width = tensor.shape[-2:]
    if (height, width) == tuple(size):
        return tensor
    if size[0] > height:
        return upsample_bilinear(tensor, size)
    return F.avg_pool2d(tensor, (height // size[0], width // size[1]))


def permute_to_nhwc(features: Tensor) -> Tensor:
    """View features (N, C, h, w) as tokens (N, h, w, C)."""
    return features.permute(0, 2, 3, 1)


def permute_to_nchw(tokens: Tensor) -> Tensor:
    """View tokens (N, h, w, C) as features (N, C, h, w)."""
    return tokens.permute(0, 3, 1, 2)
