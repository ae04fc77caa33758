"""Rendering of masks."""

import numpy as np

from tests.uavseg.runtime.helpers import (
    CLASSES,
)
from uavseg.runtime.drawing import colorize_mask, overlay_mask
from uavseg.structures import IGNORE_INDEX


def test_drawing_uses_class_colors_and_skips_ignored_pixels():
    mask, image = np.uint8([[0, 1, IGNORE_INDEX]]), np.full((1, 3, 3), 40, np.uint8)
    assert colorize_mask(mask, CLASSES).tolist() == [[[200, 0, 0], [0, 100, 0], [0, 0, 0]]]
    assert overlay_mask(image, mask, CLASSES).tolist() == [[[120, 20, 20], [20, 70, 20], [40, 40, 40]]]
