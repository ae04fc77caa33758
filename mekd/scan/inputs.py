"""The tensor layout that the scan's operators and all its backends share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

CPU_CHUNK_LENGTH = 64
CUDA_CHUNK_LENGTH = 32


class ScanInputs(NamedTuple):
    """The inputs of several independent scans, each of which is a group with its own parameters.

    Attributes:
        u: The input, (groups, batch, length, channels).
        delta: The step size before bias and softplus, shaped like `u`.
        A: The decay rates, (groups, channels, state).
        B: The input projection, (groups, batch, length, state).
        C: The output projection, shaped like `B`.
        D: The weight of the skip connection, (groups, channels).
        z: The gate, shaped like `u`, or None for no gate.
        bias: The bias of `delta`, (groups, channels).
    """

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor
    C: Tensor
    D: Tensor
    z: Tensor | None
    bias: Tensor


class ScanOutputs(NamedTuple):
    """The results of a forward pass. All are contiguous.

    Attributes:
        out: With the shape and dtype of `u`.
        last_state: (groups, batch, channels, state), in float32.
        checkpoints: (groups, batch, chunks, channels × state) in float32: the state at the start of each
            chunk of time steps, in an order that the backend chooses. It has no chunks if none are saved.
    """

    out: Tensor
    last_state: Tensor
    checkpoints: Tensor


def get_chunk_length(u: Tensor) -> int:
    """Return the number of time steps for each checkpoint, which depends only on the device of `u`."""
    return CUDA_CHUNK_LENGTH if u.is_cuda else CPU_CHUNK_LENGTH


def count_checkpoints(u: Tensor) -> int:
    """Return the number of chunks in the sequences of `u`."""
    chunk_length = get_chunk_length(u)
    return (u.shape[2] + chunk_length - 1) // chunk_length


def allocate_outputs(u: Tensor, A: Tensor, save_checkpoints: bool) -> ScanOutputs:
    """Allocate uninitialized results.

    Args:
        u: As in `ScanInputs`.
        A: As in `ScanInputs`.
        save_checkpoints: Whether a backward pass may follow.
    """
    groups, batch, _, channels = u.shape
    state_size = A.shape[2]
    chunk_count = count_checkpoints(u) if save_checkpoints else 0
    return ScanOutputs(
        u.new_empty(u.shape),
        u.new_empty(groups, batch, channels, state_size, dtype=torch.float32),
        u.new_empty(groups, batch, chunk_count, channels * state_size, dtype=torch.float32),
    )


def make_contiguous(inputs: ScanInputs) -> ScanInputs:
    """Copy each tensor that is not contiguous."""
    return ScanInputs._make(None if tensor is None else tensor.contiguous() for tensor in inputs)


def allocate_gradients(inputs: ScanInputs) -> ScanInputs:
    """Allocate the contiguous gradients that a Triton kernel writes.

    Those of `B` and `C` are float32 zeros, to add to. Those of `A`, `D` and `bias` are float32, and have a
    dimension of samples after that of groups.
    """
    groups, batch = inputs.u.shape[:2]
    grads: dict[str, Any] = {"z": None}
    for name, tensor in inputs._asdict().items():
        if name in ("B", "C"):
            grads[name] = tensor.new_zeros(tensor.shape, dtype=torch.float32)
        elif name in ("A", "D", "bias"):
            grads[name] = tensor.new_empty(groups, batch, *tensor.shape[1:], dtype=torch.float32)
        elif tensor is not None:
            grads[name] = tensor.new_empty(tensor.shape)
    return ScanInputs(**grads)


def sum_over_samples(grads: ScanInputs) -> ScanInputs:
    """Remove the dimension of samples that `allocate_gradients` adds."""
    return grads._replace(A=grads.A.sum(1), D=grads.D.sum(1), bias=grads.bias.sum(1))
