"""Pairing of images with masks."""

import shutil

import pytest

from tests.datasets import DRONE_IMAGE, DRONE_MASK, list_sample_names, open_layout
from uavseg.errors import UserError


def test_pairing_removes_mask_suffix_and_reports_unpaired_files(scene_root):
    masks = scene_root / "train/masks"
    (masks / "0.png").rename(masks / "0_mask.png")
    (masks / "1.png").rename(masks / "other.png")
    index = open_layout("folder", scene_root)
    assert list_sample_names(index, "train") == ["0", "2"]
    assert "1.png" in index.notes[0]
    assert "other.png" in index.notes[1]


@pytest.mark.parametrize(
    ("original", "copy"),
    [("val/images/3.png", "val/images/3.jpg"), ("val/masks/3.png", "val/masks/3_mask.png"), ("val", "valid")],
)
def test_pairing_rejects_ambiguous_names(scene_root, original, copy):
    copy_path = shutil.copy if "." in original else shutil.copytree
    copy_path(scene_root / original, scene_root / copy)
    with pytest.raises(UserError, match="Rename or remove one"):
        open_layout("folder", scene_root)


def test_pairing_reports_unpaired_clip_files(drone_root):
    (drone_root / DRONE_MASK).rename(drone_root / DRONE_MASK.replace("3_mask", "9_mask"))
    index = open_layout("drones", drone_root)
    assert len(index.splits["val"]) == 1
    assert str(drone_root / DRONE_IMAGE) in index.notes[0]
    assert "lack of an image: 1" in index.notes[1]


def test_pairing_rejects_ambiguous_clip_files(drone_root):
    shutil.copy(drone_root / DRONE_MASK, drone_root / DRONE_MASK.replace("_mask", ""))
    with pytest.raises(UserError, match="belong to the same sample"):
        open_layout("drones", drone_root)
