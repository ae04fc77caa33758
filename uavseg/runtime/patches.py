"""The patches from which a video model classifies an object."""

from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.runtime.history import NEUTRAL_LEVEL, GrayFrame
from uavseg.structures import compute_box_center

PATCH_SIZE = 32
_TEMPLATE_SIZE = 16
_SEARCH_RADIUS = 20
"""The maximum distance in patch pixels between an object and its predicted position in a past frame."""
_CONTRAST_FLOOR = 8
"""Added to an object's contrast in the normalization, so that noise is not amplified to full scale."""
_PEAK_LEVEL = 96
_DEVIATION_GAIN = 4


def extract_window(image: np.ndarray, center: np.ndarray, step: float, size: int) -> np.ndarray:
    """Resample a square of an image bilinearly. The border is replicated.

    Args:
        image: H×W or H×W×C.
        center: The x and y of the square's center, in the coordinates of boxes.
        step: The number of image pixels for each output pixel.
        size: The height and width of the result.
    """
    left, top = center - 0.5 - step * (size - 1) / 2
    return cv2.warpAffine(
        image,
        np.array([[step, 0, left], [0, step, top]]),
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def extract_aligned_patches(
    frames: Sequence[GrayFrame], box: Sequence[float], size: int = PATCH_SIZE
) -> np.ndarray:
    """Follow an object back through past frames by template matching, and crop it from each.

    Args:
        frames: The current frame and the past frames, newest first.
        box: The object's x, y, width and height in the current frame. A box that is larger than
            ``PATCH_SIZE`` is downscaled to it.
        size: The height and width of a patch. A larger size adds a margin.

    Returns:
        len(frames)×size×size uint8, each centered on the object.
    """
    center = np.array(compute_box_center(box))
    step = max(1.0, max(box[2:4]) / PATCH_SIZE)
    template = extract_window(frames[0].pixels, center, step, _TEMPLATE_SIZE)
    patches = [extract_window(frames[0].pixels, center, step, size)]
    displacement = np.zeros(2)
    for frame in frames[1:]:
        search_area = extract_window(
            frame.pixels, center + displacement, step, _TEMPLATE_SIZE + 2 * _SEARCH_RADIUS
        )
        scores = cv2.matchTemplate(search_area, template, cv2.TM_CCOEFF)
        displacement = displacement + step * (_locate_maximum(scores) - _SEARCH_RADIUS)
        center = center + displacement
        patches.append(extract_window(frame.pixels, center, step, size))
    return np.stack(patches)


def encode_patches(patches: np.ndarray) -> np.ndarray:
    """Summarize the aligned patches of each object in one image, independent of brightness and contrast.

    Args:
        patches: N×T×``PATCH_SIZE``×``PATCH_SIZE``, newest first.

    Returns:
        N×``PATCH_SIZE``×``PATCH_SIZE``×3 uint8: the newest patch, the mean over time, and the mean absolute
        deviation from it. Wing beats appear in the deviation, and a rigid object does not.
    """
    values = patches.astype(np.float32)
    values -= values.mean(axis=(2, 3), keepdims=True)
    values *= _PEAK_LEVEL / (measure_contrast(values) + _CONTRAST_FLOOR)
    mean = values.mean(axis=1)
    deviation = _DEVIATION_GAIN * np.abs(values - mean[:, None]).mean(axis=1)
    encoded = np.stack([values[:, 0], mean, deviation], axis=-1) + (NEUTRAL_LEVEL + 0.5)
    return encoded.clip(0, 255).astype(np.uint8)


def measure_contrast(patches: np.ndarray) -> np.ndarray:
    """Return N×1×1×1, the largest magnitude near the center of the newest of N×T zero-mean patches."""
    margin = (PATCH_SIZE - _TEMPLATE_SIZE) // 2
    return np.abs(patches[:, :1, margin:-margin, margin:-margin]).max(axis=(2, 3), keepdims=True)


def _locate_maximum(scores: np.ndarray) -> np.ndarray:
    """Return the x and y of the maximum, refined by a parabola along each axis."""
    column, row = cv2.minMaxLoc(scores)[3]
    position = np.array([column, row], float)
    if 0 < column < scores.shape[1] - 1 and 0 < row < scores.shape[0] - 1:
        for axis, line in enumerate(
            (scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column])
        ):
            before, peak, after = line.tolist()
            position[axis] += 0.5 * (before - after) / min(before - 2 * peak + after, -1e-6)
    return position
