"""The samples and mask formats of the ``drones`` layout."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.datasets import DRONE_IMAGE, DRONE_MASK, make_palette_image, open_layout
from uavseg.data.layouts.drones import Drones
from uavseg.errors import UserError

DRONE_LABELS = cv2.circle(np.zeros((24, 32), np.uint8), (12, 10), 5, 1, cv2.FILLED)


def find_sample(drone_root):
    samples = open_layout("drones", drone_root).splits["val"]
    return next(sample for sample in samples if sample.image == drone_root / DRONE_IMAGE)


def read_sample_labels(drone_root):
    return open_layout("drones", drone_root).read_sample(find_sample(drone_root))[1]


def test_drones_samples_have_modality_and_boxes(drone_root):
    sample = find_sample(drone_root)
    assert (sample.name, sample.modality, sample.boxes) == ("flight/visible/3", "visible", None)
    (drone_root / "boxes.json").write_text(
        "\ufeff" + json.dumps({"format": 1, DRONE_IMAGE: [[1, 2, 3, 4.5]]}), "utf-8"
    )
    samples = open_layout("drones", drone_root).splits["val"]
    assert [(sample.modality, sample.boxes) for sample in samples] == [
        ("infrared", None),
        ("visible", [[1, 2, 3, 4.5]]),
    ]
    assert samples[-1] == samples[1:][0]


@pytest.mark.parametrize(
    "stored_value", [np.uint8(1), np.uint8(255), np.uint16(65535), np.True_, np.uint8([255] * 3)]
)
def test_drones_decodes_nonzero_as_drone(drone_root, dataset_writer, stored_value):
    expected = dataset_writer.expected_labels[drone_root / DRONE_MASK]
    Image.fromarray(np.multiply.outer(expected, stored_value).astype(stored_value.dtype)).save(
        drone_root / DRONE_MASK
    )
    assert np.array_equal(read_sample_labels(drone_root), expected)


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(DRONE_LABELS * np.arange(1, 33, dtype=np.uint8)),
        Image.fromarray(DRONE_LABELS * np.uint8([1, 255] * 16)),
        make_palette_image(DRONE_LABELS, [(0, 0, 0), (128, 0, 0)]),
        make_palette_image(1 - DRONE_LABELS, [(255, 64, 64), (0, 0, 0)]),
        make_palette_image(1 - DRONE_LABELS, [(255, 255, 255), (0, 0, 0)]),
        Image.fromarray(np.dstack([255 * DRONE_LABELS] * 4)),
    ],
    ids=["instances", "retouched", "foreign palette", "black last", "white first", "transparent"],
)
def test_drones_accepts_unambiguous_masks(drone_root, mask):
    mask.save(drone_root / DRONE_MASK)
    assert np.array_equal(read_sample_labels(drone_root), DRONE_LABELS)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (Image.fromarray(cv2.resize(255 * DRONE_LABELS[::2, ::2], (32, 24))), "blended edges"),
        (Image.fromarray(cv2.blur(255 * DRONE_LABELS, (3, 3))).convert("RGB"), "blended edges"),
        (Image.fromarray(cv2.blur(255 * DRONE_LABELS, (3, 3))).quantize(), "blended edges"),
        (Image.fromarray(np.dstack([0 * DRONE_LABELS, 255 * DRONE_LABELS])), "alpha channel"),
        (make_palette_image(1 - DRONE_LABELS, [(255, 0, 0), (0, 0, 0)]), r"unknown color \(255, 0, 0\)"),
    ],
)
def test_drones_rejects_ambiguous_masks(drone_root, mask, cause):
    mask.save(drone_root / DRONE_MASK)
    with pytest.raises(UserError, match=f"3_mask.png.*{cause}"):
        read_sample_labels(drone_root)


def test_drones_is_partial_unless_published_size(drone_root, monkeypatch):
    index = open_layout("drones", drone_root)
    assert (index.is_partial, index.notes) == (True, [])
    monkeypatch.setattr(Drones, "published_sizes", {"train": 3, "val": 2})
    assert not open_layout("drones", drone_root).is_partial


def test_drones_reads_real_data(real_data_directory):
    index = open_layout("drones", real_data_directory / "drones")
    assert {split: len(samples) for split, samples in index.splits.items()} == {
        "train": 874,
        "val": 158,
        "test": 214,
    }
    assert sum(len(sample.boxes) for sample in index.splits["test"]) == 196
