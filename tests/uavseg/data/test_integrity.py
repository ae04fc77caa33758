"""Invalid samples and splits are rejected before training."""

import json

import numpy as np
import pytest

from tests.datasets import DRONE_IMAGE, open_layout, save_image
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError


def test_size_mismatch_names_both_files(prepare_scenes, scene_root):
    save_image(scene_root / "val/images/3.png", np.zeros((32, 24, 3), np.uint8))
    with pytest.raises(UserError, match=r"masks.3\.png is 32×24.*images.3\.png is 24×32.*EXIF"):
        prepare_scenes()


def test_unreadable_image_is_named(prepare_scenes, scene_root):
    (scene_root / "val/images/4.png").write_text("not an image")
    with pytest.raises(UserError, match=r"4\.png is not a readable image"):
        prepare_scenes()


def test_check_labeled_pixels_rejects_ignored_split(prepare_scenes, scene_root):
    for mask in (scene_root / "val/masks").iterdir():
        save_image(mask, np.full((24, 32, 3), 9, np.uint8))
    with pytest.raises(UserError, match="Every pixel of the val masks"):
        prepare_scenes()


def test_absent_class_logs_warning(dataset_writer, tmp_path, cache_dir, capsys):
    prepare_dataset(open_layout("udd6", dataset_writer.write_udd5(tmp_path / "renamed")), cache_dir)
    assert "contains roof" in capsys.readouterr().err


@pytest.mark.parametrize("outside_box", [[32, 2, 5, 5], [2, -5, 5, 5]])
def test_box_outside_image_is_rejected(drone_root, cache_dir, outside_box):
    (drone_root / "boxes.json").write_text(json.dumps({DRONE_IMAGE: [[-2, 20, 5, 9]]}))
    prepare_dataset(open_layout("drones", drone_root), cache_dir)
    (drone_root / "boxes.json").write_text(json.dumps({DRONE_IMAGE: [outside_box]}))
    index = open_layout("drones", drone_root)
    message = r"outside .*3\.jpg, which is 32×24"
    with pytest.raises(UserError, match=message):
        prepare_dataset(index, cache_dir)
    with pytest.raises(UserError, match=message):
        index.read_sample(index.splits["val"][-1])
