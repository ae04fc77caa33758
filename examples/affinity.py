"""A loss term that teaches the student which regions the experts consider similar."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavseg.training.extra_terms import LossInputs


class AffinityLoss(nn.Module):
    """The squared error between the student's affinities at stride 16 and the teacher's mean affinities."""

    def __init__(self, grid_size: int = 8) -> None:
        super().__init__()
        self.grid_size = grid_size

    def compute_affinities(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the cosine similarities (N, G², G²) of the cells of a G×G grid."""
        cells = F.normalize(F.adaptive_avg_pool2d(features, self.grid_size).flatten(2), dim=1)
        return cells.mT @ cells

    def forward(self, inputs: LossInputs) -> Tensor:
        """Return the scalar loss. Affinities have no channel axis, so the widths need not match."""
        assert inputs.teacher is not None, "AffinityLoss needs a recipe with a teacher."
        targets = [self.compute_affinities(features) for features in inputs.teacher.features]
        return F.mse_loss(self.compute_affinities(inputs.features[2]), torch.stack(targets).mean(dim=0))
