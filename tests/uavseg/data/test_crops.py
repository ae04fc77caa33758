"""The size, alignment and determinism of training crops."""

import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.datasets import open_layout
from uavseg.config.schemas import AugmentationSettings
from uavseg.data.augmentation import CropAugmenter
from uavseg.data.crops import PADDING_COLOR, CropDataset
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX


def make_frame(labels):
    """Build a frame whose image and small-object mask both equal its labels."""
    return SimpleNamespace(image=np.dstack([labels * 200] * 3), labels=labels, small=labels)


def make_checkerboard(height, width):
    rows, columns = np.indices((height, width)) // 7
    return make_frame(((rows + columns) % 2).astype(np.uint8))


def are_items_equal(first, second):
    return all(np.array_equal(first[key], second[key]) for key in ("image", "labels", "small"))


@pytest.mark.parametrize("shape", [(200, 300), (20, 300), (1, 1)])
def test_crop_dataset_pads_with_ignore_index(shape):
    crops = CropDataset([make_checkerboard(*shape)], crop=48, batch=2, seed=0)
    for item in (crops[index] for index in (*range(8), 10**12)):
        assert [array.shape for array in item.values()] == [(48, 48, 3), (48, 48), (48, 48)]
        assert all(array.dtype == np.uint8 and array.flags.writeable for array in item.values())
        padding = item["labels"] == IGNORE_INDEX
        assert padding.any() == (shape[0] < 24)
        assert not padding.all()
        assert (item["image"][padding] == PADDING_COLOR).all()
        assert np.array_equal(item["small"], item["labels"] == 1)


@pytest.mark.parametrize("scale_factor", [0.5, 0.73, 1.0, 1.37, 2.0])
def test_crop_dataset_aligns_labels_with_image(scale_factor):
    rows, columns = np.indices((60, 60), np.uint8)
    frame = SimpleNamespace(image=np.dstack([4 * rows, 4 * columns, rows]), labels=rows, small=columns)
    crops = CropDataset([frame], crop=30, batch=1, seed=0, scale=(scale_factor, scale_factor), jitter=0)
    for item in (crops[index] for index in range(6)):
        # Each pixel holds its own source position, interpolated in the image and rounded in the masks.
        offsets = item["image"][..., :2] / 4 - np.dstack([item["labels"], item["small"]])
        assert np.abs(offsets).max() <= 0.5
        assert scale_factor == 0.5 or np.abs(offsets.mean(axis=(0, 1))).max() < 0.1
        assert np.ptp(item["labels"]) == pytest.approx(30 / scale_factor - 1, abs=1.5)


def test_crop_dataset_depends_only_on_seed_and_index(scene_root, cache_dir):
    frames = prepare_dataset(open_layout("folder", scene_root), cache_dir).splits["train"]
    transforms = [{"_target_": "albumentations.GaussNoise"}]
    settings = AugmentationSettings([1, 1], 0, 0, 0.5, rotate90=1, clutter=0.5, transforms=transforms)
    crops = CropDataset(frames, crop=16, batch=2, seed=0, augmenter=CropAugmenter(settings, 16))
    expected = [crops[index] for index in range(6)]
    restored = pickle.loads(pickle.dumps(crops))
    assert all(are_items_equal(restored[index], expected[index]) for index in reversed(range(6)))
    assert not are_items_equal(CropDataset(frames, crop=16, batch=2, seed=1)[0], expected[0])
    assert len({item["image"].tobytes() for item in expected}) == 6

    loader = torch.utils.data.DataLoader(crops, batch_size=None, sampler=range(6), num_workers=1)
    assert all(
        are_items_equal(item, expected_item) for item, expected_item in zip(loader, expected, strict=True)
    )


def test_crop_dataset_preserves_global_random_state():
    def get_random_state():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002

    before = get_random_state()
    CropDataset([make_checkerboard(40, 40)], crop=16, batch=1, seed=0)[3]
    assert get_random_state() == before


def test_crop_dataset_shuffles_each_epoch():
    frames = [make_frame(np.full((40, 40), index, np.uint8)) for index in range(7)]
    crops = CropDataset(frames, crop=8, batch=3, seed=0)
    frame_indices = [int(crops[index]["labels"][0, 0]) for index in range(14)]
    assert sorted(frame_indices[:7]) == sorted(frame_indices[7:]) == list(range(7))
    assert frame_indices[:7] != frame_indices[7:]


def test_crop_dataset_toggles_flip_and_jitter():
    frame = make_checkerboard(14, 14)

    def crop_image(**options):
        return CropDataset([frame], crop=14, batch=1, seed=0, scale=(1, 1), **options)[0]["image"]

    assert np.array_equal(crop_image(flip=0, jitter=0), frame.image)
    assert np.array_equal(crop_image(flip=1, jitter=0), frame.image[:, ::-1])
    assert not np.array_equal(crop_image(flip=0), frame.image)


@pytest.mark.parametrize(
    "option", [{"crop": 0}, {"scale": (2, 1)}, {"scale": (0, 1)}, {"flip": 2}, {"jitter": -1}]
)
def test_crop_dataset_rejects_invalid_options(option):
    with pytest.raises(UserError):
        CropDataset([make_checkerboard(8, 8)], **{"crop": 8, "batch": 1, "seed": 0, **option})
