import numpy as np
import pytest

from tests.videos import draw_texture
from uavseg.runtime.history import FrameHistory, GrayFrame, build_motion_image, estimate_camera_shift

BLANK = np.zeros((8, 8), np.uint8)


def list_ages(timestamps):
    history = FrameHistory()
    for seconds in timestamps:
        frames = history.add_frame(GrayFrame(BLANK, seconds))
    return [timestamps[-1] - frame.seconds for frame in frames], history


@pytest.mark.parametrize(
    ("frame_rate", "expected"),
    [(30, [0, 0.1, 0.2, 0.3]), (1000, [0, 0.1, 0.2, 0.3]), (5, [0, 0.2]), (3, [0, 1 / 3]), (1, [0])],
)
def test_history_selects_frames_by_time(frame_rate, expected):
    ages, history = list_ages(np.arange(2 * frame_rate) / frame_rate)
    assert ages == pytest.approx(expected, abs=0.01)
    assert len(history._frames) < 25


def test_history_is_cleared_by_earlier_timestamp_or_other_size():
    ages, history = list_ages([0.0, 0.1, 0.2, 0.15])
    assert ages == [0]
    assert len(history.add_frame(GrayFrame(BLANK[:4], 0.25))) == 1


def test_frame_does_not_alias_reused_buffer():
    buffer = BLANK.copy()
    frame = GrayFrame(buffer)
    buffer += 9
    assert not frame.pixels.any()


@pytest.mark.parametrize("shift", [(0, 0), (9, 0), (-14, 6), (3, -11)], ids=str)
def test_motion_image_cancels_camera_shift_and_keeps_object(shift):
    scene = draw_texture((300, 380), seed=0) // 2
    right, down = shift
    past = GrayFrame(scene[20:276, 20:340], 0.0)
    current = GrayFrame(scene[20 - down : 276 - down, 20 - right : 340 - right], 0.1)
    current.pixels[100:104, 50:56] += 70
    assert estimate_camera_shift(current, past) == shift
    expected = np.full((256, 320), 128)
    expected[100:104, 50:56] += 70
    np.testing.assert_array_equal(
        build_motion_image([current, past]), np.dstack([expected, current.pixels, expected])
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (40, 40)], ids=str)
def test_motion_image_of_uniform_frames_has_no_difference(shape):
    frames = [GrayFrame(np.full(shape, 7, np.uint8), seconds) for seconds in (0.1, 0.0)]
    for frame_count in (1, 2):
        assert (build_motion_image(frames[:frame_count]) == [128, 7, 128]).all()
