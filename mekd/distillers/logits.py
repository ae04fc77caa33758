"""The two distillers that compare only logits, with a softmax over the classes or over the positions.

Hinton et al., "Distilling the knowledge in a neural network", 2015. Shu et al., "Channel-wise knowledge
distillation for dense prediction", 2021.
"""

from torch import Tensor

from mekd.distillers.base import (
    MASKED_SCORE,
    DistillationInputs,
    Distiller,
    FeatureDimensions,
    WeightedLosses,
)
from mekd.losses import compute_kl_divergence
from mekd.targets import compute_weighted_mean


def compute_pixel_divergences(student_logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Compute τ²·KL(teacher ‖ student) over the classes at each position.

    Args:
        student_logits: (N, K, h, w).
        teacher_logits: (N, K, h, w).
        temperature: The softmax temperature τ.

    Returns:
        (N, 1, h, w).
    """
    return temperature**2 * compute_kl_divergence(teacher_logits / temperature, student_logits / temperature)


def compute_pixel_wise_loss(
    student_logits: Tensor, teacher_logits: Tensor, valid_fraction: Tensor, temperature: float
) -> Tensor:
    """Compute the mean of :func:`compute_pixel_divergences` over the labeled cells.

    Args:
        student_logits: (N, K, h, w).
        teacher_logits: (N, K, h, w).
        valid_fraction: The labeled fraction of each cell (N, 1, h, w).
        temperature: The softmax temperature τ.
    """
    divergences = compute_pixel_divergences(student_logits, teacher_logits, temperature)
    return compute_weighted_mean(divergences, valid_fraction)


def compute_channel_wise_loss(
    student_logits: Tensor, teacher_logits: Tensor, valid_fraction: Tensor, temperature: float
) -> Tensor:
    """Compute τ²·KL(teacher ‖ student) over the labeled cells, averaged over channels and labeled images.

    Args:
        student_logits: (N, K, h, w).
        teacher_logits: (N, K, h, w).
        valid_fraction: The labeled fraction of each cell (N, 1, h, w).
        temperature: The softmax temperature τ.
    """
    valid_mask = valid_fraction > 0
    prediction = _compute_spatial_log_softmax(student_logits / temperature, valid_mask)
    target = _compute_spatial_log_softmax(teacher_logits.detach() / temperature, valid_mask)
    image_losses = (target.exp() * (target - prediction)).sum(dim=2).mean(dim=1)
    return temperature**2 * compute_weighted_mean(image_losses, valid_mask.flatten(1).any(dim=1))


def _compute_spatial_log_softmax(logits: Tensor, valid_mask: Tensor) -> Tensor:
    return logits.where(valid_mask, MASKED_SCORE).flatten(2).log_softmax(dim=2)


class VanillaKD(Distiller):
    """Distills the distribution over classes at each position.

    Args:
        dimensions: Unused.
        weight: Weight of the loss.
        temperature: The softmax temperature τ.
    """

    def __init__(self, dimensions: FeatureDimensions, *, weight: float, temperature: float) -> None:
        super().__init__()
        self.weight = weight
        self.temperature = temperature

    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Compute the ``kd`` loss."""
        loss = compute_pixel_wise_loss(*inputs.logits, inputs.targets.valid_fraction, self.temperature)
        return {"kd": (loss, self.weight)}


class ChannelWiseKD(VanillaKD):
    """Distills the distribution over positions in each class channel."""

    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Compute the ``cwd`` loss."""
        loss = compute_channel_wise_loss(*inputs.logits, inputs.targets.valid_fraction, self.temperature)
        return {"cwd": (loss, self.weight)}
