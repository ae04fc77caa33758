"""The scan backend that runs `numba_kernels` in float32. Tensors on another device are copied to the CPU."""

# Gradients are named after the scan's symbols A, B, C and D.
# ruff: noqa: N806

import math

import torch
from torch import Tensor

from mekd.scan.inputs import ScanInputs, ScanOutputs, count_checkpoints
from mekd.scan.numba_kernels import BLOCK_CHANNELS, scan_backward, scan_forward
from uavseg.ops.host import allocate_like, launch_kernel, pad_to_lanes


def run_forward(inputs: ScanInputs, use_softplus: bool, save_checkpoints: bool) -> ScanOutputs:
    """Implement `ScanBackend.run_forward`."""
    tensors = _convert_inputs(inputs)
    u, _, A = tensors[:3]
    groups, batch, _, channels = inputs.u.shape
    out = allocate_like(u)
    last_state = u.new_zeros(groups, batch, *A.shape[1:])
    chunk_count = count_checkpoints(inputs.u) if save_checkpoints else 0
    checkpoints = u.new_empty(groups, batch, chunk_count, *A.shape[1:])
    task_count = groups * batch * math.ceil(channels / BLOCK_CHANNELS)
    launch_kernel(scan_forward, task_count, *tensors, out, last_state, checkpoints, use_softplus)
    return ScanOutputs(
        out[..., :channels].to(inputs.u).contiguous(),
        last_state[..., :channels].mT.contiguous().to(inputs.u.device),
        checkpoints[..., :channels].flatten(3).contiguous().to(inputs.u.device),
    )


def run_backward(inputs: ScanInputs, use_softplus: bool, checkpoints: Tensor, grad_out: Tensor) -> ScanInputs:
    """Implement `ScanBackend.run_backward`."""
    tensors = _convert_inputs(inputs)
    u, delta, A, B, C, D, z, bias = tensors
    groups, batch, _, channels = inputs.u.shape
    block_count = math.ceil(channels / BLOCK_CHANNELS)
    grad_u, grad_delta, grad_z = map(allocate_like, (u, delta, z))
    grad_A, grad_D, grad_bias = (u.new_zeros(groups, batch, *tensor.shape[1:]) for tensor in (A, D, bias))
    grad_B, grad_C = (u.new_empty(block_count, *tensor.shape) for tensor in (B, C))
    launch_kernel(
        scan_backward,
        groups * batch * block_count,
        *tensors,
        _convert_channels(checkpoints.unflatten(3, (A.shape[1], channels))),
        _convert_channels(grad_out),
        *(grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_z, grad_bias),
        use_softplus,
    )
    return ScanInputs(
        grad_u[..., :channels],
        grad_delta[..., :channels],
        grad_A.sum(1)[..., :channels].mT,
        grad_B.sum(0),
        grad_C.sum(0),
        grad_D.sum(1)[..., :channels],
        None if inputs.z is None else grad_z[..., :channels],
        grad_bias.sum(1)[..., :channels],
    )


def _convert_channels(tensor: Tensor) -> Tensor:
    """Convert a tensor whose last dimension is channels to the kernels' device, dtype and padding."""
    return pad_to_lanes(tensor.to("cpu").float())


def _convert_inputs(inputs: ScanInputs) -> tuple[Tensor, ...]:
    no_gate = torch.empty(0, 0, 0, 0, dtype=torch.float32, device="cpu")
    return (
        _convert_channels(inputs.u),
        _convert_channels(inputs.delta),
        _convert_channels(inputs.A.mT),
        inputs.B.to("cpu").float(),
        inputs.C.to("cpu").float(),
        _convert_channels(inputs.D),
        no_gate if inputs.z is None else _convert_channels(inputs.z),
        _convert_channels(inputs.bias),
    )
