"""The labels of a batch, in the forms that the losses and priors use."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uavseg.structures import IGNORE_INDEX

LOGIT_STRIDE = 4


def compute_class_weights(pixel_counts: Tensor, smoothing: float) -> Tensor:
    """Compute the class weights ω = 1 / ln(smoothing + frequency) (Eq. 7).

    Args:
        pixel_counts: Number of training pixels of each class (K,).
        smoothing: A constant above 1, which bounds the weights.

    Returns:
        Float32 weights (K,).
    """
    return (1 / torch.log(smoothing + pixel_counts.double() / pixel_counts.sum())).float()


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Compute Σwv / Σw.

    Args:
        values: A tensor of any shape.
        weights: Non-negative weights of the same shape.

    Returns:
        A scalar. If all weights are 0, it is a differentiable 0.
    """
    return (values * weights).sum() / weights.sum().clamp(min=1e-12)


class Targets:
    """The labels of a batch, and the tensors that derive from them.

    Ignored pixels belong to no class and have weight 0, so they contribute to no loss.

    Indexing by class has two forms. Eagerly, it gathers and scatters, which takes the fewest passes over
    memory. When compiled, it compares with every class and reduces, which fuses and needs no atomics.

    Args:
        labels: Class indices or ``IGNORE``, uint8 (N, H, W).
        class_weights: The weights ω of Eq. 7 (K,).

    Attributes:
        num_classes: The number of classes K.
        valid_mask: Boolean mask of the labeled pixels (N, 1, H, W).
        class_indices: The labels as int64 indices (N, 1, H, W), with 0 at ignored pixels.
        pixel_weights: The class weight of each pixel (N, 1, H, W).
        soft_labels: The one-hot labels, area-averaged to the stride of the logits (N, K, H/4, W/4).
        valid_fraction: The labeled fraction of each cell (N, 1, H/4, W/4).
        cell_weights: ``pixel_weights``, area-averaged (N, 1, H/4, W/4).
    """

    def __init__(self, labels: Tensor, class_weights: Tensor) -> None:
        self.labels = labels
        self.class_weights = class_weights
        self.num_classes = len(class_weights)
        self.valid_mask = (labels != IGNORE_INDEX)[:, None]
        self.class_indices = (labels[:, None] * self.valid_mask).long()
        self.pixel_weights = class_weights.take(self.class_indices).mul_(self.valid_mask)
        self.soft_labels = self._pool_labels()
        self.valid_fraction = self.soft_labels.sum(dim=1, keepdim=True)
        self.cell_weights = self.pool_class_values(class_weights)

    def compute_class_masks(self) -> Tensor:
        """Return the one-hot labels as a boolean mask (N, K, H, W)."""
        class_indices = torch.arange(self.num_classes, dtype=torch.uint8, device=self.labels.device)
        return self.labels[:, None] == class_indices[:, None, None]

    def select_labeled_class(self, values: Tensor) -> Tensor:
        """Select (N, 1, H, W) from ``values`` (N, K, H, W). The result at ignored pixels is meaningless."""
        if torch.compiler.is_compiling():
            return values.where(self.compute_class_masks(), 0).sum(dim=1, keepdim=True)
        return values.gather(1, self.class_indices)

    def sum_by_class(self, values: Tensor) -> Tensor:
        """Sum ``values`` (N, 1, H, W) over the pixels of each class, to (K,)."""
        if torch.compiler.is_compiling():
            return (values * self.compute_class_masks()).sum((0, 2, 3))
        # Each pixel row has separate sums, so that GPU threads do not contend for the same K addresses.
        row_sums = values.new_zeros(*values.shape[:3], self.num_classes)
        return row_sums.scatter_add(3, self.class_indices, values * self.valid_mask).sum((0, 1, 2))

    def pool_class_values(self, class_values: Tensor) -> Tensor:
        """Look up ``class_values`` (K,) at each pixel, and area-average them to (N, 1, H/4, W/4)."""
        return (self.soft_labels * class_values[:, None, None]).sum(dim=1, keepdim=True)

    def _pool_labels(self) -> Tensor:
        stride = LOGIT_STRIDE
        if torch.compiler.is_compiling():
            return F.avg_pool2d(self.compute_class_masks().to(self.class_weights.dtype), stride)
        labels = self.labels.clamp(max=self.num_classes)  # Ignored pixels go to an extra class.
        cell_labels = labels.unfold(1, stride, stride).unfold(2, stride, stride).flatten(3).long()
        fractions = self.class_weights.new_zeros(*cell_labels.shape[:3], self.num_classes + 1)
        fractions.scatter_add_(
            3, cell_labels, fractions.new_full((), 1 / stride**2).expand(cell_labels.shape)
        )
        return fractions[..., : self.num_classes].permute(0, 3, 1, 2).contiguous()
