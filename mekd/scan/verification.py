"""The comparison of a scan backend, on its device, with a float64 loop on the CPU."""

from typing import TYPE_CHECKING, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.scan.inputs import CUDA_CHUNK_LENGTH, ScanInputs

if TYPE_CHECKING:
    from mekd.scan.backends import ScanBackend

LENGTH = 2 * CUDA_CHUNK_LENGTH + 3
"""Two whole chunks and a partial one."""
MIN_TOLERANCE = 1e-4
"""Relative to the largest magnitude in a result."""


class ScanSignature(NamedTuple):
    """The properties of a scan for which a GPU kernel is compiled, and so must be checked.

    Attributes:
        device: The device of the inputs.
        dtypes: For each field of `ScanInputs`, its dtype, or None if it is None.
        channels: The number of channels in one group.
        state_size: The size of each channel's state.
        use_softplus: Whether the step size passes through the softplus.
    """

    device: torch.device
    dtypes: tuple[torch.dtype | None, ...]
    channels: int
    state_size: int
    use_softplus: bool

    @classmethod
    def from_inputs(cls, inputs: ScanInputs, use_softplus: bool) -> Self:
        """Describe a call.

        Args:
            inputs: Its tensors.
            use_softplus: Whether it applies the softplus.
        """
        dtypes = tuple(None if tensor is None else tensor.dtype for tensor in inputs)
        _, channels, state_size = inputs.A.shape
        return cls(inputs.u.device, dtypes, channels, state_size, use_softplus)


def verify_backend(backend: ScanBackend, signature: ScanSignature) -> None:
    """Run both passes on random inputs. The global random state does not change.

    Args:
        backend: The backend to check.
        signature: The kind of scan to run.

    Raises:
        ArithmeticError: An output or a gradient differs from the reference by more than rounding.
    """
    generator = torch.Generator().manual_seed(0)
    inputs = _sample_inputs(signature, generator)
    grad_out = torch.randn(inputs.u.shape, generator=generator).to(inputs.u)
    expected = _compute_reference(inputs, signature.use_softplus, grad_out)
    outputs = backend.run_forward(inputs, signature.use_softplus, True)
    grads = backend.run_backward(inputs, signature.use_softplus, outputs.checkpoints, grad_out)
    actual = outputs._asdict() | {f"grad_{name}": grad for name, grad in grads._asdict().items()}
    actual["inference_out"] = backend.run_forward(inputs, signature.use_softplus, False).out
    expected["inference_out"] = expected["out"]
    tolerance = max(MIN_TOLERANCE, *(2 * torch.finfo(dtype).eps for dtype in signature.dtypes if dtype))
    for name, reference in expected.items():
        error = float((actual[name].cpu() - reference).abs().max() / reference.abs().max())
        if not error <= tolerance:
            raise ArithmeticError(f"{name} has a relative error of {error:.2g}, above {tolerance:.2g}.")


def _sample_inputs(signature: ScanSignature, generator: torch.Generator) -> ScanInputs:
    """Sample two groups of two samples, with decays slow enough that the state crosses chunks."""
    sequence_shape = (2, 2, LENGTH, signature.channels)
    projection_shape = (2, 2, LENGTH, signature.state_size)
    parameter_shape = (2, signature.channels)

    def sample_uniform(shape: tuple[int, ...], low: float = -1, high: float = 1) -> Tensor:
        return torch.empty(shape).uniform_(low, high, generator=generator)

    tensors = (
        sample_uniform(sequence_shape),
        sample_uniform(sequence_shape, -4 if signature.use_softplus else 0),
        -sample_uniform((*parameter_shape, signature.state_size), -4).exp(),
        sample_uniform(projection_shape),
        sample_uniform(projection_shape),
        sample_uniform(parameter_shape),
        sample_uniform(sequence_shape, -3, 3),
        sample_uniform(parameter_shape, 0),
    )
    pairs = zip(tensors, signature.dtypes, strict=True)
    return ScanInputs._make(tensor.to(signature.device, dtype) if dtype else None for tensor, dtype in pairs)


def _compute_reference(inputs: ScanInputs, use_softplus: bool, grad_out: Tensor) -> dict[str, Tensor]:
    """Return `out`, `last_state` and `grad_NAME` for each input that is not None."""
    leaves = {
        name: tensor.to("cpu", torch.float64, copy=True).requires_grad_()
        for name, tensor in inputs._asdict().items()
        if tensor is not None
    }
    u = leaves["u"]
    steps = leaves["delta"] + leaves["bias"][:, None, None]
    if use_softplus:
        steps = F.softplus(steps)
    state = u.new_zeros(())
    rows = []
    sequences = (steps[..., None], u[..., None], leaves["B"][..., None, :], leaves["C"][..., None, :])
    for step, u_t, b_t, c_t in zip(*(sequence.unbind(2) for sequence in sequences), strict=True):
        state = (step * leaves["A"][:, None]).exp() * state + step * u_t * b_t
        rows.append((state * c_t).sum(-1))
    out = torch.stack(rows, 2) + leaves["D"][:, None, None] * u
    if "z" in leaves:
        out = out * F.silu(leaves["z"])
    grads = torch.autograd.grad(out, list(leaves.values()), grad_out.to(out))
    results = {f"grad_{name}": grad for name, grad in zip(leaves, grads, strict=True)}
    return {"out": out.detach(), "last_state": state.detach(), **results}
