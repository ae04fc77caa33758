"""The scan as PyTorch operators, which `torch.compile` traces as single nodes.

The backend is selected inside the operators, so tracing needs no device and compiles no kernel.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from mekd.scan import backends
from mekd.scan.inputs import ScanInputs, allocate_outputs

MACS_PER_STATE = 4
"""Δ·A, the decay of the state, the input through B, and the output through C."""


def scan_groups(inputs: ScanInputs, use_softplus: bool = True) -> tuple[Tensor, Tensor]:
    """Run the scans of all groups as one batch. The shapes of `inputs` are not checked.

    Args:
        inputs: The tensors, on one device.
        use_softplus: Whether to apply the softplus to the step size.

    Returns:
        The output and the last state, as in `ScanOutputs`. The last state carries no gradient.
    """
    needs_grad = any(tensor is not None and tensor.requires_grad for tensor in inputs)
    out, last_state, _ = _scan_forward(*inputs, use_softplus, needs_grad and torch.is_grad_enabled())
    return out, last_state


@torch.library.custom_op("mekd::selective_scan", mutates_args=())
def _scan_forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None,
    bias: Tensor,
    use_softplus: bool,
    save_checkpoints: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = ScanInputs(u, delta, A, B, C, D, z, bias)
    backend = backends.select_backend(inputs, use_softplus)
    out, last_state, checkpoints = backend.run_forward(inputs, use_softplus, save_checkpoints)
    return out, last_state, checkpoints


@torch.library.custom_op("mekd::selective_scan_backward", mutates_args=())
def _scan_backward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None,
    bias: Tensor,
    use_softplus: bool,
    checkpoints: Tensor,
    grad_out: Tensor,
) -> list[Tensor]:
    """Return the contiguous gradient of each input that is not None."""
    inputs = ScanInputs(u, delta, A, B, C, D, z, bias)
    backend = backends.select_backend(inputs, use_softplus)
    grads = backend.run_backward(inputs, use_softplus, checkpoints, grad_out)
    pairs = zip(grads, inputs, strict=True)
    return [grad.to(tensor).contiguous() for grad, tensor in pairs if grad is not None and tensor is not None]


@_scan_forward.register_fake
def _fake_forward(u: Tensor, delta: Tensor, A: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(allocate_outputs(u, A, save_checkpoints=arguments[-1]))


@_scan_backward.register_fake
def _fake_backward(*arguments: Any) -> list[Tensor]:
    inputs = arguments[: len(ScanInputs._fields)]
    return [tensor.new_empty(tensor.shape) for tensor in inputs if tensor is not None]


def _save_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    *tensors, ctx.use_softplus, _ = inputs
    _, last_state, checkpoints = output
    ctx.save_for_backward(*tensors, checkpoints)
    ctx.mark_non_differentiable(last_state, checkpoints)
    ctx.set_materialize_grads(False)  # Otherwise each backward pass allocates zeros for the checkpoints.


def _compute_gradients(ctx: Any, grad_out: Tensor, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    *tensors, checkpoints = ctx.saved_tensors
    grads = iter(_scan_backward(*tensors, ctx.use_softplus, checkpoints, grad_out))
    return *(None if tensor is None else next(grads) for tensor in tensors), None, None


_scan_forward.register_autograd(_compute_gradients, setup_context=_save_context)


@register_flop_formula(torch.ops.mekd.selective_scan)
def _count_forward_flops(u: Sequence[int], delta: Sequence[int], A: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * MACS_PER_STATE * prod(u) * A[-1]


@register_flop_formula(torch.ops.mekd.selective_scan_backward)
def _count_backward_flops(
    u: Sequence[int], delta: Sequence[int], A: Sequence[int], *_: Any, **__: Any
) -> int:
    """Count two products for each product of the forward pass. Recomputation is not counted."""
    return 4 * MACS_PER_STATE * prod(u) * A[-1]
