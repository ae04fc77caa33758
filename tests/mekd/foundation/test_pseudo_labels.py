"""The teacher's cached masks must stay aligned with the image under zoom, flip and padding."""

import cv2
import numpy as np
import pytest

from mekd.foundation import pseudo_labels
from mekd.foundation.pseudo_labels import MixedCropDataset, compute_pseudo_labels
from uavseg.config.schemas import AugmentationSettings
from uavseg.data.augmentation import CropAugmenter
from uavseg.data.crops import PADDING_COLOR, CropDataset
from uavseg.data.store import ArrayStore
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import IGNORE_INDEX, Classes

MODEL_INFO = ModelInfo("none", {}, Classes(("r", "g", "b"), ((9, 0, 0), (0, 9, 0), (0, 0, 9))), "folder")


class ColorEngine:
    """A teacher whose logits are the RGB values, so the expected labels follow from any crop."""

    precision = "float32"
    batch_pixels = 1
    call_count = 0

    def __call__(self, tiles):
        self.call_count += 1
        return np.stack([convert_to_logits(tile) for tile in tiles])


def convert_to_logits(image):
    logits = cv2.resize(image / np.float32(32), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return logits.transpose(2, 0, 1)


def label_random_frame(cache_directory, size, engine, teacher_digest="teacher"):
    colors = np.random.default_rng(0).integers(0, 256, (size[0] // 25, size[1] // 25, 3), np.uint8)
    image, _ = ArrayStore(cache_directory).get_or_compute(
        "image", lambda: (cv2.resize(colors, size[::-1]), {})
    )
    teacher = Segmenter(engine, MODEL_INFO)
    return compute_pseudo_labels(teacher, teacher_digest, [image], cache_directory)


def build_crop_dataset(frames, distortion_probability=0, **options):
    labeled_crops = CropDataset(
        [], distortion=distortion_probability, crop=64, batch=2, seed=0, jitter=0, **options
    )
    return MixedCropDataset(labeled_crops, frames, pseudo_labeled_count=2)


def test_pseudo_labels_align_with_crop(tmp_path):
    dataset = build_crop_dataset(label_random_frame(tmp_path, (203, 301), ColorEngine()))
    for index in range(20):
        crop = dataset[index]
        assert (crop["labels"] == crop["image"].argmax(axis=2)).mean() > 0.9


def test_pseudo_labels_ignore_padding(tmp_path):
    dataset = build_crop_dataset(label_random_frame(tmp_path, (50, 75), ColorEngine()), scale=(0.5, 0.6))
    for index in range(6):
        padding_mask = (dataset[index]["image"] == PADDING_COLOR).all(axis=2)
        assert padding_mask.any()
        assert np.array_equal(dataset[index]["labels"] == IGNORE_INDEX, padding_mask)


def test_distortion_affects_only_image(tmp_path):
    frames = label_random_frame(tmp_path, (203, 301), ColorEngine())
    original_crop = build_crop_dataset(frames, distortion_probability=0, flip=0)[0]
    distorted_crop = build_crop_dataset(frames, distortion_probability=1, flip=0)[0]
    assert np.array_equal(original_crop["labels"], distorted_crop["labels"])
    assert np.abs(original_crop["image"].astype(int) - distorted_crop["image"]).mean() > 3


@pytest.mark.parametrize(("teacher_digest", "expected_call_count"), [("teacher", 1), ("other", 2)])
def test_pseudo_labels_are_cached_per_teacher(teacher_digest, expected_call_count, tmp_path):
    engine = ColorEngine()
    label_random_frame(tmp_path, (50, 75), engine)
    label_random_frame(tmp_path, (50, 75), engine, teacher_digest)
    assert engine.call_count == expected_call_count


@pytest.mark.parametrize("edited_component", ["evaluation", "architecture/none"])
def test_source_edit_invalidates_cached_pseudo_labels(edited_component, tmp_path, monkeypatch):
    engine = ColorEngine()
    label_random_frame(tmp_path, (50, 75), engine)
    hash_component = pseudo_labels.hash_component
    monkeypatch.setattr(
        pseudo_labels,
        "hash_component",
        lambda name: "new" if name == edited_component else hash_component(name),
    )
    label_random_frame(tmp_path, (50, 75), engine)
    assert engine.call_count == 2


def test_pseudo_labels_follow_geometric_transforms(tmp_path):
    rotation = {"_target_": "albumentations.Rotate", "p": 1}
    settings = AugmentationSettings([1, 1], 0, 0, 0.5, rotate90=1, transforms=[rotation])
    frames = label_random_frame(tmp_path, (203, 301), ColorEngine())
    dataset = build_crop_dataset(frames, augmenter=CropAugmenter(settings, 64))
    for index in range(5):
        crop = dataset[index]
        is_valid = crop["labels"] != 255
        assert not is_valid.all()
        assert (crop["labels"] == crop["image"].argmax(axis=2))[is_valid].mean() > 0.9
