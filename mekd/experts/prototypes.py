"""The prototype memory of the semantic expert (Eqs. 10 to 12)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.layers import resize_tensor
from mekd.targets import Targets, compute_weighted_mean
from uavseg.ops.buffers import copy_buffer
from uavseg.training.terms import StepScalar
from uavseg.utils.distributed import sum_over_ranks


def compute_class_sums(features: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Sum the features over the label pixels of each class, on all ranks.

    Args:
        features: (N, C, h, w). They are detached.
        targets: Labels of the batch.

    Returns:
        The feature sums (K, C) and the pixel counts (K,).
    """
    pixels_per_position = targets.labels[0].numel() / features[0, 0].numel()
    pixel_counts = resize_tensor(targets.soft_labels, features.shape[-2:]) * pixels_per_position
    with torch.autocast(features.device.type, enabled=False):
        feature_sums = torch.einsum("nkhw,nchw->kc", pixel_counts, features.detach().float())
    return sum_over_ranks(feature_sums), sum_over_ranks(pixel_counts.sum((0, 2, 3)))


class PrototypeMemory(nn.Module):
    """A running mean feature vector for each class.

    Args:
        num_classes: Number of classes K.
        channels: Channels C of the features.
        momentum: Momentum of the moving average (Eq. 11).
        min_pixels: A batch updates only the classes that have more label pixels than this.
        temperature: Temperature of the softmax over cosine similarities (Eq. 12).

    Attributes:
        prototypes: (K, C).
        seen: Boolean mask (K,) of the classes that have a prototype.
    """

    prototypes: Tensor
    seen: Tensor

    def __init__(
        self, num_classes: int, channels: int, *, momentum: float, min_pixels: int, temperature: float
    ) -> None:
        super().__init__()
        self.momentum = momentum
        self.min_pixels = min_pixels
        self.temperature = temperature
        self.register_buffer("prototypes", torch.zeros(num_classes, channels))
        self.register_buffer("seen", torch.zeros(num_classes, dtype=torch.bool))

    def initialize_prototypes(self, feature_sums: Tensor, pixel_counts: Tensor) -> None:
        """Set the prototypes to the class means of a sample of the training set (Eq. 10).

        Args:
            feature_sums: (K, C), accumulated from :func:`compute_class_sums`.
            pixel_counts: (K,), accumulated likewise.
        """
        self.prototypes.copy_(feature_sums / (pixel_counts[:, None] + 1e-6))
        self.seen.copy_(pixel_counts > 0)

    def update_prototypes(self, features: Tensor, targets: Targets, indicator: StepScalar = 1.0) -> None:
        """Move the prototypes toward the class means of a batch (Eq. 11).

        Args:
            features: (N, C, h, w).
            targets: Labels of the batch.
            indicator: 1, or 0 to leave the memory as it is.
        """
        feature_sums, pixel_counts = compute_class_sums(features, targets)
        update_mask = (pixel_counts > self.min_pixels) & (indicator > 0)
        update_rates = torch.where(self.seen, 1 - self.momentum, 1.0) * update_mask
        class_means = feature_sums / pixel_counts.clamp(min=1)[:, None]
        self.prototypes.lerp_(class_means, update_rates[:, None])
        self.seen.logical_or_(update_mask)

    def compute_loss(self, features: Tensor, targets: Targets) -> Tensor:
        """Compute Eq. 12 as a mean over the classes that have a prototype.

        Args:
            features: (N, C, h, w).
            targets: Labels of the batch. They are pooled to a soft target for each position.
        """
        prototypes = F.normalize(copy_buffer(self.prototypes), dim=1)
        with torch.autocast(features.device.type, enabled=False):
            cosines = torch.einsum("nchw,kc->nkhw", F.normalize(features.float(), dim=1), prototypes)
        class_mask = copy_buffer(self.seen)[:, None, None]
        logits = (cosines / self.temperature).masked_fill(~class_mask, -1e4)
        negative_log_likelihood = -logits.log_softmax(dim=1)
        soft_labels = resize_tensor(targets.soft_labels, features.shape[-2:])
        weights = soft_labels * targets.class_weights[:, None, None] * class_mask
        return compute_weighted_mean(negative_log_likelihood, weights)
