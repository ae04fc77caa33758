"""The causal depthwise convolution and its SiLU as one CPU kernel, with a task for each sample.

In the kernels, x and out are (batch, length, channels), weight is (taps, channels) and bias is (channels).
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from uavseg.ops.host import allocate_like, compile_kernel, launch_kernel, pad_to_lanes
from uavseg.ops.simd import LANES, accumulate, compile_inline, load, sigmoid, silu_derivative, store


@compile_inline
def _convolve_row(x: ndarray, weight: ndarray, bias: ndarray, sample: int, t: int, row: ndarray) -> None:
    for channel in range(0, len(row), LANES):
        store(row, channel, load(bias, channel))
    for lag in range(min(len(weight), t + 1)):
        tap = len(weight) - 1 - lag
        for channel in range(0, len(row), LANES):
            accumulate(row, channel, load(weight, (tap, channel)) * load(x, (sample, t - lag, channel)))


@compile_kernel(3, 2, 1, 3)
def _convolve_forward(samples: ndarray, x: ndarray, weight: ndarray, bias: ndarray, out: ndarray) -> None:
    row = np.empty(len(bias), np.float32)
    for sample in samples:
        for t in range(x.shape[1]):
            _convolve_row(x, weight, bias, sample, t, row)
            for channel in range(0, len(row), LANES):
                store(out, (sample, t, channel), load(row, channel) * sigmoid(load(row, channel)))


@compile_kernel(3, 2, 1, 3, 3, 3, 2)
def _convolve_backward(
    samples: ndarray,
    x: ndarray,
    weight: ndarray,
    bias: ndarray,
    grad_out: ndarray,
    grad_x: ndarray,
    grad_weight: ndarray,
    grad_bias: ndarray,
) -> None:
    """Add to gradients that start at zero. Those of the parameters have a leading dimension of samples."""
    row = np.empty(len(bias), np.float32)
    for sample in samples:
        for t in range(x.shape[1]):
            _convolve_row(x, weight, bias, sample, t, row)
            for channel in range(0, len(row), LANES):
                store(
                    row, channel, load(grad_out, (sample, t, channel)) * silu_derivative(load(row, channel))
                )
                accumulate(grad_bias, (sample, channel), load(row, channel))
            for lag in range(min(len(weight), t + 1)):
                tap = len(weight) - 1 - lag
                for channel in range(0, len(row), LANES):
                    grad = load(row, channel)
                    source = (sample, t - lag, channel)
                    accumulate(grad_x, source, grad * load(weight, (tap, channel)))
                    accumulate(grad_weight, (sample, tap, channel), grad * load(x, source))


def run_forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute SiLU of the convolution in float32, and return it with the shape and dtype of `x`.

    Args:
        x: (groups, batch, length, channels).
        weight: (groups, taps, channels).
        bias: (groups, channels).
    """
    inputs = [pad_to_lanes(tensor.float()) for tensor in (x, weight, bias)]
    out = allocate_like(inputs[0])
    for tensors in zip(*inputs, out, strict=True):
        launch_kernel(_convolve_forward, x.shape[1], *tensors)
    return out[..., : x.shape[-1]].to(x.dtype).contiguous()


def run_backward(x: Tensor, weight: Tensor, bias: Tensor, grad_out: Tensor) -> list[Tensor]:
    """Compute the contiguous gradients of `x`, `weight` and `bias`.

    Args:
        x: As for `run_forward`.
        weight: As for `run_forward`.
        bias: As for `run_forward`.
        grad_out: The gradient of the output.
    """
    groups, batch, _, channels = x.shape
    inputs = [pad_to_lanes(tensor.float()) for tensor in (x, weight, bias, grad_out)]
    grad_x = allocate_like(inputs[0]).zero_()
    grad_weight, grad_bias = (tensor.new_zeros(groups, batch, *tensor.shape[1:]) for tensor in inputs[1:3])
    for tensors in zip(*inputs, grad_x, grad_weight, grad_bias, strict=True):
        launch_kernel(_convolve_backward, batch, *tensors)
    pairs = ((grad_x, x), (grad_weight.sum(1), weight), (grad_bias.sum(1), bias))
    return [grad[..., :channels].to(tensor.dtype).contiguous() for grad, tensor in pairs]
