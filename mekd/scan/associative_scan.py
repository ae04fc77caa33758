"""The scan backend that launches `associative_kernels` once for each group."""

from typing import Any

import torch
import triton
from torch import Tensor

from mekd.scan.associative_kernels import scan_backward, scan_forward
from mekd.scan.inputs import (
    ScanInputs,
    ScanOutputs,
    allocate_gradients,
    allocate_outputs,
    get_chunk_length,
    make_contiguous,
    sum_over_samples,
)

MAX_TILE_ELEMENTS = 4096
"""Elements of a (chunk, channels, state) tile: few enough for the backward pass to stay in registers."""
COMPILE_OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}
"""Fused multiply-add is explicit, since its default depends on Triton's version and the environment."""


def run_forward(inputs: ScanInputs, use_softplus: bool, save_checkpoints: bool) -> ScanOutputs:
    """Implement `ScanBackend.run_forward`."""
    outputs = allocate_outputs(inputs.u, inputs.A, save_checkpoints)
    checkpoints = outputs.checkpoints if save_checkpoints else None
    _launch_kernel(scan_forward, inputs, use_softplus, outputs.out, outputs.last_state, checkpoints)
    return outputs


def run_backward(inputs: ScanInputs, use_softplus: bool, checkpoints: Tensor, grad_out: Tensor) -> ScanInputs:
    """Implement `ScanBackend.run_backward`."""
    grads = allocate_gradients(inputs)
    _launch_kernel(scan_backward, inputs, use_softplus, checkpoints, grad_out.contiguous(), *grads)
    return sum_over_samples(grads)


def choose_tile_shape(channels: int, state_size: int, chunk_length: int) -> dict[str, int]:
    """Choose the kernels' compile-time sizes.

    Args:
        channels: The number of channels in one group.
        state_size: The size of each channel's state.
        chunk_length: The number of time steps between checkpoints.
    """
    padded_state_size = triton.next_power_of_2(state_size)
    max_block = max(1, MAX_TILE_ELEMENTS // (chunk_length * padded_state_size))
    block = min(triton.next_power_of_2(channels), max_block)
    return {"CHUNK": chunk_length, "BLOCK": block, "STATE": padded_state_size}


def _launch_kernel(kernel: Any, inputs: ScanInputs, use_softplus: bool, *buffers: Tensor | None) -> None:
    groups, batch, length, channels = inputs.u.shape
    state_size = inputs.A.shape[2]
    tile = choose_tile_shape(channels, state_size, get_chunk_length(inputs.u))
    grid = (batch * triton.cdiv(channels, tile["BLOCK"]),)
    tensors = (*make_contiguous(inputs), *buffers)
    with torch.cuda.device_of(inputs.u):
        for group in range(groups):
            views = (None if tensor is None else tensor[group] for tensor in tensors)
            kernel[grid](
                *views, length, channels, 1, state_size, SOFTPLUS=use_softplus, **tile, **COMPILE_OPTIONS
            )
