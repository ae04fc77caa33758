"""The classes, labels and splits of exports with mask files."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.datasets import list_sample_names, open_layout, save_image
from tests.uavseg.data.annotations.export_helpers import draw_expected_labels, read_first_labels
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX

LABELS = draw_expected_labels()
COLORS = np.array([[0, 0, 0], [250, 50, 83], [61, 245, 61]], np.uint8)
ROBOFLOW_TABLE = "Pixel Value, Class\n0, background\n1, road\n2, roof"


def write_voc_sample(source, stem, mask=LABELS):
    source.write_image(f"JPEGImages/{stem}.jpg")
    image = Image.fromarray(mask)
    if mask.ndim == 2:
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[9] * 756, 224, 224, 192])
    image.save(source.prepare_path(f"SegmentationClass/{stem}.png"))


@pytest.mark.parametrize("background_line", ["background:0,0,0::\n", ""])
def test_cvat_masks_use_label_map(source, background_line):
    write_voc_sample(source, "a", COLORS[LABELS])
    source.write_text(
        "labelmap.txt", f"# label:color\n{background_line}road:250,50,83::\nroof:flat:61,245,61::\n"
    )
    index, labels = read_first_labels(source)
    assert index.classes.names == ("background", "road", "roof:flat")
    assert np.array_equal(index.classes.colors, COLORS)
    assert np.array_equal(labels, LABELS)


@pytest.mark.parametrize(
    ("file_name", "content", "expected_names"),
    [
        ("class_names.txt", "_background_\nroad\nroof", ("_background_", "road", "roof")),
        ("classes.csv", "name,id\nsoil,0\nroad,1\nroof,2", ("soil", "road", "roof")),
        (
            "Annotations/a.xml",
            "<annotation><object><name>bus</name></object></annotation>",
            ("background", "aeroplane", "bicycle"),
        ),
    ],
)
def test_voc_masks_use_indices_and_ignore_void(source, file_name, content, expected_names):
    expected = LABELS.copy()
    expected[0] = IGNORE_INDEX
    write_voc_sample(source, "a", expected)
    source.write_text(file_name, content)
    index, labels = read_first_labels(source)
    assert index.classes.names[:3] == expected_names
    assert np.array_equal(labels, expected)


def test_voc_masks_use_segmentation_lists(source):
    for stem in ("a", "b c", "d"):
        write_voc_sample(source, stem)
    source.write_text("class_names.txt", "background\nroad\nroof")
    lists = {
        "Main/train": "b c",
        "Segmentation/trainval": "a\nb c",
        "Segmentation/train": "a",
        "Segmentation/val": "b c",
    }
    for name, content in lists.items():
        source.write_text(f"ImageSets/{name}.txt", content)
    index = open_layout("folder", source.root)
    assert (list_sample_names(index, "train"), list_sample_names(index, "val")) == (["a", "d"], ["b c"])
    assert "Added to train" in index.notes[1]
    assert not index.overlaps


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no labelmap.txt or class_names.txt"),
        ({"labelmap.txt": "a:0,0,0::\nb:1,2::"}, "line 2 of .*labelmap.txt.* not three integers"),
        ({"labelmap.txt": "a:1,2,3::\nb:1,2,3::"}, "line 2: 'b' has the color .* like 'a'"),
        ({"labelmap.txt": "a:0,0,0::\nb,1,2,3::"}, "line 2 of .*labelmap.txt.* it is 'b,1,2,3::'"),
        ({"class_names.txt": "a\nb"}, "unknown id 2.*class_names.txt"),
        (
            {"ImageSets/Segmentation/train.txt": "a", "ImageSets/Segmentation/val.txt": "a"},
            "also in the train",
        ),
    ],
)
def test_voc_masks_name_invalid_file(source, files, message):
    write_voc_sample(source, "a")
    for name, content in files.items():
        source.write_text(name, content)
    with pytest.raises(UserError, match=message):
        read_first_labels(source)


def test_roboflow_masks_use_splits_and_one_table(source):
    for stem in ("train/a_jpg.rf.1", "valid/b_jpg.rf.2"):
        source.write_image(f"{stem}.jpg")
        save_image(source.root / f"{stem}_mask.png", LABELS)
        source.write_text(f"{stem.partition('/')[0]}/_classes.csv", ROBOFLOW_TABLE)
    index, labels = read_first_labels(source)
    assert index.classes.names == ("background", "road", "roof")
    assert list_sample_names(index, "val") == ["b_jpg.rf.2"]
    assert np.array_equal(labels, LABELS)

    source.write_text("valid/_classes.csv", ROBOFLOW_TABLE.replace("road", "path"))
    with pytest.raises(UserError, match=r"train.*_classes.csv and .*valid.*_classes.csv list different"):
        open_layout("folder", source.root)


@pytest.mark.parametrize("mask", [LABELS, np.dstack([LABELS] * 3)])
def test_supervisely_masks_use_display_colors(source, mask):
    source.write_image("ds0/img/a.jpg")
    save_image(source.root / "ds0/masks_machine/a.png", mask)
    source.write_text("obj_class_to_machine_color.json", json.dumps({"roof": [2, 2, 2], "road": [1, 1, 1]}))
    classes = [{"title": "roof", "color": "#3DF53D"}, {"title": "road", "color": "#FA3253"}]
    source.write_text("meta.json", json.dumps({"classes": classes}))
    index, labels = read_first_labels(source)
    assert index.classes.names == ("background", "road", "roof")
    assert np.array_equal(index.classes.colors, COLORS)
    assert np.array_equal(labels, LABELS)
