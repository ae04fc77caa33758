import numpy as np
import pytest

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8


def test_convert_to_rgb8_preserves_outlier_and_background_contrast():
    frame = np.random.default_rng(0).normal(29_500, 20, (120, 160)).astype(np.uint16)
    frame[50:52, 80:82] = 40_000
    gray = convert_to_rgb8(frame)[..., 0]
    background = gray[frame < 40_000]
    assert background.std() > 30
    assert gray[50, 80] > background.max() + 25


def test_convert_to_rgb8_preserves_outlier_on_constant_background():
    frame = np.full((100, 100), 7000, np.uint16)
    assert np.ptp(convert_to_rgb8(frame)) == 0
    frame[3, 3] += 5
    assert np.ptp(convert_to_rgb8(frame)) > 200


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 1), (2, 3, 3), (2, 3, 4)])
def test_convert_to_rgb8_returns_three_uint8_channels(shape, dtype):
    image = convert_to_rgb8(np.ones(shape, dtype))
    assert (image.shape, image.dtype) == ((*shape[:2], 3), np.uint8)


@pytest.mark.parametrize(
    "array",
    [np.zeros((4, 4)), np.zeros((4, 4), int), np.zeros((3, 8, 8), "u1"), np.zeros((0, 4), "u1"), [[1]], None],
)
def test_convert_to_rgb8_rejects_unsupported_arrays(array):
    with pytest.raises(UserError):
        convert_to_rgb8(array)
