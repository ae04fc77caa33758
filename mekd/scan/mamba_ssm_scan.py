"""The scan backend that calls mamba-ssm's CUDA kernel, which is optional."""

# Gradients are named after the scan's symbols A, B, C and D.
# ruff: noqa: N806

import importlib.util
from typing import Any

import torch
from torch import Tensor

from mekd.scan.inputs import ScanInputs, ScanOutputs, allocate_outputs

MAX_STATE_SIZE = 256


def is_available(device: torch.device) -> bool:
    """Return whether mamba-ssm is installed and `device` is a GPU. Its kernel may still be missing."""
    return device.type == "cuda" and importlib.util.find_spec("mamba_ssm") is not None


def run_forward(inputs: ScanInputs, use_softplus: bool, save_checkpoints: bool) -> ScanOutputs:
    """Implement `ScanBackend.run_forward`. The checkpoints stay uninitialized."""
    import selective_scan_cuda

    outputs = allocate_outputs(inputs.u, inputs.A, save_checkpoints)
    ungated, states, *gated = selective_scan_cuda.fwd(*convert_inputs(inputs), use_softplus)
    groups = len(inputs.u)
    outputs.out.copy_(_split_groups(gated[0] if gated else ungated, groups))
    # The kernel interleaves each state with its cumulative decay.
    outputs.last_state.copy_(_split_groups(states[:, :, -1, 1::2], groups).mT)
    return outputs


def run_backward(inputs: ScanInputs, use_softplus: bool, checkpoints: Tensor, grad_out: Tensor) -> ScanInputs:
    """Implement `ScanBackend.run_backward`. The forward pass is repeated, for the output before the gate."""
    import selective_scan_cuda

    tensors = convert_inputs(inputs)
    ungated, states, *_ = selective_scan_cuda.fwd(*tensors, use_softplus)
    grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_bias, *grad_z = selective_scan_cuda.bwd(
        *tensors, _merge_groups(grad_out, ungated.dtype), states, ungated, None, use_softplus, False
    )
    groups = len(inputs.u)
    return ScanInputs(
        _split_groups(grad_u, groups),
        _split_groups(grad_delta, groups),
        grad_A.view(inputs.A.shape),
        grad_B.permute(1, 0, 3, 2),
        grad_C.permute(1, 0, 3, 2),
        grad_D.view(inputs.D.shape),
        _split_groups(grad_z[0], groups) if grad_z else None,
        grad_bias.view(inputs.bias.shape),
    )


def convert_inputs(inputs: ScanInputs) -> tuple[Any, ...]:
    """Convert to the arguments of `selective_scan_fn`: sequences of one dtype, with time last in memory."""
    u, delta, A, B, C, D, z, bias = inputs
    has_one_dtype = all(tensor is None or tensor.dtype == u.dtype for tensor in (delta, B, C, z))
    dtype = u.dtype if u.element_size() == 2 and has_one_dtype else torch.float32
    return (
        _merge_groups(u, dtype),
        _merge_groups(delta, dtype),
        A.flatten(0, 1).float().contiguous(),
        B.permute(1, 0, 3, 2).to(dtype).contiguous(),
        C.permute(1, 0, 3, 2).to(dtype).contiguous(),
        D.flatten().float().contiguous(),
        None if z is None else _merge_groups(z, dtype),
        bias.flatten().float().contiguous(),
    )


def _merge_groups(sequence: Tensor, dtype: torch.dtype) -> Tensor:
    """Copy (groups, batch, length, channels) to (batch, groups × channels, length)."""
    return sequence.permute(1, 0, 3, 2).to(dtype).contiguous().flatten(1, 2)


def _split_groups(sequence: Tensor, groups: int) -> Tensor:
    """View (batch, groups × channels, length) as (groups, batch, length, channels)."""
    return sequence.unflatten(1, (groups, -1)).permute(1, 0, 3, 2)
