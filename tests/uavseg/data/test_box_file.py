"""Parsing of ``boxes.json``, and the lookup of its images."""

import json
import unicodedata

import pytest

from tests.datasets import DRONE_IMAGE, DRONE_MASK, open_layout
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError

TRAIN_IMAGE = "input/train/flight/visible/1.jpg"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Cannot read"),
        ("[]", "not a JSON object"),
        ('{"elsewhere/3.jpg": []}', "names none of the images"),
        (json.dumps({DRONE_IMAGE: [1, 2, 3, 4]}), r"has \[1, 2, 3, 4\] for"),
        (json.dumps({DRONE_IMAGE: [[0, 0, 0, 0]]}), r"has \[\[0, 0, 0, 0\]\] for"),
        ('{"format": 2}', "Upgrade"),
    ],
)
def test_box_file_rejects_malformed_content(drone_root, cache_dir, text, cause):
    (drone_root / "boxes.json").write_text(text)
    with pytest.raises(UserError, match=rf"boxes\.json.*{cause}|{cause}.*boxes\.json"):
        prepare_dataset(open_layout("drones", drone_root), cache_dir)


@pytest.mark.parametrize(
    "key",
    [
        "input/valid/flight/visible/été.jpg",
        "Input/val/Flight/visible/ÉTÉ.JPG",
        " .\\input\\val\\flight\\visible\\été.jpg ",
        unicodedata.normalize("NFD", "input/val/flight/visible/été.jpg"),
    ],
)
def test_box_file_normalizes_image_paths(drone_root, key):
    for name in (DRONE_IMAGE, DRONE_MASK):
        (drone_root / name).rename(drone_root / name.replace("3", "été"))
    (drone_root / "labels/val/flight").rename(drone_root / "labels/val/FLIGHT")
    (drone_root / "boxes.json").write_text(json.dumps({"format": 1.0, TRAIN_IMAGE: [], key: [[1, 2, 3, 4]]}))
    assert open_layout("drones", drone_root).splits["val"][-1].boxes == [[1, 2, 3, 4]]


@pytest.mark.parametrize("second_key", [DRONE_IMAGE, DRONE_IMAGE.upper()])
def test_box_file_rejects_conflicting_entries(drone_root, cache_dir, second_key):
    (drone_root / "boxes.json").write_text(
        f'{{"{DRONE_IMAGE}": [[1, 2, 3, 4]], "{second_key}": [[5, 6, 7, 8]]}}'
    )
    with pytest.raises(UserError, match="two entries"):
        prepare_dataset(open_layout("drones", drone_root), cache_dir)
