import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from tests.thindyunet.realtime.frame_helpers import create_frame
from thindyunet.realtime.crops import RealtimeCropDataset


def create_dataset(frames=None, *, focus=1, distractors=0, pixel_noise=0, invert=0, jitter=0):
    return RealtimeCropDataset(
        frames or [create_frame()],
        crop=32,
        batch=2,
        seed=0,
        scale=(0.7, 1.5),
        flip=0.5,
        jitter=jitter,
        focus_probability=focus,
        clutter_probability=distractors,
        blob_probability=distractors,
        line_probability=distractors,
        pixel_noise_probability=pixel_noise,
        invert_probability=invert,
    )


def sample_crops(count, **options):
    dataset = create_dataset(**options)
    return [dataset[index] for index in range(count)]


def test_crops_warp_labels_with_image():
    crops = sample_crops(90)
    dark_mask = np.array([crop["image"][..., 0] < 50 for crop in crops])
    drone_mask = np.array([crop["labels"] == 1 for crop in crops])
    assert (dark_mask & drone_mask).sum() / (dark_mask | drone_mask).sum() > 0.95


def test_crops_target_drones_and_distractors():
    crops = sample_crops(90)
    assert np.mean([(crop["labels"] == 1).any() for crop in crops]) == pytest.approx(2 / 3, abs=0.15)
    assert np.mean([crop["image"].max() > 200 for crop in crops]) > 0.15
    assert np.mean([crop["labels"].any() for crop in sample_crops(30, focus=0)]) < 0.2


def test_crops_invert_levels():
    expected = 255 - create_dataset()[0]["image"]
    np.testing.assert_allclose(create_dataset(invert=1)[0]["image"], expected, atol=1)


def test_crops_depend_only_on_index():
    one_pixel = SimpleNamespace(image=np.zeros((1, 1, 3), np.uint8), labels=np.full((1, 1), 255, np.uint8))
    frames = [create_frame(), one_pixel]
    dataset = create_dataset(frames, distractors=1, pixel_noise=1, invert=0.5, jitter=0.4)
    dataset_copy = pickle.loads(pickle.dumps(dataset))
    expected = [dataset[index] for index in range(20)]
    for index in reversed(range(20)):
        np.testing.assert_equal(dataset_copy[index], expected[index])
    assert set(np.unique([crop["labels"] for crop in expected])) == {0, 1, 255}


def test_crops_pixel_noise_is_local_and_unlabeled():
    for clean, noisy in zip(sample_crops(20), sample_crops(20, pixel_noise=1), strict=True):
        np.testing.assert_equal(noisy["labels"], clean["labels"])
        assert 0 < (np.abs(noisy["image"].astype(int) - clean["image"]) > 3).mean() < 0.3
