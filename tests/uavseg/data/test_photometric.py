import numpy as np
import pytest

from uavseg.data.photometric import (
    add_clutter,
    add_gaussian_blob,
    add_line_distractor,
    add_pixel_noise,
    distort_image,
)

GRAY_RAMP = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, axis=2)


def test_distractors_keep_drone_visible():
    generator = np.random.default_rng(0)
    labels = np.zeros((64, 64), np.uint8)
    labels[28:36, 28:36] = 1
    image = (120 + 20 * labels[..., None].repeat(3, 2)).astype(np.float32)

    texture = generator.integers(0, 256, image.shape, np.uint8)
    clutter = np.array([add_clutter(image, labels, texture, generator) - image for _ in range(20)])
    assert 3 < clutter.std(axis=(1, 2, 3)).max() < 20 / 4 * 1.15

    line_masks = np.array([add_line_distractor(image, labels, generator) != image for _ in range(20)])
    assert line_masks.any()
    assert not line_masks[:, labels == 1].any()

    blobs = np.array([add_gaussian_blob(image, generator) - image for _ in range(20)])
    assert blobs.any(axis=(1, 2, 3)).all()
    assert np.abs(np.diff(blobs, axis=1)).max() < 20


@pytest.mark.parametrize("size", [8, 96])
def test_pixel_noise_is_low_contrast_and_gray(size):
    generator = np.random.default_rng(0)
    image = np.full((size, size, 3), 120, np.float32)
    noise = np.array([add_pixel_noise(image, generator) - image for _ in range(50)])
    amplitudes = np.abs(noise).max(axis=(1, 2, 3))
    assert 4.9 < amplitudes.min() < 20 < amplitudes.max() < 40.1
    assert not np.ptp(noise, axis=3).any()


def test_distort_image_is_identity_at_zero_probability():
    assert np.array_equal(distort_image(GRAY_RAMP, 0, np.random.default_rng(0)), GRAY_RAMP)


@pytest.mark.parametrize("seed", range(10))
def test_distort_image_is_monotonic(seed):
    image = distort_image(GRAY_RAMP, 1, np.random.default_rng(seed))
    assert (np.diff(image.astype(int), axis=1) >= 0).all()
