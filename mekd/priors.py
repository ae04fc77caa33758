"""The structure-density target and the hard-region mask (Eqs. 18 to 20 and 25 to 27).

Every prior is a tensor (N, 1, H/4, W/4) in [0, 1] that is 0 where no pixel is labeled. Eq. 19 needs whole
frames, so ``uavseg.data`` computes its small-object mask and adds it to the batch.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.config import PriorSettings
from mekd.layers import resize_tensor
from mekd.quantiles import compute_masked_quantile
from mekd.targets import Targets
from uavseg.training.terms import StepScalar, may_be_nonzero


def reduce_windows(
    tensor: Tensor, window_size: int, combine: Callable[[Tensor, Tensor], Tensor], padding_value: int = 0
) -> Tensor:
    """Reduce the square window around each pixel, one axis at a time.

    Args:
        tensor: (..., h, w). The result has the same shape.
        window_size: An odd size.
        combine: An associative elementwise function, such as ``torch.maximum``.
        padding_value: The value outside the tensor.
    """
    height, width = tensor.shape[-2:]
    padded = F.pad(tensor, (window_size // 2,) * 4, value=padding_value)
    rows = reduce(combine, (padded[..., offset : offset + height, :] for offset in range(window_size)))
    return reduce(combine, (rows[..., offset : offset + width] for offset in range(window_size)))


def compute_boundary_band(targets: Targets, dilation: int) -> Tensor:
    """Compute the boundary band B (Eq. 18).

    The Sobel kernels respond to one-hot labels where a 3×3 window contains two classes, so the minimum and
    maximum of the window find the same edges without a channel for each class. Ignored pixels and the image
    border create no edge.

    Args:
        targets: Labels of the batch.
        dilation: Odd size of the square that dilates the edges, in pixels.

    Returns:
        A boolean mask (N, 1, H, W).
    """
    labels = targets.labels[:, None]
    max_labels = reduce_windows(labels * targets.valid_mask, 3, torch.maximum)
    min_labels = reduce_windows(labels, 3, torch.minimum, padding_value=255)
    edges = (max_labels > min_labels) & targets.valid_mask
    return reduce_windows(edges, dilation, torch.bitwise_or) & targets.valid_mask


def compute_complexity(soft_labels: Tensor, window_sizes: Sequence[int]) -> Tensor:
    """Compute the local class entropy C of Eq. 20.

    Args:
        soft_labels: Class fractions of each cell (N, K, h, w).
        window_sizes: Odd window sizes in cells. The entropy is averaged over them.

    Returns:
        (N, 1, h, w), divided by ln K.
    """
    entropies = []
    for window_size in window_sizes:
        counts = reduce_windows(soft_labels, window_size, torch.add)
        histogram = counts / counts.sum(dim=1, keepdim=True).clamp(min=1e-6)
        entropies.append(-(histogram * histogram.clamp(min=1e-12).log()).sum(dim=1, keepdim=True))
    return torch.stack(entropies).mean(dim=0) / math.log(max(soft_labels.shape[1], 2))


def normalize_by_quantile(prior: Tensor, quantile: float, min_scale: float) -> Tensor:
    """Apply Norm_q: divide each image by a quantile of its positive values, and clip to [0, 1].

    Args:
        prior: (N, 1, h, w).
        quantile: The quantile q. Zeros are excluded, or it would be 0 for a sparse mask.
        min_scale: Lower bound of the divisor, which prevents amplifying the noise of an easy crop.
    """
    values = prior.flatten(1)
    scale = compute_masked_quantile(values, values > 0, quantile).clamp(min=min_scale)
    return (prior / scale[:, None, None, None]).clamp(0, 1)


def compute_soft_union(*masks: Tensor) -> Tensor:
    """Compute 1 − Π(1 − mask) for masks in [0, 1]."""
    return 1 - reduce(torch.mul, (1 - mask for mask in masks))


class Priors:
    """The priors of one batch.

    Args:
        targets: Labels of the batch.
        small_objects: The mask S of Eq. 19, 0 or 1 (N, H, W).
        settings: The ``loss.priors`` settings.

    Attributes:
        boundary_fraction: The fraction of each cell inside the boundary band B (Eq. 18).
        small_object_fraction: The fraction of each cell inside the small-object mask S (Eq. 19).
    """

    def __init__(self, targets: Targets, small_objects: Tensor, settings: PriorSettings) -> None:
        self.targets = targets
        self.settings = settings
        self.boundary_fraction = self._pool_to_cells(compute_boundary_band(targets, settings.dilation))
        self.small_object_fraction = self._pool_to_cells(small_objects[:, None] * targets.valid_mask)

    @property
    def class_rarity(self) -> Tensor:
        """The class weight, rescaled from 0 for the data set's most frequent class to 1 for its rarest."""
        class_weights = self.targets.class_weights
        min_weight, max_weight = class_weights.aminmax()
        rarities = (class_weights - min_weight) / (max_weight - min_weight).clamp(min=1e-6)
        return self.targets.pool_class_values(rarities)

    @property
    def density(self) -> Tensor:
        """The structure-density target D* (Eq. 20)."""
        complexity = self._normalize(
            compute_complexity(self.targets.soft_labels, self.settings.entropy_windows)
        )
        union = compute_soft_union(self.boundary_fraction, self.small_object_fraction, complexity)
        return self._normalize(union)

    def compute_hard_regions(self, student_logits: Tensor, uncertainty_weight: StepScalar) -> Tensor:
        """Compute the hard-region mask M_uav (Eqs. 25 to 27).

        Args:
            student_logits: (N, K, H/4, W/4). They are detached, or the student could lower its loss by
                being overconfident.
            uncertainty_weight: Factor in [0, 1] on the uncertainty cue. At 0, the logits have no effect.
        """
        cues = [self.small_object_fraction, self.boundary_fraction, self.class_rarity]
        if may_be_nonzero(uncertainty_weight):
            probabilities = student_logits.detach().float().softmax(dim=1)
            uncertainty = 1 - probabilities.amax(dim=1, keepdim=True)  # Eq. 26
            cues.append(uncertainty_weight * self._normalize(uncertainty))  # Eq. 27
        return self._normalize(compute_soft_union(*cues))

    def _pool_to_cells(self, mask: Tensor) -> Tensor:
        return resize_tensor(mask.float(), self.targets.soft_labels.shape[-2:])

    def _normalize(self, prior: Tensor) -> Tensor:
        masked_prior = prior * (self.targets.valid_fraction > 0)
        return normalize_by_quantile(masked_prior, self.settings.clip_quantile, self.settings.clip_floor)
