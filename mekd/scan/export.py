"""The scan's operators in standard PyTorch, which an ONNX export traces in place of the kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.scan import operators  # noqa: F401  It defines the operator.
from mekd.scan.convolution import sum_shifted_products
from uavseg.export.rewrites import register_rewrite


@register_rewrite(torch.ops.mekd.selective_scan.default)
def _scan_sequentially(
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
) -> tuple[Tensor, Tensor, None]:
    """Compute one time step in each iteration of an ONNX ``Scan``. The shapes are those of `ScanInputs`."""
    from torch._higher_order_ops.scan import scan_op

    def advance_state(
        state: Tensor, step: Tensor, value: Tensor, b: Tensor, c: Tensor, rates: Tensor
    ) -> list[Tensor]:
        state = state * (step * rates).exp() + value * b
        return [state, state @ c]

    delta = delta + bias[:, None, None]
    if use_softplus:
        delta = F.softplus(delta)
    groups, batch, _, channels = u.shape
    initial_state = u.new_zeros(groups, batch, channels, A.shape[2])
    sequences = [delta[..., None], (delta * u)[..., None], B[..., None, :], C[..., None]]
    # Without detach(), the exporter would also trace the backward pass of the scan.
    time_major_sequences = [sequence.detach().movedim(2, 0).contiguous() for sequence in sequences]
    last_state, outputs = scan_op(
        advance_state, [initial_state], time_major_sequences, (A.detach()[:, None],)
    )
    out = outputs[..., 0].movedim(0, 2) + D[:, None, None] * u
    return (out if z is None else out * F.silu(z)).contiguous(), last_state, None


register_rewrite(torch.ops.mekd.causal_convolution.default)(sum_shifted_products)
