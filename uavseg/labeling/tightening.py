"""Shrinks a loose box to the high-contrast object in it.

SAM2 treats a box as the extent of its object, so it segments the whole of a loose box around a small
object. The tight box is only the prompt: the mask may still reach the edges of the annotated box.
"""

import cv2
import numpy as np

from uavseg.labeling.geometry import crop_with_padding

_MAX_PATCH_SIZE = 96
_CONTRAST_THRESHOLD = 0.2
"""The fraction of the peak contrast above which a pixel belongs to the object."""
_MIN_POLARITY_RATIO = 0.4
"""An object has both bright and dark parts if the weaker peak exceeds this fraction of the stronger."""
_MIN_COMPONENT_WEIGHT = 0.1
"""Components with less than this fraction of the largest summed contrast are noise."""


def tighten_box(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Find the bounds of the object in a box.

    Args:
        image: (H, W, 3) uint8 RGB.
        box: (4,) integer x0, y0, x1, y1 inside the image, with ``x1`` and ``y1`` exclusive.

    Returns:
        A box inside ``box``, or ``box`` itself if the background has more contrast than the object.
    """
    box_size = box[2:] - box[:2]
    margin = 2 + int(box_size.max()) // 10
    window = box + np.array([-margin, -margin, margin, margin])
    window_size = box_size + 2 * margin
    patch = crop_with_padding(image, window, cv2.BORDER_REFLECT_101)
    stride = max(1.0, max(patch.shape) / _MAX_PATCH_SIZE)
    patch_size = np.ceil(window_size / stride).astype(int)
    patch = cv2.resize(patch.astype(np.float32), patch_size.tolist(), interpolation=cv2.INTER_AREA)
    scale = window_size / patch_size
    left, top = (margin / scale).astype(int)

    contrast = _compute_contrast(patch, np.s_[top:-top, left:-left])
    if contrast.max() <= _compute_border_contrast(patch):
        return box
    x, y, width, height = _find_object_bounds(contrast)
    patch_corners = np.array([[x, y], [x + width, y + height]]) + np.array([left, top])
    corners = patch_corners * scale + box[:2] - margin
    start = np.clip(np.floor(corners[0]), box[:2], box[2:] - 1)
    stop = np.clip(np.ceil(corners[1]), start + 1, box[2:])
    return np.concatenate([start, stop]).astype(int)


def _compute_border_contrast(patch: np.ndarray) -> np.floating:
    """Return the 90th percentile of the border pixels' distances from their median color."""
    border = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
    return np.percentile(np.linalg.norm(border - np.median(border, axis=0), axis=1), 90)


def _find_object_bounds(contrast: np.ndarray) -> cv2.typing.Rect:
    """Return x, y, width and height of the connected components with a significant summed contrast."""
    _, components = cv2.connectedComponents(
        (contrast > _CONTRAST_THRESHOLD * contrast.max()).astype(np.uint8)
    )
    weights = np.bincount(components.ravel(), contrast.ravel())
    weights[0] = 0
    is_significant = weights >= _MIN_COMPONENT_WEIGHT * weights.max()
    return cv2.boundingRect(is_significant.astype(np.uint8)[components])


def _compute_contrast(patch: np.ndarray, region: tuple[slice, slice]) -> np.ndarray:
    """Return how much brighter or darker each pixel of ``region`` is than its enclosing background."""
    bright = np.linalg.norm(_extract_domes(patch), axis=2)[region]
    dark = np.linalg.norm(_extract_domes(-patch), axis=2)[region]
    weaker, stronger = sorted((bright, dark), key=lambda contrast: float(np.square(contrast).sum()))
    return np.maximum(weaker, stronger) if weaker.max() > _MIN_POLARITY_RATIO * stronger.max() else stronger


def _extract_domes(patch: np.ndarray) -> np.ndarray:
    """Subtract the morphological reconstruction from the border, which leaves only enclosed maxima.

    A horizon, cloud or mast touches the border, and is therefore removed.
    """
    background = patch.copy()
    background[1:-1, 1:-1] = patch.min()
    while True:
        dilated = np.minimum(cv2.dilate(background, np.ones((3, 3), np.uint8)), patch)
        if np.array_equal(dilated, background):
            return patch - background
        background = dilated
