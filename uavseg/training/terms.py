"""The loss of a training step, with the values that it logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

# A value that changes from step to step: a number in an eager step, and a 0-d tensor in a compiled one.
type StepScalar = float | Tensor


def may_be_nonzero(scalar: StepScalar) -> bool:
    """Return False for the number 0. A compiled step cannot branch on the value of a tensor."""
    return isinstance(scalar, Tensor) or scalar != 0


@dataclass(frozen=True)
class NetworkOutput:
    """What a network computed for a batch.

    Attributes:
        head_logits: (N, K, h, w) for each head; one for a student, and one for each expert of a teacher.
        features: Feature maps (N, C, h, w). Empty if the network returns only logits.
    """

    head_logits: Sequence[Tensor]
    features: Sequence[Tensor] = ()

    def detach(self) -> NetworkOutput:
        """Return the same tensors without gradients."""
        return NetworkOutput(
            [logits.detach() for logits in self.head_logits], [level.detach() for level in self.features]
        )


@dataclass
class Terms:
    """The terms of one step's loss.

    Attributes:
        weighted: Each term times its weight.
        logged: Detached scalars: terms before weighting as ``loss/<name>``, metrics as ``train/<name>``.
        student: The student's output, for the terms of ``loss.terms``.
        teacher: The teacher's output, if there is a teacher.
    """

    weighted: list[Tensor] = field(default_factory=list)
    logged: dict[str, Tensor] = field(default_factory=dict)
    student: NetworkOutput | None = None
    teacher: NetworkOutput | None = None

    def add(self, name: str, loss: Tensor, weight: StepScalar = 1.0) -> None:
        """Add a term to the loss.

        Args:
            name: The term is logged as ``loss/<name>``.
            loss: A scalar.
            weight: Its factor in the total.
        """
        self.weighted.append(weight * loss)
        self.logged[f"loss/{name}"] = loss.detach()

    def add_metric(self, name: str, value: Tensor) -> None:
        """Log a value that is not part of the loss.

        Args:
            name: The value is logged as ``train/<name>``.
            value: A scalar.
        """
        self.logged[f"train/{name}"] = value.detach()

    def extend(self, other: Terms) -> None:
        """Add all terms and metrics of ``other``."""
        self.weighted += other.weighted
        self.logged |= other.logged

    def compute_total(self) -> Tensor:
        """Return the sum of the weighted terms."""
        return torch.stack(self.weighted).sum()
