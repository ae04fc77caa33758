"""The scan backend that launches `sequential_kernels` once for all groups."""

from typing import Any

import torch
import triton
from torch import Tensor

from mekd.scan.inputs import (
    ScanInputs,
    ScanOutputs,
    allocate_gradients,
    allocate_outputs,
    get_chunk_length,
    make_contiguous,
    sum_over_samples,
)
from mekd.scan.sequential_kernels import scan_backward, scan_forward

SEGMENT_LENGTH = 4
MAX_BLOCK_CHANNELS = 16
STATES_PER_WARP = 256
"""With `SEGMENT_LENGTH`, the most for which the backward pass stays in registers."""


def run_forward(inputs: ScanInputs, use_softplus: bool, save_checkpoints: bool) -> ScanOutputs:
    """Implement `ScanBackend.run_forward`."""
    outputs = allocate_outputs(inputs.u, inputs.A, save_checkpoints)
    checkpoints = outputs.checkpoints if save_checkpoints else None
    _launch_kernel(scan_forward, inputs, use_softplus, outputs.out, outputs.last_state, checkpoints)
    return outputs


def run_backward(inputs: ScanInputs, use_softplus: bool, checkpoints: Tensor, grad_out: Tensor) -> ScanInputs:
    """Implement `ScanBackend.run_backward`."""
    groups, batch, _, state_count = checkpoints.shape
    workspace = checkpoints.new_empty(
        groups, batch, get_chunk_length(inputs.u) // SEGMENT_LENGTH, state_count
    )
    grads = allocate_gradients(inputs)
    _launch_kernel(scan_backward, inputs, use_softplus, checkpoints, grad_out.contiguous(), *grads, workspace)
    return sum_over_samples(grads)


def choose_kernel_options(channels: int, state_size: int, chunk_length: int) -> dict[str, int]:
    """Choose the kernels' compile-time sizes, in uppercase, and the compiler's options.

    Args:
        channels: The number of channels in one group.
        state_size: The size of each channel's state.
        chunk_length: The number of time steps between checkpoints.
    """
    padded_state_size = triton.next_power_of_2(state_size)
    return {
        "CHANNELS": channels,
        "STATE_SIZE": state_size,
        "CHUNK": chunk_length,
        "STEPS": SEGMENT_LENGTH,
        "BLOCK": max(1, min(MAX_BLOCK_CHANNELS, STATES_PER_WARP // padded_state_size)),
        "STATE": padded_state_size,
        "num_warps": max(1, min(8, padded_state_size // STATES_PER_WARP)),
        "enable_fp_fusion": True,  # The default depends on Triton's version and the environment.
    }


def _launch_kernel(kernel: Any, inputs: ScanInputs, use_softplus: bool, *buffers: Tensor | None) -> None:
    groups, batch, length, channels = inputs.u.shape
    options = choose_kernel_options(channels, inputs.A.shape[2], get_chunk_length(inputs.u))
    grid = (groups * batch * triton.cdiv(channels, options["BLOCK"]),)
    # Every program reads all of B and C, so they are converted once, here.
    inputs = make_contiguous(inputs._replace(B=inputs.B.float(), C=inputs.C.float()))
    with torch.cuda.device_of(inputs.u):
        kernel[grid](*inputs, *buffers, batch, length, SOFTPLUS=use_softplus, **options)
