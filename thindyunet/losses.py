"""Binary segmentation losses. Pixels labeled ``IGNORE`` contribute to neither."""

import torch.nn.functional as F
from torch import Tensor

from uavseg.structures import IGNORE_INDEX


def compute_dice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute 1 − soft Dice, pooled over the batch.

    Args:
        logits: (N, H, W) drone logits.
        labels: (N, H, W) with 0 for background, 1 for drone, or ``IGNORE``.

    Returns:
        A scalar. As in the authors' code, it is 0 for a batch without drone pixels.
    """
    probabilities = logits.float().sigmoid() * (labels != IGNORE_INDEX)
    targets = labels == 1
    dice = 2 * (probabilities * targets).sum() / (probabilities.sum() + targets.sum()).clamp(min=1e-7)
    return (1 - dice) * targets.any()


def compute_binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the mean binary cross-entropy over the valid pixels.

    Args:
        logits: (N, H, W) drone logits.
        labels: (N, H, W) with 0 for background, 1 for drone, or ``IGNORE``.

    Returns:
        A scalar, which is 0 if all pixels are ignored.
    """
    valid_mask = (labels != IGNORE_INDEX).float()
    targets = (labels == 1).float()
    loss_sum = F.binary_cross_entropy_with_logits(logits.float(), targets, valid_mask, reduction="sum")
    return loss_sum / valid_mask.sum().clamp(min=1)
