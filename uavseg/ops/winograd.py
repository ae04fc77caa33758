"""The 3×3 convolution of ``winograd_kernels`` as a differentiable function of tensors."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from uavseg.ops import winograd_kernels as kernels
from uavseg.ops.host import launch_kernel, pad_to_lanes
from uavseg.ops.simd import LANES
from uavseg.ops.winograd_filters import transform_filter_gradient, transform_filters


def _permute_to_nhwc(features: Tensor) -> Tensor:
    """Permute N×C×H×W to N×H×W×C. Copy only if a pixel's channels are not adjacent."""
    pixels = features.permute(0, 2, 3, 1)
    return pixels if pixels.stride(3) == 1 else pixels.contiguous()


def _count_blocks(features: Tensor) -> int:
    batch_size, _, height, width = features.shape
    tile_count = batch_size * math.ceil(height / kernels.TILE_SIZE) * math.ceil(width / kernels.TILE_SIZE)
    return math.ceil(tile_count / kernels.TILES_PER_BLOCK)


def _convolve(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out_channels, in_channels = weight.shape[:2]
    filters = weight.new_empty(kernels.POINT_COUNT, out_channels // LANES, in_channels, LANES)
    launch_kernel(transform_filters, out_channels // LANES, pad_to_lanes(weight.permute(2, 3, 1, 0)), filters)
    shape = (len(inputs), out_channels, *inputs.shape[2:])
    outputs = torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)
    bias = weight.new_zeros(out_channels) if bias is None else bias.contiguous()
    launch_kernel(
        kernels.convolve,
        _count_blocks(inputs),
        _permute_to_nhwc(inputs),
        filters,
        bias,
        _permute_to_nhwc(outputs),
    )
    return outputs


def _compute_weight_gradient(inputs: Tensor, gradient: Tensor) -> Tensor:
    in_channels, out_channels = inputs.shape[1], gradient.shape[1]
    shard_count = min(torch.get_num_threads(), _count_blocks(inputs))
    row_count = math.ceil(in_channels / kernels.REGISTER_ROWS) * kernels.REGISTER_ROWS
    sums = inputs.new_zeros(shard_count, kernels.POINT_COUNT, out_channels // LANES, row_count, LANES)
    launch_kernel(
        kernels.accumulate_filter_gradient,
        shard_count,
        _permute_to_nhwc(inputs),
        _permute_to_nhwc(gradient),
        sums,
    )
    taps = sums.new_empty(3, 3, in_channels, out_channels)
    launch_kernel(transform_filter_gradient, out_channels // LANES, sums, taps)
    return taps.permute(3, 2, 0, 1)


class WinogradConvolution(torch.autograd.Function):
    """``conv2d(inputs, weight, bias, padding=1)`` in float32, for channels in multiples of ``LANES``."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Compute the N×C_out×H×W output, in channels-last memory format.

        Args:
            ctx: The autograd context.
            inputs: N×C_in×H×W.
            weight: C_out×C_in×3×3.
            bias: C_out values, or None.
        """
        ctx.save_for_backward(inputs, weight)
        return _convolve(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients of the input, the weight and the bias, where they are required.

        Args:
            ctx: The autograd context.
            gradient: The gradient of the output.
        """
        inputs, weight = ctx.saved_tensors
        needs_input_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        return (
            _convolve(gradient, weight.transpose(0, 1).flip(2, 3), None) if needs_input_grad else None,
            _compute_weight_gradient(inputs, gradient) if needs_weight_grad else None,
            gradient.sum(dim=(0, 2, 3)) if needs_bias_grad else None,
        )
