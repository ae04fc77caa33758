import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.uavseg.data.annotations.reader_helpers import BOX, encode_coco, get_corners, read_source
from uavseg.data.annotations.readers import read_annotations
from uavseg.data.annotations.report import AnnotationReport
from uavseg.errors import UserError


@pytest.mark.parametrize(
    ("annotation_file", "directory", "path_pattern"),
    [
        ("annotations/instances_val2017.json", "val2017", "{}"),
        ("valid/_annotations.coco.json", "valid", "{}"),
        ("val.json", "pictures", "C:\\Users\\me\\pictures\\{}"),
    ],
)
def test_coco_reads_layouts(source, annotation_file, directory, path_pattern):
    names = ["a.jpg", "b.jpg", "crowd.jpg"]
    for name in names:
        source.write_image(f"{directory}/{name}")
    source.write_image("train2017/a.jpg")
    file_names = [path_pattern.format(name) for name in [*names, "missing.jpg"]]
    source.write_text(
        annotation_file, encode_coco(file_names, [{}, {"image_id": 2, "iscrowd": 1}], ["drone", "unused"])
    )
    frames, report = read_source(source, "coco")
    assert get_corners(frames) == [[BOX], []]
    assert {(frame.split, frame.source.parent.name) for frame in frames} == {("val", directory)}
    assert "missing.jpg" in report.skipped["the image is missing"][0]


def test_coco_normalizes_ids_and_class_names(source):
    source.write_image("a.png")
    content = {
        "images": [{"id": 7, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "Drone\0"}, {"id": "2", "name": "ｄｒｏｎｅ."}],
        "annotations": [
            {"image_id": 7.0, "category_id": category_id, "bbox": [1, 2, 3, 4]} for category_id in (1.0, 2)
        ],
    }
    source.write_text("boxes.json", json.dumps(content))
    (frame,) = read_annotations(source.root, "coco", AnnotationReport(), classes=["drone"])
    assert len(frame.boxes) == 2


def encode_rle(*rectangles, compressed=False):
    mask = np.zeros((60, 80), np.uint8, order="F")
    for x0, y0, x1, y1 in rectangles:
        mask[y0:y1, x0:x1] = 1
    if compressed:
        return {"size": [60, 80], "counts": coco_mask.encode(mask)["counts"].decode()}
    boundaries = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    return {"size": [60, 80], "counts": np.diff([0, *boundaries, mask.size]).tolist()}


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ({"iscrowd": 1, "segmentation": encode_rle(BOX)}, BOX),
        ({"iscrowd": 1, "segmentation": encode_rle(BOX, compressed=True), "bbox": []}, BOX),
        ({"iscrowd": 1, "segmentation": encode_rle((20, 12, 29, 24), (32, 12, 40, 24))}, BOX),
        ({"segmentation": encode_rle(BOX), "bbox": None}, BOX),
        ({"segmentation": encode_rle(BOX), "attributes": {"rotation": 90}}, BOX),
        ({"segmentation": [[20, 12, 30, 12, 30, 20], [35, 20, 40, 24, 35, 24]], "bbox": None}, BOX),
        ({"segmentation": [], "attributes": {"rotation": 90.0}}, [24, 8, 36, 28]),
        ({"attributes": {"rotation": "-30"}}, [18.34, 7.804, 41.66, 28.196]),
        (
            {"segmentation": [[20, 12, 40, 12, 40, 24, 20, 24]], "attributes": {"rotation": 90}},
            [24, 8, 36, 28],
        ),
        ({"segmentation": [[24, 8, 36, 8, 36, 28, 24, 28]], "attributes": {"rotation": 90}}, [24, 8, 36, 28]),
    ],
)
def test_coco_geometry_gives_bounds(source, annotation, expected):
    source.write_image("a.jpg")
    source.write_text("a.json", encode_coco(["a.jpg"], [annotation]))
    assert get_corners(read_source(source, "coco")[0]) == [[pytest.approx(expected, abs=1e-3)]]


def test_coco_skips_and_reports_crowds(source):
    names = ["box.jpg", "brush.jpg", "crowd.jpg", "swarm.jpg"]
    for name in names:
        source.write_image(name)
    swarm = encode_rle((20, 12, 23, 15), (37, 21, 40, 24))
    annotations = [
        {},
        {"image_id": 1, "iscrowd": 1, "segmentation": encode_rle(BOX), "attributes": {"occluded": False}},
        {"image_id": 2, "iscrowd": 1, "segmentation": encode_rle(BOX)},
        {"image_id": 3, "iscrowd": 1, "segmentation": swarm, "attributes": {"occluded": False}},
    ]
    source.write_text("a.json", encode_coco(names, annotations))
    frames, report = read_source(source, "coco")
    assert [frame.stem for frame in frames] == ["box", "brush"]
    assert "iscrowd=1" in report.warnings[0]
    assert "crowd.jpg and 1 more" in report.warnings[0]


@pytest.mark.parametrize("rle", [{"size": [60, 80], "counts": [5, 5]}, {"size": [0, 80], "counts": ""}])
def test_coco_rejects_malformed_rle(source, rle):
    source.write_image("a.jpg")
    source.write_text("a.json", encode_coco(["a.jpg"], [{"iscrowd": 1, "segmentation": rle}]))
    with pytest.raises(UserError, match=r"a\.json as COCO: .*RLE mask"):
        read_source(source, "coco")


@pytest.mark.parametrize(
    ("name", "annotation"),
    [
        ("captions", {"caption": "A drone."}),
        ("panoptic", {"file_name": "a.png", "segments_info": []}),
        ("person_keypoints", {"category_id": 1, "bbox": [1, 1, 5, 5], "keypoints": [2, 2, 2]}),
    ],
)
def test_coco_skips_other_annotation_types(source, name, annotation):
    source.write_image("val2017/a.jpg")
    instances = encode_coco(["a.jpg"], [{}])
    source.write_text("annotations/instances_val2017.json", instances)
    other = json.loads(instances) | {"annotations": [{"image_id": 0, **annotation}]}
    source.write_text(f"annotations/{name}_val2017.json", json.dumps(other))
    frames, report = read_source(source, "coco")
    assert get_corners(frames) == [[BOX]]
    assert f"{name}_val2017.json" in report.format_messages()[-1]
