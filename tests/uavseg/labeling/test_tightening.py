import numpy as np
import pytest

from tests.uavseg.data.annotations.reader_helpers import draw_image
from uavseg.labeling.tightening import tighten_box

LOOSE_BOX = np.array([20, 10, 60, 40])


@pytest.mark.parametrize("level", [200, 20])
def test_tighten_box_ignores_horizon(level):
    image = np.random.default_rng(0).integers(98, 103, (60, 80, 3), dtype=np.uint8)
    image[34:] = 130
    image[14:20, 42:55] = level
    assert tighten_box(image, LOOSE_BOX).tolist() == [42, 14, 55, 20]


def test_tighten_box_includes_bright_and_dark_parts():
    image = np.full((60, 80, 3), 120, np.uint8)
    image[20:24, 30:36] = 240
    image[20:24, 36:48] = 30
    assert tighten_box(image, LOOSE_BOX).tolist() == [30, 20, 48, 24]


def test_tighten_box_keeps_box_without_contrast():
    image = np.full((60, 80, 3), 120, np.uint8)
    assert tighten_box(image, LOOSE_BOX).tolist() == LOOSE_BOX.tolist()
    image[:, ::2] = 20
    image[20:23, 31] = 150
    assert tighten_box(image, LOOSE_BOX).tolist() == LOOSE_BOX.tolist()


def test_tighten_box_downsamples_large_box():
    image = draw_image((300, 200, 250, 120), size=(900, 700))
    margins = (tighten_box(image, np.array([100, 100, 800, 600])) - [300, 200, 550, 320]) * [-1, -1, 1, 1]
    assert margins.min() >= 0
    assert margins.max() <= 10
