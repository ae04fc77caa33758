"""Bilinear upsampling whose compiled backward pass needs no atomic additions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def upsample_bilinear(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """Compute ``F.interpolate(tensor, size, mode="bilinear")``.

    The compiler turns that function into gathers, whose gradients are atomic additions. For whole factors,
    :func:`upsample_by_factors` is traced instead, whose gradients are sums that fuse.

    Args:
        tensor: (N, C, h, w).
        size: Output height and width.
    """
    height, width = tensor.shape[-2:]
    is_compiled = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
    if is_compiled and tensor.requires_grad and size[0] % height == size[1] % width == 0:
        return upsample_by_factors(tensor, size[0] // height, size[1] // width)
    return F.interpolate(tensor, tuple(size), mode="bilinear")


def upsample_by_factors(tensor: Tensor, height_factor: int, width_factor: int) -> Tensor:
    """Upsample bilinearly, as a weighted sum of shifted copies along each axis.

    Args:
        tensor: (N, C, h, w).
        height_factor: The output's height divided by h.
        width_factor: The output's width divided by w.
    """
    return _upsample_axis(_upsample_axis(tensor, 2, height_factor), 3, width_factor).to(tensor.dtype)


def _upsample_axis(tensor: Tensor, axis: int, factor: int) -> Tensor:
    if factor == 1:
        return tensor
    length = tensor.shape[axis]
    padded = torch.cat([tensor.narrow(axis, 0, 1), tensor, tensor.narrow(axis, length - 1, 1)], dim=axis)
    previous, center, following = (
        padded.narrow(axis, start, length).unsqueeze(axis + 1) for start in range(3)
    )
    # The position of each output pixel relative to the center of its input pixel, in (−½, ½).
    offsets = (torch.arange(factor, device=tensor.device) + 0.5) / factor - 0.5
    offsets = offsets.view(factor, *[1] * (tensor.ndim - 1 - axis))
    blended = previous * (-offsets).relu() + center * (1 - offsets.abs()) + following * offsets.relu()
    return blended.flatten(axis, axis + 1)
