import numpy as np
import pytest

from tests.videos import draw_clip, draw_texture
from uavseg.runtime.history import GrayFrame
from uavseg.runtime.patches import encode_patches, extract_aligned_patches, extract_window


def test_window_at_unit_step_equals_slice():
    image = draw_texture((40, 50), seed=0)
    np.testing.assert_array_equal(extract_window(image, np.array([30, 20]), 1, 8), image[16:24, 26:34])


def test_patches_follow_accelerating_object_to_subpixel():
    rows, columns = np.mgrid[:80, :160] + 0.5
    centers = [(20, 40), (35.3, 42.6), (60.5, 41.2), (95.8, 30.4)]
    frames = [
        GrayFrame((200 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)).astype(np.uint8))
        for x, y in centers
    ]
    for patch in extract_aligned_patches(frames, [12, 32, 16, 16]):
        centroid = [np.average(axis, weights=patch) for axis in np.mgrid[:32, :32]]
        assert centroid == pytest.approx([15.5, 15.5], abs=0.15)


def test_encoded_deviation_shows_wing_beats_only():
    deviations = {}
    for class_name in ("drone", "bird"):
        images, boxes = draw_clip(class_name, seed=0)
        patches = extract_aligned_patches([GrayFrame(image) for image in images[5:1:-1]], boxes[5])
        deviations[class_name] = int(encode_patches(patches[None])[..., 2].max()) - 128
    assert deviations["bird"] > 3 * deviations["drone"]


def test_encoding_ignores_brightness_and_has_no_deviation_for_one_frame():
    patches = draw_texture((32, 32), seed=1)[None, None] // 2
    encoded = encode_patches(patches)
    assert np.abs(encode_patches(patches + 100).astype(int) - encoded).max() <= 1
    assert (encoded[..., 0] == encoded[..., 1]).all() and (encoded[..., 2] == 128).all()
