"""All experts of a run, with the density head that they share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from mekd.experts.base import Expert, ExpertOutput
from mekd.layers import build_conv_bn_relu, resize_tensor
from mekd.students.base import Student


class EnsembleOutput(NamedTuple):
    """The output of an :class:`ExpertEnsemble`.

    Attributes:
        experts: The output of each expert, by name.
        density_logits: (N, 1, H/8, W/8).
    """

    experts: dict[str, ExpertOutput]
    density_logits: Tensor


def build_density_head(in_channels: int, hidden_channels: int = 64) -> nn.Sequential:
    """Build the density head of Eq. 17, without its sigmoid.

    Args:
        in_channels: Channels of the encoder's features at stride 8.
        hidden_channels: Channels of the hidden layer.
    """
    return nn.Sequential(
        build_conv_bn_relu(in_channels, hidden_channels, 3), nn.Conv2d(hidden_channels, 1, 1)
    )


class ExpertEnsemble(nn.Module):
    """Runs every expert on one feature pyramid.

    Args:
        experts: The experts, by name.
        density: The head of Eq. 17, or None for a constant density of ½.
    """

    def __init__(self, experts: Mapping[str, Expert], density: nn.Module | None) -> None:
        super().__init__()
        self.experts = nn.ModuleDict(experts)
        self.roles = {name: expert.role for name, expert in experts.items()}
        self.density = density

    def list_experts(self) -> list[Expert]:
        """Return the experts, in the order of their outputs."""
        return cast("list[Expert]", list(self.experts.values()))

    def forward(self, pyramid: Sequence[Tensor], images: Tensor | None = None) -> EnsembleOutput:
        """Run the density head and the experts.

        Args:
            pyramid: The encoder's features at strides 4, 8, 16 and 32.
            images: The encoder's input (N, 3, H, W), if an expert reads it.
        """
        features = pyramid[1]
        density_logits = torch.zeros_like(features[:, :1]) if self.density is None else self.density(features)
        density = density_logits.sigmoid()  # Eq. 17
        outputs = {name: expert(pyramid, density, images) for name, expert in self.experts.items()}
        return EnsembleOutput(outputs, density_logits)


class StackedHeads(nn.Module):
    """Concatenates the logits of the student, each expert and the experts' mean, to validate them at once.

    Args:
        student: The student, whose encoder also feeds the experts.
        ensemble: The experts.

    Attributes:
        names: The name of each group of K output channels.
    """

    def __init__(self, student: Student, ensemble: ExpertEnsemble) -> None:
        super().__init__()
        self.student = student
        self.ensemble = ensemble
        self.names = ["student", *ensemble.experts, "experts_average"]

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to logits (N, (E + 2)·K, h, w) at the resolution of the student's."""
        pyramid, _, student_logits = self.student.forward_with_features(images)
        expert_logits = [
            resize_tensor(output.logits, student_logits.shape[-2:])
            for output in self.ensemble(pyramid, images).experts.values()
        ]
        return torch.cat([student_logits, *expert_logits, torch.stack(expert_logits).mean(dim=0)], dim=1)
