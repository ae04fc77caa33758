"""Augmentations that leave the labels valid.

Images are square (H, W, 3) float32 with levels 0 to 255, unless a function states otherwise.
"""

import cv2
import numpy as np
from numpy.random import Generator

from uavseg.data.synthetic.canvas import make_unit_vector

_GRAYSCALE_PROBABILITY = 0.2
_CHANNEL_SHUFFLE_PROBABILITY = 0.3
_SENSOR_NOISE_PROBABILITY = 0.3
_MAX_CLUTTER_STRENGTH = 0.7
_MIN_DRONE_TO_CLUTTER_RATIO = 4
"""The minimum ratio of a drone's intensity range to the standard deviation of the clutter on it."""
_MAX_BLOB_AMPLITUDE = 40
_BLOB_AMPLITUDE_PER_SIGMA = 12
_NOISE_PATCH_SIZE = 16
_MAX_NOISE_PATCHES = 4
_NOISE_PATCH_RANGE = (10, 40)
"""The limits of the intensity range of a noise patch. Few real drones have a range below 50."""


def distort_image(image: np.ndarray, probability: float, generator: Generator) -> np.ndarray:
    """Apply random gamma, tint, haze and blur.

    Args:
        image: uint8 RGB (H, W, 3). The result has the same shape and type.
        probability: The probability of each of the four distortions.
        generator: The source of randomness.
    """
    use_gamma, use_tint, use_haze, use_blur = generator.random(4) < probability
    lookup_table = np.linspace(0, 1, 256)[:, None].repeat(3, axis=1)
    if use_gamma:
        lookup_table **= 2 ** generator.uniform(-0.7, 0.7)
    if use_tint:
        lookup_table *= generator.uniform(0.85, 1.15, 3)
    if use_haze:
        haze_color = generator.uniform(0.5, 0.9) + generator.uniform(-0.05, 0.05, 3)
        lookup_table += generator.uniform(0, 0.5) * (haze_color - lookup_table)
    image = cv2.LUT(image, (255 * lookup_table.clip(0, 1)).round().astype(np.uint8)[None])
    if use_blur:
        image = cv2.GaussianBlur(image, (0, 0), generator.uniform(0.1, 1.2))
    return image


def add_clutter(
    image: np.ndarray, labels: np.ndarray, texture: np.ndarray, generator: Generator
) -> np.ndarray:
    """Add the zero-mean texture of another crop, so that a drone in clear sky appears over trees or roofs.

    Unlike copy-paste, this needs no exact mask and leaves no seam that the network could learn.

    Args:
        image: The crop.
        labels: (H, W) labels. The strength is limited so that drones stay visible.
        texture: (H, W, 3) uint8 crop without drones.
        generator: The random generator of this crop.
    """
    strength = generator.uniform(0, _MAX_CLUTTER_STRENGTH)
    drone_mask = cv2.dilate((labels == 1).view(np.uint8), np.ones((5, 5), np.uint8))
    if drone_mask.any():
        min_level, max_level = cv2.minMaxLoc(image[..., 1], drone_mask)[:2]
        texture_std = float(np.max(cv2.meanStdDev(texture, mask=drone_mask)[1]))
        strength = min(strength, (max_level - min_level) / (_MIN_DRONE_TO_CLUTTER_RATIO * texture_std + 1e-3))
    offsets = -strength * np.array(cv2.mean(texture)[:3])
    return image + cv2.transform(texture.astype(np.float32), np.column_stack([strength * np.eye(3), offsets]))


def jitter_colors(image: np.ndarray, jitter: float, generator: Generator, *, invert: bool) -> np.ndarray:
    """Randomize saturation, channel order, contrast and brightness with one affine color transform.

    Args:
        image: The crop.
        jitter: The strength, from 0 to 1. With 0, only ``invert`` has an effect.
        generator: The random generator of this crop.
        invert: Whether to map each level to 255 − level.
    """
    mean = np.array(cv2.mean(image)[:3])
    matrix = np.eye(3)
    if jitter:
        is_grayscale = generator.random() < _GRAYSCALE_PROBABILITY
        saturation = 0 if is_grayscale else 1 + generator.uniform(-jitter, jitter)
        matrix = saturation * matrix + (1 - saturation) / 3
        if generator.random() < _CHANNEL_SHUFFLE_PROBABILITY:
            matrix = generator.permutation(matrix)
    # Contrast increases more than it decreases, because low-contrast drones teach false positives on noise.
    gain = (1 + jitter) ** generator.uniform(-1, 2)
    new_mean = matrix @ mean + 128 * generator.uniform(-jitter, jitter)
    if invert:
        gain = -gain
        new_mean = 255 - new_mean
    return cv2.transform(image, np.column_stack([gain * matrix, new_mean - gain * matrix @ mean]))


def add_gaussian_blob(image: np.ndarray, generator: Generator) -> np.ndarray:
    """Add a sheared, textured Gaussian whose contrast is too low for a drone of its size.

    Args:
        image: The crop.
        generator: The random generator of this crop.
    """
    size = len(image)
    sigma_y = np.exp(generator.uniform(-0.3, 1.8))
    sigma_x = sigma_y * np.exp(generator.uniform(-0.3, 1.2))
    shear = generator.uniform(-0.5, 0.5)
    center = size * generator.uniform(0.15, 0.85, (2, 1))
    dx, dy = (np.arange(size) - center).astype(np.float32)
    squared_distances = (dx / float(sigma_x)) ** 2 + ((dy[:, None] - shear * dx) / float(sigma_y)) ** 2
    texture = cv2.resize(generator.standard_normal((size // 6, size // 6), np.float32), (size, size))
    # The clip avoids denormal numbers, which are slow on a CPU.
    blob = np.exp(-squared_distances.clip(max=40) / 2) * (1 + 0.35 * texture)
    amplitude = min(_BLOB_AMPLITUDE_PER_SIGMA * sigma_y, _MAX_BLOB_AMPLITUDE) * generator.uniform(0.3, 1)
    is_grayscale = np.allclose(image[0, 0], image[0, 0, 0], atol=0.5)
    sign = generator.choice([-1, 1])
    channel_gains = np.ones(3) if is_grayscale else generator.uniform(0.5, 1.3, 3)
    return image + cv2.merge([blob * float(amplitude * gain) for gain in sign * channel_gains])


def add_pixel_noise(image: np.ndarray, generator: Generator) -> np.ndarray:
    """Add a few small, sharp, low-contrast patches, like defective pixels and compression artifacts.

    Args:
        image: The crop.
        generator: The random generator of this crop.
    """
    patch_size = min(_NOISE_PATCH_SIZE, len(image))
    noise = np.zeros(image.shape[:2], np.float32)
    offsets = np.arange(patch_size) - (patch_size - 1) / 2
    for _ in range(generator.integers(_MAX_NOISE_PATCHES) + 1):
        sigmas = generator.uniform(0.7, 3.5, (2, 1))
        window_y, window_x = np.exp(-((offsets / sigmas) ** 2) / 2)
        texture = generator.standard_normal(generator.integers(4, _NOISE_PATCH_SIZE + 1, 2))
        patch = np.outer(window_y, window_x) * cv2.resize(texture, (patch_size, patch_size))
        patch *= generator.uniform(*_NOISE_PATCH_RANGE) / (patch.max(initial=0) - patch.min(initial=0))
        top, left = generator.integers(len(image) - patch_size + 1, size=2)
        noise[top : top + patch_size, left : left + patch_size] = patch
    return image + cv2.merge([noise] * 3)


def add_line_distractor(image: np.ndarray, labels: np.ndarray, generator: Generator) -> np.ndarray:
    """Draw a line from the bottom that ends in short branches, like a lamp post, an antenna or a twig.

    The tip alone resembles a drone, so the network has to use the context.

    Args:
        image: The crop.
        labels: (H, W) labels. If a line would cover a nonzero label, ``image`` is returned unchanged.
        generator: The random generator of this crop.
    """
    size = len(image)
    tip = size * generator.uniform((0.15, 0.15), (0.85, 0.7))
    direction = make_unit_vector(np.pi / 2 + generator.uniform(-0.8, 0.8) * generator.integers(2))
    segments = [(tip, tip + 2 * size * direction, generator.integers(1, 3))]
    for branch_index in range(generator.integers(1, 6)):
        # The first branch starts at the tip, and may be thicker.
        distance = generator.uniform(0, 25)
        start = tip if branch_index == 0 else tip + direction * distance
        end = start + make_unit_vector(generator.uniform(0, 2 * np.pi)) * generator.uniform(4, 22)
        max_thickness = 4 if branch_index == 0 else 2
        segments.append((start, end, generator.integers(1, max_thickness + 1)))
    canvas = np.zeros(labels.shape, np.uint8)
    for start, end, thickness in segments:
        cv2.line(
            canvas, start.astype(int).tolist(), end.astype(int).tolist(), (255,), int(thickness), cv2.LINE_AA
        )
    coverage = cv2.GaussianBlur(canvas, (5, 5), generator.uniform(0.5, 1.3))
    if labels[coverage > 0].any():
        return image
    opacity = coverage[..., None] * np.float32(generator.uniform(0.3, 1) / 255)
    line_level = 255 * float(generator.integers(2))
    return image + opacity * (line_level - image)


def add_sensor_noise(image: np.ndarray, jitter: float, generator: Generator) -> np.ndarray:
    """Add grayscale Gaussian noise to 30% of the crops.

    Args:
        image: The crop.
        jitter: The standard deviation is uniform from 0 to ``10 * jitter`` levels.
        generator: The random generator of this crop.
    """
    if generator.random() >= _SENSOR_NOISE_PROBABILITY:
        return image
    noise = generator.standard_normal(image.shape[:2], np.float32) * generator.uniform(0, 10 * jitter)
    return image + cv2.merge([noise] * 3)
