"""Color augmentation that keeps a network from recognizing a class by its color in the training flights."""

import cv2
import numpy as np

from uavseg.utils.arrays import count_labels

_HUE_SHIFT_PROBABILITY = 0.7
_HUE_DEVIATION = 25  # Of the 256 levels of the hue circle.
_MIN_SATURATION_FACTOR = 0.1
_LOG_GAIN_DEVIATION = 0.25
_CHANNEL_MIXING_DEVIATION = 0.07
_BRIGHTNESS_DEVIATION = 12
_TINT_DEVIATION = 5


def recolor_classes(image: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shift the hue and lower the saturation of an image, then give each class its own affine color map.

    Args:
        image: uint8 RGB (H, W, 3). The result has the same shape and type.
        labels: (H, W) uint8 class ids.
        generator: The source of randomness.
    """
    if generator.random() < _HUE_SHIFT_PROBABILITY:
        levels = np.arange(256)
        hues = (levels + round(generator.normal(0, _HUE_DEVIATION))) % 256
        saturations = levels * generator.uniform(_MIN_SATURATION_FACTOR, 1)
        lookup_table = np.dstack([hues, saturations, levels]).astype(np.uint8)
        hsv_image = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), lookup_table)
        image = cv2.cvtColor(hsv_image, cv2.COLOR_HSV2RGB_FULL)
    result = np.empty_like(image)
    for class_id in np.flatnonzero(count_labels(labels)):
        matrix = np.eye(3) * np.exp(generator.normal(0, _LOG_GAIN_DEVIATION))
        matrix += generator.normal(0, _CHANNEL_MIXING_DEVIATION, (3, 3))
        offsets = generator.normal(0, _BRIGHTNESS_DEVIATION) + generator.normal(0, _TINT_DEVIATION, 3)
        recolored = cv2.transform(image, np.column_stack([matrix, offsets]))
        cv2.copyTo(recolored, (labels == class_id).view(np.uint8), result)
    return result
