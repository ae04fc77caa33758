"""The supervised losses of the experts: their terms of Eq. 42."""

from collections.abc import Iterator
from typing import cast

from torch import nn

from mekd.config import ExpertLossSettings
from mekd.experts.ensemble import EnsembleOutput, ExpertEnsemble
from mekd.experts.prototypes import PrototypeMemory
from mekd.losses import compute_balanced_cross_entropy, compute_density_loss
from mekd.priors import Priors
from uavseg.training.terms import StepScalar, Terms, may_be_nonzero


class ExpertSupervision(nn.Module):
    """Eq. 13 for each semantic expert, with a separate prototype memory, and Eq. 24 for each spatial expert.

    Args:
        ensemble: The experts. They do not become submodules.
        num_classes: Number of classes K.
        expert_channels: Channels of each expert's features.
        settings: The ``loss.experts`` settings.
    """

    def __init__(
        self, ensemble: ExpertEnsemble, num_classes: int, expert_channels: int, settings: ExpertLossSettings
    ) -> None:
        super().__init__()
        self.settings = settings
        self.roles = ensemble.roles
        self.has_density_head = ensemble.density is not None
        self.memories = nn.ModuleDict()
        for name, role in self.roles.items():
            if role == "semantic" and settings.prototype:
                self.memories[name] = PrototypeMemory(
                    num_classes,
                    expert_channels,
                    momentum=settings.prototype_momentum,
                    min_pixels=settings.prototype_min_pixels,
                    temperature=settings.prototype_temperature,
                )

    def named_memories(self) -> Iterator[tuple[str, PrototypeMemory]]:
        """Iterate over the expert names and their prototype memories."""
        return ((name, cast(PrototypeMemory, memory)) for name, memory in self.memories.items())

    def forward(
        self, ensemble_output: EnsembleOutput, priors: Priors, *, prototype_indicator: StepScalar
    ) -> Terms:
        """Compute the experts' terms of Eq. 42.

        Args:
            ensemble_output: The experts' features and logits, and the density.
            priors: Priors and labels of the batch.
            prototype_indicator: The indicator of Eq. 13. At 1, the call also updates the prototype memories.
        """
        settings = self.settings
        targets = priors.targets
        terms = Terms()
        for name, output in ensemble_output.experts.items():
            weight = settings.semantic if self.roles[name] == "semantic" else settings.spatial
            terms.add(name, compute_balanced_cross_entropy(output.logits, targets), weight)
        if may_be_nonzero(prototype_indicator):
            for name, memory in self.named_memories():
                features = ensemble_output.experts[name].features
                loss = memory.compute_loss(features, targets)
                terms.add(
                    f"{name}_prototype", loss, prototype_indicator * settings.semantic * settings.prototype
                )
                memory.update_prototypes(features, targets, prototype_indicator)
        if self.has_density_head:
            loss = compute_density_loss(ensemble_output.density_logits, priors.density, targets)
            terms.add("density", loss, settings.spatial * settings.density)
        return terms
