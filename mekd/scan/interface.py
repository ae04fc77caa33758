"""The public selective scan, with mamba-ssm's signature and argument validation."""

from typing import Any

from torch import Tensor

from mekd.scan.inputs import ScanInputs
from mekd.scan.operators import scan_groups


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """Mamba's selective scan, with the signature of mamba-ssm's `selective_scan_fn`.

    For each channel, with h₀ = 0 and Δ = softplus(delta + delta_bias), in float32:

        hₜ = exp(Δₜ A) hₜ₋₁ + Δₜ Bₜ uₜ
        yₜ = (Cₜ · hₜ + D uₜ) SiLU(zₜ)

    Args:
        u: The input, (batch, channels, length). A transposed view of channels-last memory is fastest.
        delta: The step size before bias and softplus, (batch, channels, length).
        A: The decay rates, (channels, state). They are real, and negative for a stable scan.
        B: (batch, state, length), or (batch, groups, state, length) where group g applies to the g-th
            block of `channels / groups` channels.
        C: Shaped like `B`.
        D: The weight of the skip connection, (channels).
        z: The gate, (batch, channels, length).
        delta_bias: (channels).
        delta_softplus: Whether to apply the softplus.
        return_last_state: Whether to return the last state too.

    Returns:
        y, with the shape and type of `u`; or y and the last state, (batch, channels, state), which is float32
        and carries no gradient.

    Raises:
        ValueError: The shapes or devices disagree, or `A` is complex.
    """
    B, C = (tensor.unsqueeze(1) if tensor.ndim == 3 else tensor for tensor in (B, C))
    _check_arguments(u, A, B, C=C, delta=delta, D=D, z=z, delta_bias=delta_bias)
    D, delta_bias = (A.new_zeros(len(A)) if tensor is None else tensor for tensor in (D, delta_bias))
    group_shape = (B.shape[1], len(A) // B.shape[1])

    def split_groups(sequence: Tensor) -> Tensor:
        return sequence.unflatten(1, group_shape).permute(1, 0, 3, 2)

    inputs = ScanInputs(
        split_groups(u),
        split_groups(delta),
        A.unflatten(0, group_shape),
        B.permute(1, 0, 3, 2),
        C.permute(1, 0, 3, 2),
        D.unflatten(0, group_shape),
        None if z is None else split_groups(z),
        delta_bias.unflatten(0, group_shape),
    )
    out, last_state = scan_groups(inputs, delta_softplus)
    out = out.permute(1, 2, 0, 3).flatten(2).mT
    return (out, last_state.transpose(0, 1).flatten(1, 2)) if return_last_state else out


def _check_arguments(u: Tensor, A: Tensor, B: Tensor, **other_tensors: Tensor | None) -> None:
    """Reject arguments that the kernels would read out of bounds, because they have no bounds checks."""
    if (u.ndim, A.ndim, B.ndim) != (3, 2, 4):
        raise ValueError(
            "Expected u as (batch, channels, length), A as (channels, state) and B as (batch, [groups,] "
            f"state, length), but got {tuple(u.shape)}, {tuple(A.shape)} and {tuple(B.shape)}."
        )
    if A.is_complex():
        raise ValueError("A must be real: the complex scan is not implemented.")
    batch, channels, length = u.shape
    state_size = A.shape[1]
    groups = B.shape[1]
    if groups == 0 or channels % groups:
        raise ValueError(f"B has {groups} groups, which do not divide the {channels} channels of u.")
    expected_shapes = {
        "A": (channels, state_size),
        **dict.fromkeys(("B", "C"), (batch, groups, state_size, length)),
        **dict.fromkeys(("delta", "z"), (batch, channels, length)),
        **dict.fromkeys(("D", "delta_bias"), (channels,)),
    }
    for name, tensor in {"A": A, "B": B, **other_tensors}.items():
        if tensor is None:
            continue
        if tensor.shape != expected_shapes[name]:
            raise ValueError(
                f"{name} must have the shape {expected_shapes[name]}, but has {tuple(tensor.shape)}."
            )
        if tensor.device != u.device:
            raise ValueError(f"{name} is on {tensor.device}, but u is on {u.device}.")
