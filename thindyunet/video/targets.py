"""The locator's targets and losses, after "Objects as Points" (Zhou, Wang and Krähenbühl, 2019)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uavseg.runtime.metadata import LOCATION_CHANNEL_COUNT
from uavseg.runtime.postprocess import render_boxes
from uavseg.runtime.video_detector import OUTPUT_STRIDE, REFERENCE_BOX_SIZE

_SIGMA_PER_BOX_SIZE = 1 / 5
_MIN_SIGMA = OUTPUT_STRIDE
_PEAK_GAIN = 1.6
"""Makes the target of the cell that contains a center 1, wherever in the cell the center lies."""
_OFFSET_WEIGHT = 3


def render_centered_boxes(boxes: np.ndarray, size: int) -> np.ndarray:
    """Return a size×size uint8 mask of N×4 boxes, given as center x, center y, width and height."""
    centers, sizes = boxes[:, :2], boxes[:, 2:]
    return render_boxes(np.hstack([centers - sizes / 2, sizes]).tolist(), (size, size))


def render_targets(boxes: np.ndarray, size: int) -> np.ndarray:
    """Draw the targets of a square crop.

    Args:
        boxes: N×4, the center x, center y, width and height of each object. They may lie outside the crop.
        size: The height and width of the crop.

    Returns:
        5×h×w float32 at ``OUTPUT_STRIDE``: a Gaussian with a flat top around each center, and the offsets and
        log sizes of the object with the highest one.
    """
    cell_centers = np.arange(OUTPUT_STRIDE / 2, size, OUTPUT_STRIDE, dtype=np.float32)
    targets = np.zeros((LOCATION_CHANNEL_COUNT, len(cell_centers), len(cell_centers)), np.float32)
    for x, y, width, height in boxes.tolist():
        if abs(x - size / 2) > size / 2 + width or abs(y - size / 2) > size / 2 + height:
            continue
        right, down = x - cell_centers, y - cell_centers[:, None]
        sigma_x, sigma_y = (max(_SIGMA_PER_BOX_SIZE * length, _MIN_SIGMA) for length in (width, height))
        # The limit avoids denormal numbers, which are slow on a CPU.
        exponents = np.minimum((right / sigma_x) ** 2 + (down / sigma_y) ** 2, 40) / 2
        gaussian = np.minimum(_PEAK_GAIN * np.exp(-exponents), 1)
        is_highest = gaussian > targets[0]
        log_sizes = (math.log(length / REFERENCE_BOX_SIZE) for length in (width, height))
        for plane, values in zip(targets, (gaussian, right / width, down / height, *log_sizes), strict=True):
            np.copyto(plane, values, where=is_highest)
    return targets


def compute_center_loss(logits: Tensor, gaussians: Tensor) -> Tensor:
    """Compute the quality focal loss (Li et al., 2020), divided by the sum of the targets.

    Args:
        logits: (N, h, w) center logits.
        gaussians: (N, h, w) targets from 0 to 1.
    """
    cross_entropy = F.binary_cross_entropy_with_logits(logits, gaussians, reduction="none")
    return (cross_entropy * (logits.sigmoid() - gaussians).square()).sum() / gaussians.sum().clamp(min=1)


def compute_box_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Compute the mean absolute error of the offsets and log sizes, weighted by the squared Gaussians.

    Args:
        outputs: (N, 5, h, w), the locator's output.
        targets: (N, 5, h, w), from :func:`render_targets`.
    """
    weights = targets[:, 0].square()
    differences = torch.abs(outputs - targets)
    errors = _OFFSET_WEIGHT * differences[:, 1:3].mean(dim=1) + differences[:, 3:].mean(dim=1)
    return (weights * errors).sum() / weights.sum().clamp(min=1)
