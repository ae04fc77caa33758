"""Collective operations for data-parallel training. They are no-ops in a single process."""

import torch.distributed as dist
from torch import Tensor, nn


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def sum_over_ranks(values: Tensor) -> Tensor:
    """Return the element-wise sum of ``values`` over all ranks, without modifying the input."""
    if _is_distributed():
        values = values.contiguous().clone()
        dist.all_reduce(values)
    return values


def broadcast_buffers(module: nn.Module) -> None:
    """Copy the buffers (BatchNorm statistics) of rank 0, which is the rank that saves, to all ranks."""
    if _is_distributed():
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
