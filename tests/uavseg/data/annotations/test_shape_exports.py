"""The labels of exports with polygons and other shapes, and each tool's rules."""

import base64
import io
import json

import numpy as np
import pytest
import shapely.affinity
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from tests.datasets import open_layout
from tests.uavseg.data.annotations.export_helpers import (
    ROAD,
    ROOF,
    draw_expected_labels,
    encode_annotation,
    encode_polygon,
    encode_region,
    read_first_labels,
    write_coco,
    write_cvat,
    write_label_studio,
    write_labelme,
    write_scene,
)
from tests.uavseg.data.annotations.reader_helpers import get_corners, read_source
from tests.uavseg.data.annotations.test_run_length import BRUSH_RLE
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX

ELLIPSE = shapely.affinity.rotate(shapely.affinity.scale(shapely.Point(40, 30).buffer(1), 24, 12), 30)
BOX = shapely.box(20, 18, 60, 42)


@pytest.fixture(autouse=True)
def image(source):
    source.write_image("a.jpg")


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(np.array(pixels, np.uint8)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def assert_covers_region(labels, region, tolerance):
    """Assert that only pixels within ``tolerance`` of the region's outline are labeled differently."""
    rows, columns = np.indices(labels.shape) + 0.5
    assert labels[shapely.contains_xy(region.buffer(-tolerance), columns, rows)].all()
    assert not labels[~shapely.contains_xy(region.buffer(tolerance), columns, rows)].any()


@pytest.mark.parametrize(
    ("format_name", "outline_width", "rule"),
    [
        ("coco", 0, "later annotation covers"),
        ("yolo", 1, "smaller polygon covers"),
        ("labelme", 1, "later shape covers"),
        ("cvat", 0, "higher z_order"),
        ("label_studio", 0, "later region covers"),
    ],
)
def test_shape_export_applies_and_names_its_rules(source, format_name, outline_width, rule):
    write_scene(source, format_name)
    index, labels = read_first_labels(source)
    assert index.classes.names == ("background", "road", "roof")
    assert np.array_equal(labels, draw_expected_labels(outline_width))
    assert rule in index.notes[0]


@pytest.mark.parametrize("format_name", ["labelme", "cvat", "label_studio"])
def test_read_annotations_returns_shape_bounds(source, format_name):
    write_scene(source, format_name)
    frames, _ = read_source(source, format_name, classes=["roof"])
    assert get_corners(frames) == [[[40, 30, 60, 50]]]


def test_coco_polygons_match_pycocotools(source):
    polygons = np.random.default_rng(0).uniform(-10, 90, (2, 10)).round(1).tolist()
    write_coco(source, {"segmentation": polygons})
    union = coco_mask.merge(coco_mask.frPyObjects(polygons, 60, 80))
    assert coco_mask.encode(np.asfortranarray(read_first_labels(source)[1])) == union


@pytest.mark.parametrize("is_compressed", [False, True])
def test_coco_crowd_mask_keeps_its_hole(source, is_compressed):
    expected = np.zeros((60, 80), np.uint8, order="F")
    expected[5:8, 2] = [1, 0, 1]
    counts = coco_mask.encode(expected)["counts"].decode() if is_compressed else [125, 1, 1, 1, 4672]
    write_coco(source, {"segmentation": {"size": [60, 80], "counts": counts}, "iscrowd": 1})
    assert np.array_equal(read_first_labels(source)[1], expected)


def test_coco_fills_and_reports_rotated_box(source):
    box = {"bbox": [20, 18, 40, 24], "segmentation": [], "attributes": {"rotation": 30}}
    write_coco(source, box, encode_polygon([[39, 29], [41, 29], [41, 31]]))
    index, labels = read_first_labels(source)
    assert_covers_region(labels, shapely.affinity.rotate(BOX, 30), 0.3)
    assert "boxes without an outline: annotation 1 of" in index.notes[1]


def test_coco_omits_roboflow_root_category(source):
    categories = [
        {"id": 0, "name": "project", "supercategory": "none"},
        {"id": 1, "name": "road", "supercategory": "project"},
        {"id": 2, "name": "unused", "supercategory": "project"},
    ]
    write_coco(source, encode_polygon(ROAD), categories=categories)
    assert open_layout("folder", source.root).classes.names == ("background", "road", "unused")


def test_yolo_keeps_last_vertex_on_border(source):
    source.write_text("a.txt", "0 0 0 0.5 0 0.5 1 0 1\n" * 3)
    index, labels = read_first_labels(source)
    assert index.classes.names == ("background", "0")
    assert labels[:, :41].all()
    assert not labels[:, 41:].any()


def test_labelme_special_classes_make_hole_and_ignored_region(source):
    source.write_text("labels.txt", "__ignore__\n_background_\nroof\nroad\n")
    write_labelme(
        source,
        ("Road", "polygon", ROAD),
        ("_background_", "rectangle", [[20, 20], [25, 25]]),
        ("__ignore__", "polygon", ROOF),
    )
    index, labels = read_first_labels(source)
    assert index.classes.names == ("_background_", "roof", "road")
    assert labels[[15, 22, 35], [15, 22, 45]].tolist() == [2, 0, IGNORE_INDEX]


@pytest.mark.parametrize(
    ("shape_type", "points", "region"),
    [
        ("circle", [[70, 30], [70, 10]], shapely.Point(70.5, 30.5).buffer(20.5)),
        ("point", [[2, 30]], shapely.Point(2.5, 30.5).buffer(5.5)),
        ("line", [[10, 30], [60, 30]], shapely.box(10, 25.5, 61, 35.5)),
    ],
)
def test_labelme_draws_other_shapes(source, shape_type, points, region):
    write_labelme(source, ("road", shape_type, points))
    assert_covers_region(read_first_labels(source)[1], region, 0.75)


def test_labelme_mask_is_clipped_to_image(source):
    write_labelme(
        source, ("road", "mask", [[-1, 58], [1, 60]], encode_png([[1, 0, 1], [0, 1, 0], [1, 1, 1]]))
    )
    assert np.argwhere(read_first_labels(source)[1]).tolist() == [[58, 1], [59, 0]]


@pytest.mark.parametrize(
    ("attributes", "region"),
    [
        ('ellipse cx="40" cy="30" rx="24" ry="12"', shapely.affinity.translate(ELLIPSE, 0.5, 0.5)),
        ('box xtl="20" ytl="18" xbr="60" ybr="42"', shapely.affinity.rotate(BOX, 30)),
    ],
)
def test_cvat_rotates_about_center(source, attributes, region):
    write_cvat(source, f'<{attributes} label="road" rotation="30"/>')
    assert_covers_region(read_first_labels(source)[1], region, 1)


def test_cvat_reads_mask_colors_and_subsets(source):
    source.write_image("images/Validation/b.jpg")
    write_cvat(
        source,
        '<mask label="road" rle="1, 3, 1, 1" left="7" top="9" width="3" height="2"/>'
        '<polyline label="roof" points="0,0;70,50"/>',
        '<image name="b.jpg" subset="Validation" width="80" height="60"/>',
    )
    index, labels = read_first_labels(source)
    assert np.argwhere(labels).tolist() == [[9, 8], [9, 9], [10, 7], [10, 9]]
    assert index.classes.colors[1] == (250, 50, 83)
    assert [sample.image.name for sample in index.splits["val"]] == ["b.jpg"]
    assert "lines or skeletons: the polyline on line 2" in index.notes[1]


@pytest.mark.parametrize(
    ("value", "region"),
    [
        ({"x": 50, "y": 50, "radiusX": 30, "radiusY": 20, "rotation": 30}, ELLIPSE),
        (
            {"x": 25, "y": 30, "width": 50, "height": 40, "rotation": 30},
            shapely.affinity.rotate(BOX, 30, origin=(20, 18)),
        ),
        (
            {"vertices": [{"x": 0, "y": 0}, {"x": 100, "y": 0}, {"x": 0, "y": 50}], "closed": True},
            shapely.Polygon([(0, 0), (80, 0), (0, 30)]),
        ),
        (
            {"imageDataURL": f"data:image/png;base64,{encode_png([[[0, 0, 0, 0], [0, 0, 0, 9]]])}"},
            shapely.box(1, 0, 2, 1),
        ),
    ],
)
def test_label_studio_draws_other_shapes(source, value, region):
    annotation = encode_annotation(value, value | {"labels": ["road"]})
    annotation["result"][1]["id"] = "r1"
    write_label_studio(source, annotation)
    assert_covers_region(read_first_labels(source)[1], region, 0.3)


def test_label_studio_reads_brush_from_json_min(source):
    Image.new("RGB", (6, 4)).save(source.prepare_path("DJI (1).png"))
    region = {"rle": list(BRUSH_RLE), "brushlabels": ["road"], "original_width": 6, "original_height": 4}
    task = {"id": 1, "image": "/data/upload/1/0123abcd-DJI_1.png", "tag": [region]}
    source.write_text("min.json", json.dumps([task, {"id": 2, "image": "a.jpg"}]))
    index, labels = read_first_labels(source)
    assert labels.sum(axis=1).tolist() == [0, 3, 4, 1]
    assert "no submitted annotation: task 2" in index.notes[1]


@pytest.mark.parametrize(("is_ground_truth", "expected"), [(False, "latest"), (True, "first")])
def test_label_studio_selects_one_annotation(source, is_ground_truth, expected):
    write_label_studio(
        source,
        encode_annotation(encode_region("canceled", ROAD), updated_at="2026", was_cancelled=True),
        encode_annotation(encode_region("latest", ROAD), updated_at="2025"),
        encode_annotation(encode_region("first", ROAD), updated_at="2024", ground_truth=is_ground_truth),
        url="/data/local-files/?d=my%20photos/a.jpg",
    )
    index = open_layout("folder", source.root)
    assert index.classes.names == ("background", expected)
    assert "several annotations" in index.notes[1]


@pytest.mark.parametrize(
    ("size", "contributor", "expected_bounds"),
    [
        ((60, 80), "", [[0, 0], [11, 23]]),
        ((80, 60), "", [[0, 48], [23, 59]]),
        ((80, 60), "Label Studio", [[0, 0], [15, 17]]),
    ],
)
def test_shapes_follow_exif_orientation(source, size, contributor, expected_bounds):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    source.write_image("a.jpg", exif=exif)
    polygon = encode_polygon([[0, 0], [24, 0], [24, 12], [0, 12]])
    write_coco(source, polygon, size=size, info={"contributor": contributor})
    _, labels = read_first_labels(source)
    assert labels.shape == (80, 60)
    assert np.argwhere(labels)[[0, -1]].tolist() == expected_bounds


@pytest.mark.parametrize(
    ("vertices", "note"),
    [([[1, 1], [9, 9]], "needs 3 vertices"), ([[0, 0], [9, 9], [9, 0], [0, 9]], "cross themselves")],
)
def test_shape_export_reports_invalid_polygon(source, vertices, note):
    write_coco(source, encode_polygon(ROAD), encode_polygon(vertices))
    index, _ = read_first_labels(source)
    assert note in index.notes[1]
    assert f"annotation 2 of {source.root / 'instances.json'}" in index.notes[1]


@pytest.mark.parametrize(
    ("write", "content", "message"),
    [
        (write_coco, encode_polygon([1, 2, 3, 4, 5]), "annotation 1 of .*instances.json.* not pairs"),
        (write_coco, encode_polygon([1, 2, 3, 4, 5, np.nan]), "annotation 1 of .* not a finite"),
        (write_coco, encode_polygon(np.add(ROAD, 100)), r"annotation 1 \('road'\) of .* lies outside"),
        (write_coco, encode_polygon([0, 0, 9, 0, 9, 1e12]), "extends far outside"),
        (write_coco, {"segmentation": {"size": [2, 2], "counts": [4]}}, "mask is 2×2, but the image"),
        (write_coco, {"bbox": [1, 2, 3, 4]}, "only boxes.*uavseg label"),
        (write_labelme, ("road", "cuboid", ROAD), "shape 1 of .*a.json.*'cuboid' is not supported"),
        (write_labelme, ("road", "mask", ROAD[:2], "AAAA"), "shape 1 .* not a readable PNG"),
        (write_labelme, (None, "polygon", ROAD), "shape 1 of .* empty class name"),
        (write_labelme, ("background", "polygon", ROAD), "no shape of a class besides"),
        (write_cvat, '<polygon label="road"/>', "polygon on line 2 of .*annotations.xml.* lacks 'points'"),
        (write_cvat, '</image><track id="0"/><image>', "CVAT for images"),
        (write_label_studio, encode_annotation({"points": ROAD, "labels": []}), "region r1 in task 5 of"),
    ],
)
def test_shape_export_names_invalid_feature(source, write, content, message):
    write(source, content)
    with pytest.raises(UserError, match=message):
        read_first_labels(source)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0 0 1 0 1 1", "line 1 of .*a.txt.*classes.txt lists no class with the index 2"),
        ("0 0 0 1 0 1 1 0.9", "line 1 of .*a.txt.* not pairs"),
        ("0 0 0 50 0 50 50", "a.txt, line 1 seems to be in pixels"),
    ],
)
def test_yolo_names_invalid_row(source, row, message):
    source.write_text("classes.txt", "road\nroof\n")
    source.write_text("a.txt", row)
    with pytest.raises(UserError, match=message):
        open_layout("folder", source.root)


def test_shape_export_rejects_resized_image(source):
    write_labelme(source, ("road", "polygon", ROAD), size=(160, 120))
    with pytest.raises(UserError, match=r"a.json describes an image of 160×120, but .*a.jpg is 80×60"):
        read_first_labels(source)
