"""A reconstruction of BRD, boundary and relation distillation (Zhang et al., arXiv 2401.13174).

It is based only on the abstract: boundaries come from the backbone's features at all scales, and the
relations between pixels are transferred. The formulas and the weights here are not the authors'.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.distillers.base import DistillationInputs, Distiller, FeatureDimensions, WeightedLosses
from mekd.distillers.relations import compute_relation_loss, convert_to_unit_tokens, split_by_image
from mekd.layers import permute_to_nchw, resize_tensor
from mekd.targets import compute_weighted_mean

# The neighbors of a position: for each row offset, the column offsets.
NEIGHBOR_OFFSETS = {0: (1, 2), 1: (-1, 0, 1), 2: (-2, 0, 2)}


def _embed_pyramid(pyramid: Sequence[Tensor], valid_fraction: Tensor) -> Tensor:
    """Concatenate the centered, normalized levels into unit vectors (N, ΣC, h, w).

    Each level contributes equally. ``valid_fraction`` (N, 1, h, w) sets the size and weights the means.
    """
    size = valid_fraction.shape[-2:]
    weights = valid_fraction / valid_fraction.sum((2, 3), keepdim=True).clamp(min=1e-12)
    level_tokens = []
    for level in pyramid:
        features = resize_tensor(level.float(), size)
        level_tokens.append(convert_to_unit_tokens(features - (features * weights).sum((2, 3), keepdim=True)))
    tokens = torch.cat(level_tokens, dim=-1) / len(level_tokens) ** 0.5
    return permute_to_nchw(tokens.unflatten(1, size))


def _compute_neighbor_products(features: Tensor) -> Tensor:
    """Compute the dot product of every pair of neighbors in (N, C, h, w), as one flat tensor.

    They are the diagonals of Gram matrices of whole rows, which avoids temporaries with C channels.
    """
    rows = features.permute(2, 0, 3, 1).contiguous()
    products = []
    for row_offset, column_offsets in NEIGHBOR_OFFSETS.items():
        gram_matrices = rows[: len(rows) - row_offset] @ rows[row_offset:].mT
        products += [gram_matrices.diagonal(offset, -2, -1).flatten() for offset in column_offsets]
    return torch.cat(products)


def _compute_boundary_probabilities(embeddings: Tensor) -> Tensor:
    """Compute the probability (1 − cos) / 2 of a boundary between each pair of neighbors."""
    return ((1 - _compute_neighbor_products(embeddings)) / 2).clamp(1e-4, 1 - 1e-4)


def _compute_boundary_loss(
    student_embeddings: Tensor, teacher_embeddings: Tensor, valid_fraction: Tensor
) -> Tensor:
    """Compute the mean Bernoulli KL(teacher ‖ student) of the boundary probabilities."""
    prediction = _compute_boundary_probabilities(student_embeddings)
    target = _compute_boundary_probabilities(teacher_embeddings)
    divergences = (
        target * (target / prediction).log() + (1 - target) * ((1 - target) / (1 - prediction)).log()
    )
    return compute_weighted_mean(divergences, _compute_neighbor_products(valid_fraction))


class BRD(Distiller):
    """Distills boundaries at stride 8 and relations at stride 16. Both weights decay linearly to 0.

    Args:
        dimensions: Unused.
        boundary_weight: Initial weight of the boundary loss.
        relation_weight: Initial weight of the relation loss.
        similarity_temperature: Temperature of the softmax over cosine similarities.
    """

    reads_features = True

    def __init__(
        self,
        dimensions: FeatureDimensions,
        *,
        boundary_weight: float,
        relation_weight: float,
        similarity_temperature: float,
    ) -> None:
        super().__init__()
        self.boundary_weight = boundary_weight
        self.relation_weight = relation_weight
        self.similarity_temperature = similarity_temperature

    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Compute the ``boundary`` and ``relation`` losses from both feature pyramids."""
        valid_fraction = resize_tensor(inputs.targets.valid_fraction, inputs.get_feature_size(8))
        student_embeddings = _embed_pyramid(inputs.student.pyramid, valid_fraction)
        teacher_pyramid = [level.detach() for level in inputs.teacher.pyramid]
        teacher_embeddings = _embed_pyramid(teacher_pyramid, valid_fraction)

        images = split_by_image(
            convert_to_unit_tokens(F.avg_pool2d(student_embeddings, 2)),
            convert_to_unit_tokens(F.avg_pool2d(teacher_embeddings, 2)),
            F.avg_pool2d(valid_fraction, 2),
        )
        pairs = [(image, image) for image in images]
        relation_loss = compute_relation_loss(pairs, self.similarity_temperature)
        boundary_loss = _compute_boundary_loss(student_embeddings, teacher_embeddings, valid_fraction)

        decay = 1 - inputs.progress
        return {
            "boundary": (boundary_loss, decay * self.boundary_weight),
            "relation": (relation_loss, decay * self.relation_weight),
        }
