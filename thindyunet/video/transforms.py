"""The augmentations of a video model's samples."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from uavseg.runtime.patches import measure_contrast

_MAX_ROTATION_DEGREES = 17
_PATCH_GAIN = (0.4, 1.5)
_MAX_PATCH_NOISE = 3
_MAX_PATCH_CLUTTER = 0.4
"""The maximum amplitude of the clutter in a patch, relative to the object's."""
_RELIGHTING_PROBABILITY = 0.4
_BLUR_PROBABILITY = 0.3
_MAX_BLUR_RADIUS = 6
_LOSS_PROBABILITY = 0.3


def warp_randomly(
    image: np.ndarray,
    size: int,
    generator: Generator,
    *,
    scale: tuple[float, float],
    max_offset: float,
    flip_probability: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Rotate, flip and zoom a square image about its center, and shift it.

    Args:
        image: H×H×C.
        size: The height and width of the result.
        generator: The source of randomness.
        scale: The range of the log-uniform zoom factor.
        max_offset: The maximum shift along each axis, in pixels of the result.
        flip_probability: The probability of a horizontal flip.

    Returns:
        The image, and the 2×3 matrix from the source's pixel indices to its own.
    """
    zoom_fraction, flip_fraction, *fractions = generator.random(5).tolist()
    angle, right, down = (2 * fraction - 1 for fraction in fractions)
    zoom = scale[0] * (scale[1] / scale[0]) ** zoom_fraction
    matrix = cv2.getRotationMatrix2D((0, 0), _MAX_ROTATION_DEGREES * angle, zoom)
    if flip_fraction < flip_probability:
        matrix[0] *= -1
    for row, offset in zip(matrix, (right, down), strict=True):
        row[2] = (size - 1) / 2 + max_offset * offset - (row[0] + row[1]) * (len(image) - 1) / 2
    return cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE), matrix


def add_camera_jerk(patches: np.ndarray, generator: Generator) -> None:
    """Blur some of T×H×W uint8 patches along one axis, and lose the object in some past ones, in place.

    Without this, every large change between frames would be a wing beat.
    """
    for index, fraction in enumerate(generator.random(len(patches))):
        if fraction < _BLUR_PROBABILITY:
            length = 2 * int(generator.integers(1, _MAX_BLUR_RADIUS + 1)) + 1
            patches[index] = cv2.blur(
                patches[index], (length, 1) if generator.random() < 0.6 else (1, length)
            )
        elif index and fraction < _BLUR_PROBABILITY + _LOSS_PROBABILITY:
            patches[index] = np.median(patches[index])


def erase_object(patches: np.ndarray, generator: Generator) -> None:
    """Erase the newest of T×H×W uint8 patches and half of the others in place, as if the object had left."""
    is_erased = np.r_[True, generator.random(len(patches) - 1) < 0.5]
    patches[is_erased] = np.median(patches[0])


def augment_patches(
    patches: np.ndarray, clutter: np.ndarray, generator: Generator, *, invert_probability: float
) -> np.ndarray:
    """Change the contrast, lighting, background and noise of aligned patches.

    Args:
        patches: N×T×H×W.
        clutter: Patches of the same shape without objects, which are added to them.
        generator: The source of randomness.
        invert_probability: The probability of inverted intensities.

    Returns:
        N×T×H×W float32 with a mean near 0.
    """

    def sample_uniform(low: float = 0, high: float = 1) -> np.ndarray:
        return generator.uniform(low, high, (len(patches), 1, 1, 1)).astype(np.float32)

    def center_levels(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32)
        return values - values.mean(axis=(1, 2, 3), keepdims=True)

    values = center_levels(patches)
    # The parts of a sunlit object are brighter or darker than the sky, depending on its paint and the sun.
    relit = sample_uniform(-1, 1) * values + np.abs(values)
    values = center_levels(np.where(sample_uniform() < _RELIGHTING_PROBABILITY, relit, values))
    gains = np.exp(sample_uniform(*map(math.log, _PATCH_GAIN)))
    values *= np.where(sample_uniform() < invert_probability, -gains, gains)

    clutter = center_levels(clutter)
    clutter_amplitudes = np.abs(clutter).max(axis=(1, 2, 3), keepdims=True) + 1
    limits = _MAX_PATCH_CLUTTER * measure_contrast(values) / clutter_amplitudes
    values += np.minimum(sample_uniform(), limits) * clutter
    noise = generator.standard_normal(values.shape, np.float32)
    return values + _MAX_PATCH_NOISE * sample_uniform() ** 2 * noise
