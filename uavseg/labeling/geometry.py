"""Boxes and windows as arrays of x0, y0, x1, y1, with ``x1`` and ``y1`` exclusive."""

import cv2
import numpy as np

_ROUNDING_TOLERANCE = 0.05


def round_boxes_outward(corners: np.ndarray) -> np.ndarray:
    """Return the smallest integer boxes, of at least one pixel, that contain the (..., 4) ``corners``.

    An excess of up to 0.05 pixels is treated as a rounding error of the annotation file.
    """
    start = np.minimum(np.floor(corners[..., :2] + _ROUNDING_TOLERANCE), np.ceil(corners[..., 2:]) - 1)
    stop = np.maximum(np.ceil(corners[..., 2:] - _ROUNDING_TOLERANCE), start + 1)
    return np.concatenate([start, stop], axis=-1).astype(int)


def get_centered_window(box: np.ndarray, size: int) -> np.ndarray:
    """Return a square window with the center of a box.

    Args:
        box: (4,) integer corners.
        size: The edge length of the window in pixels.
    """
    origin = (box[:2] + box[2:] - size) // 2
    return np.concatenate([origin, origin + size])


def crop_with_padding(
    image: np.ndarray, window: np.ndarray, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Copy a window of an image, with padding where it extends beyond the image.

    Args:
        image: (H, W) or (H, W, C).
        window: (4,) integer corners. The window must overlap the image.
        border: The OpenCV border type of the padding.
    """
    x0, y0, x1, y1 = window.tolist()
    height, width = image.shape[:2]
    top, bottom, left, right = (max(0, excess) for excess in (-y0, y1 - height, -x0, x1 - width))
    crop = np.ascontiguousarray(image[max(0, y0) : y1, max(0, x0) : x1])
    return cv2.copyMakeBorder(crop, top, bottom, left, right, border)
