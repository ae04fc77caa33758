"""The short convolution that precedes the scan in a Mamba mixer."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula


def convolve_causally(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a causal depthwise convolution with zero padding, followed by SiLU.

    Args:
        x: (groups, batch, length, channels). The result has the same shape.
        weight: (groups, taps, channels). The last tap is the current step's.
        bias: (groups, channels).
    """
    if x.is_cpu:
        return _convolve_on_cpu(x, weight, bias)
    if torch.compiler.is_compiling():
        return sum_shifted_products(x, weight, bias)
    return torch.stack([apply_conv1d(*tensors) for tensors in zip(x, weight, bias, strict=True)])


def sum_shifted_products(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve with element-wise operators, which the compiler fuses into one kernel with no transposes."""
    length = x.shape[2]
    padded = F.pad(x, (0, 0, weight.shape[1] - 1, 0))
    total = bias[:, None, None]
    for tap in range(weight.shape[1]):
        total = total + padded[:, :, tap : tap + length] * weight[:, tap, None, None]
    return F.silu(total).to(x.dtype)


def apply_conv1d(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve one group. Without the compiler, this reads `x` fewer times than the shifted products."""
    padded = F.pad(x.mT, (len(weight) - 1, 0))
    return F.silu(F.conv1d(padded, weight.mT[:, None], bias, groups=len(bias))).mT


@torch.library.custom_op("mekd::causal_convolution", mutates_args=(), device_types="cpu")
def _convolve_on_cpu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    from mekd.scan.numba_convolution import run_forward

    return run_forward(x, weight, bias)


@torch.library.custom_op("mekd::causal_convolution_backward", mutates_args=(), device_types="cpu")
def _convolve_backward(x: Tensor, weight: Tensor, bias: Tensor, grad_out: Tensor) -> list[Tensor]:
    from mekd.scan.numba_convolution import run_backward

    return run_backward(x, weight, bias, grad_out)


_convolve_on_cpu.register_fake(lambda x, weight, bias: x.new_empty(x.shape))
_convolve_backward.register_fake(lambda *tensors: [tensor.new_empty(tensor.shape) for tensor in tensors[:3]])
_convolve_on_cpu.register_autograd(
    lambda ctx, grad_out: tuple(_convolve_backward(*ctx.saved_tensors, grad_out)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@register_flop_formula(torch.ops.mekd.causal_convolution)
def _count_forward_flops(x: Sequence[int], weight: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * prod(x) * weight[1]


@register_flop_formula(torch.ops.mekd.causal_convolution_backward)
def _count_backward_flops(x: Sequence[int], weight: Sequence[int], *_: Any, **__: Any) -> int:
    return 4 * prod(x) * weight[1]
