"""BPKD: pixel-wise distillation in bands along the label edges, and channel-wise distillation elsewhere.

Liu et al., "BPKD: Boundary privileged knowledge distillation for semantic segmentation", 2024. No training
code is published: the structure is the authors', and the default weights come from secondary sources.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.distillers.base import DistillationInputs, Distiller, FeatureDimensions, WeightedLosses
from mekd.distillers.logits import compute_channel_wise_loss, compute_pixel_divergences
from mekd.priors import reduce_windows
from mekd.targets import LOGIT_STRIDE, Targets, compute_weighted_mean


def compute_edge_masks(targets: Targets, band_size: int) -> Tensor:
    """Compute the dilation minus the erosion of each class mask.

    An edge needs two classes in the window, so neither the image border nor the border of an ignored region
    is an edge.

    Args:
        targets: Labels of the batch.
        band_size: Odd size of the square structuring element, in pixels.

    Returns:
        The masks, area-averaged to (N, K, H/4, W/4).
    """
    dilated_masks = reduce_windows(targets.compute_class_masks(), band_size, torch.logical_or)
    has_several_classes = dilated_masks.sum(dim=1, keepdim=True, dtype=torch.uint8) > 1
    return F.avg_pool2d((dilated_masks & (has_several_classes & targets.valid_mask)).float(), LOGIT_STRIDE)


class BPKD(Distiller):
    """Separate edge and body losses. The masks multiply the logits, so a masked class has the logit 0.

    Args:
        dimensions: Unused.
        body_weight: Weight of the channel-wise body loss.
        edge_weight: Weight of the pixel-wise edge loss.
        class_weight: α, the weight of each class in the edge loss.
        body_temperature: Softmax temperature of the body loss.
        edge_temperature: Softmax temperature of the edge loss.
        band: Odd size of the square that defines the edge masks, in pixels.
    """

    def __init__(
        self,
        dimensions: FeatureDimensions,
        *,
        body_weight: float,
        edge_weight: float,
        class_weight: float,
        body_temperature: float,
        edge_temperature: float,
        band: int,
    ) -> None:
        super().__init__()
        self.body_weight = body_weight
        self.edge_weight = edge_weight
        self.class_weight = class_weight
        self.body_temperature = body_temperature
        self.edge_temperature = edge_temperature
        self.band_size = band

    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Compute the ``body`` and ``edge`` losses."""
        student_logits, teacher_logits = inputs.logits
        valid_fraction = inputs.targets.valid_fraction
        edge_masks = compute_edge_masks(inputs.targets, self.band_size)

        divergences = compute_pixel_divergences(
            edge_masks * student_logits, edge_masks * teacher_logits, self.edge_temperature
        )
        class_losses = (edge_masks * divergences).sum((2, 3)) / (edge_masks > 0).sum((2, 3)).clamp(min=1)
        has_labels = valid_fraction.flatten(1).any(dim=1)
        edge_loss = self.class_weight * compute_weighted_mean(class_losses.sum(dim=1), has_labels)

        body_masks = 1 - edge_masks
        body_loss = compute_channel_wise_loss(
            body_masks * student_logits, body_masks * teacher_logits, valid_fraction, self.body_temperature
        )
        return {"body": (body_loss, self.body_weight), "edge": (edge_loss, self.edge_weight)}
