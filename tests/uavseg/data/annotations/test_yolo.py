import pytest

from tests.uavseg.data.annotations.reader_helpers import BOX, YOLO_ROW, get_corners, get_splits, read_source
from uavseg.errors import UserError


@pytest.mark.parametrize(
    "content",
    [
        YOLO_ROW,
        f"\ufeff  {YOLO_ROW}  \r\n\r\n",
        f"My boxes 2024\nclass x y w h\n{YOLO_ROW}\n",
        "0;0,375;0,3;0,25;0,2\n;;;;\n",
        "0,0.375,0.3,0.25,0.2",
        "0.0\t3.75e-1\t.3\t0.25\t0.2\t0.97",
        "0 0.25 0.2 0.5 0.3 0.4 0.4",
    ],
)
def test_yolo_parses_row_variants(source, content):
    source.write_image("images/valid/A.JPG")
    source.write_text("Labels/val/a.txt", content)
    frames, _ = read_source(source, "yolo")
    assert get_corners(frames) == [[BOX]]
    assert frames[0].split == "val"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0 30 18 20 12", "line 1 seems to be in pixels"),
        (f"{YOLO_ROW}\n0 0.3 0.3 0.2", "line 2 is not a YOLO box"),
        ("drone 0.3 0.3 0.2 0.2", "line 1: 'drone' is not a number"),
        (f"{YOLO_ROW}\n" * 1001, "more than 1000 boxes"),
    ],
    ids=["pixels", "short", "named", "many"],
)
def test_yolo_rejects_malformed_rows(source, content, cause):
    source.write_image("a.jpg")
    source.write_text("a.txt", content)
    with pytest.raises(UserError, match=cause):
        read_source(source, "yolo")


def test_yolo_infers_negatives_only_in_annotated_directories(source):
    for name in ("train/images/a.jpg", "train/images/b.jpg", "test/images/a.jpg"):
        source.write_image(name)
    source.write_text("train/labels/a.txt", YOLO_ROW)
    frames, report = read_source(source, "yolo")
    assert get_corners(frames) == [[BOX], []]
    assert list(report.skipped.values()) == [[str(source.root / "test/images/a.jpg")]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.yaml", "names: [Drone, bird]"),
        ("data.yml", "names:\n  0: drone\n  1: bird"),
        ("classes.txt", "drone\r\nbird\r\n"),
    ],
)
def test_yolo_requires_class_selection(source, name, content):
    source.write_text(name, content)
    for stem, rows in {"a": f"{YOLO_ROW}\n1 .1 .1 .1 .1", "b": "1 .1 .1 .1 .1"}.items():
        source.write_image(f"{stem}.jpg")
        source.write_text(f"{stem}.txt", rows)
    with pytest.raises(UserError, match=r"'bird' \(2\), 'drone' \(1\).*--class"):
        read_source(source, "yolo")
    with pytest.raises(UserError, match="No box has the class 'uav'"):
        read_source(source, "yolo", classes=["uav"])
    assert get_corners(read_source(source, "yolo", classes=["DRONE"])[0]) == [[BOX], []]


def test_yolo_matches_images_within_sequence(source):
    for name in ("a/2", "b/1", "b/2"):
        source.write_image(f"images/{name}.jpg")
    for name in ("a/1", "a/2", "b/2"):
        source.write_text(f"labels/{name}.txt", YOLO_ROW)
    assert get_corners(read_source(source, "yolo")[0]) == [[BOX], [], [BOX]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([f"{YOLO_ROW} 0.91 1"], [BOX]),
        ([f"{YOLO_ROW} 1 2"], [BOX]),
        ([f"{YOLO_ROW} 0.91 0", f"{YOLO_ROW} 0.5 17", f"{YOLO_ROW} 0.4"], [BOX] * 3),
        ([f"{YOLO_ROW} 17"], [BOX]),
        (["0 0.25 0.2 0.5 0.2 0.5 0.4 0.91 3"], [BOX]),
        (["0 0.25 0.2 0.5 0.2 0.5 0.4 0.91 1"] * 3, [BOX] * 3),
        (["0 0.25 0.9 0.5 0.9 0.4 1"], [[20, 54, 40, 60]]),
        (["0 0.25 0.2 0.5 0.3 0.4 1.0"], [[20, 12, 40, 60]]),
        (["0 0.25 0.2 0.5 0.3 0.4 1", "0 0.25 0.2 0.5 0.3 0.4 0.4"], [[20, 12, 40, 60], BOX]),
    ],
)
def test_yolo_distinguishes_track_ids_from_polygons(source, rows, expected):
    source.write_yolo("a", content="\n".join(rows))
    assert get_corners(read_source(source, "yolo")[0]) == [expected]


def test_yolo_keypoints_are_ignored(source):
    source.write_text("data.yaml", "names: [drone]\nkpt_shape: [2, 2]")
    source.write_yolo("a", content=f"{YOLO_ROW} 0.3 0.3 0.9 0.9")
    assert get_corners(read_source(source, "yolo")[0]) == [[BOX]]


@pytest.mark.parametrize(
    "class_lists",
    [
        {"a/data.yaml": "names: [drone, bird]", "b/data.yaml": "names: [bird, drone]"},
        {"data.yaml": "names: [drone, bird]", "b/labels/classes.txt": "bird\ndrone"},
        {"classes.txt": "bird\ndrone", "a/cfg/obj.names": "drone\nbird"},
        {"a/images/classes.txt": "drone\nbird", "b/_darknet.labels": "bird\ndrone"},
        {
            "cfg/a.yaml": "train: ../a/images\nnames: [drone, bird]",
            "cfg/b.yaml": "path: ../b\ntrain: images\nnames: [bird, drone]",
        },
    ],
)
def test_yolo_uses_class_list_of_each_data_set(source, class_lists):
    for name, content in class_lists.items():
        source.write_text(name, content)
    source.write_yolo("a/images/a", content=f"{YOLO_ROW}\n1 .1 .1 .1 .1")
    source.write_yolo("b/images/b", content=f"1{YOLO_ROW[1:]}\n0 .1 .1 .1 .1")
    assert get_corners(read_source(source, "yolo", classes=["drone"])[0]) == [[BOX], [BOX]]


@pytest.mark.parametrize("names", [("classes.txt", "obj.names"), ("a/classes.txt", "b/classes.txt")])
def test_yolo_rejects_conflicting_class_lists(source, names):
    source.write_text(names[0], "drone\nbird")
    source.write_text(names[1], "bird\ndrone")
    source.write_yolo("a/images/a", "b/images/b", "c/images/c", content=YOLO_ROW)
    with pytest.raises(UserError, match="list different classes"):
        read_source(source, "yolo")


def test_yolo_config_overrides_directory_split(source):
    source.write_yolo("images/train/a", "images/test/b", content=YOLO_ROW)
    source.write_text("data.yaml", "train: images/train\nval: images/test\ntest: ../test/images")
    frames, report = read_source(source, "yolo")
    assert get_splits(frames) == {"a": "train", "b": "val"}
    assert "Ignored 'test: ../test/images'" in report.warnings[0]
