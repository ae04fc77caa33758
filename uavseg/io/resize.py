"""Resizing and cropping images to squares."""

import numpy as np
from PIL import Image


def resize_to_square(image: np.ndarray, size: int) -> np.ndarray:
    """Resize an image with Pillow's antialiased bilinear filter, as ThinDyUNet does.

    Args:
        image: H×W or H×W×C uint8. Its aspect ratio is not preserved.
        size: The output height and width in pixels.
    """
    return np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR))


def crop_center(array: np.ndarray, size: int | None) -> np.ndarray:
    """Return a view of the central square of an image or mask.

    Args:
        array: H×W or H×W×C. An axis shorter than ``size`` is not padded.
        size: The crop height and width in pixels, or None for the whole array.
    """
    if size is None:
        return array
    top, left = (max(0, (length - size) // 2) for length in array.shape[:2])
    return array[top : top + size, left : left + size]
