"""Normalization of 8-bit images, shared by training and inference."""

import torch
from torch import Tensor

from uavseg.runtime.metadata import ModelInfo


def normalize_images(images: Tensor, info: ModelInfo) -> Tensor:
    """Convert a batch of images to the network's input.

    Args:
        images: N×H×W×3 uint8 RGB.
        info: The source of the mean and the standard deviation.

    Returns:
        N×3×H×W float32 in channels-last memory format, on the same device.
    """
    # Repeating the constants along a row lets the CPU vectorize over 3·W values instead of 3.
    width = images.shape[2]
    # They are filled in on the device, because a CUDA graph cannot replay an upload.
    constants = torch.stack(
        [images.new_full((), value, dtype=torch.float32) for value in (*info.mean, *info.std)]
    )
    mean, std = (255 * constants.view(2, 3)).repeat(1, width)
    rows = images.contiguous().flatten(2).to(torch.float32, copy=True).sub_(mean).div_(std)
    return rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
