import shutil

import pytest

from tests.uavseg.data.annotations.reader_helpers import YOLO_ROW, draw_image, get_splits
from uavseg.data.annotations.report import AnnotationReport
from uavseg.errors import UserError
from uavseg.labeling.frame_selection import select_frames


def select_stills(source, names):
    for name in names.split():
        source.write_image(f"{name}.png")
        source.write_text(f"{name}.txt", "")
    report = AnnotationReport()
    frames = select_frames(source.root, "yolo", report)
    splits = {frame.source: frame.split for frame in frames.values()}
    return " ".join(splits[source.root / f"{name}.png"] for name in names.split()), report


@pytest.mark.parametrize(
    ("names", "expected", "has_overlap"),
    [
        ("train/DJI_0001 val/DJI_0002 test/x", "train val test", True),
        ("train/00001 train/00002 val/00001", "train train val", False),
        ("train/day/a val/day/b train/night/c val/night/d", "train val train val", True),
        ("coast/train/a coast/val/b meadow/train/c", "train val train", True),
        ("train/roof/a test/roof/b val/park/c", "train train val", False),
        ("train/20190925_213001_1_2_0001 test/20190925_213001_1_3_0001 val/x", "train train val", False),
    ],
)
def test_select_frames_moves_only_certain_overlaps(source, names, expected, has_overlap):
    splits, report = select_stills(source, names)
    assert splits == expected
    assert bool(report.overlaps) == has_overlap


def test_select_frames_lets_list_divide_directory(source):
    source.write_text("autosplit_train.txt", "./roof/1.png\n./park/1.png")
    source.write_text("autosplit_val.txt", "./roof/2.png")
    splits, report = select_stills(source, "roof/1 roof/2 park/1")
    assert splits == "train val train"
    assert "roof" in report.overlaps[0]


def test_select_frames_reports_split_by_image(source):
    assert "image by image" in select_stills(source, "a b c d")[1].overlaps[0]


def test_select_frames_backgrounds_affect_no_other_frame(source):
    select_stills(source, "drones/park_1 drones/park_2 drones/park_3 drones/roof_1 drones/roof_2")
    expected = set(select_frames(source.root, "yolo", AnnotationReport()))
    source.write_image("backgrounds/roof_9.png")
    source.write_image("backgrounds/sky_1.png")
    expected |= {"val/backgrounds/?/roof_9", "train/backgrounds/?/sky_1"}
    assert set(select_frames(source.root, "yolo", AnnotationReport())) == expected


def test_select_frames_skips_moved_duplicate(source):
    for index, name in enumerate(("train/a", "val/b")):
        source.write_video(f"{name}.mp4", [draw_image((index, 1, 5, 5))])
        source.write_text(f"{name}.txt", "1 1 5 5")
    for suffix in ("mp4", "txt"):
        shutil.copy(source.root / f"train/a.{suffix}", source.prepare_path(f"test/a.{suffix}"))
    assert list(select_frames(source.root, "antiuav", AnnotationReport())) == [
        "train/a/?/000000",
        "val/b/?/000000",
    ]


def test_select_frames_groups_by_prefix_at_any_stride(source):
    for scene in ("park", "roof", "field"):
        for number in range(1, 12):
            source.write_image(f"images/{scene}_{number}_jpg.rf.{number * 7}e.png")
            source.write_text(f"labels/{scene}_{number}_jpg.rf.{number * 7}e.txt", "")
    frames = select_frames(source.root, "yolo", AnnotationReport())
    assert len({(frame.stem[:4], frame.split) for frame in frames.values()}) == 3
    assert len({frame.split for frame in frames.values()}) == 3
    strided_frames = select_frames(source.root, "yolo", AnnotationReport(), frame_stride=3)
    assert len(strided_frames) == 11
    assert all(frames[name].source == frame.source for name, frame in strided_frames.items())


def test_select_frames_skips_duplicate_in_val(source):
    for name in ("train/a", "val/b", "val/c"):
        source.write_image(f"{name}.png")
        source.write_text(f"{name}.txt", "")
    shutil.copy(source.root / "train/a.png", source.root / "val/b.png")
    assert [frame.stem for frame in select_frames(source.root, "yolo", AnnotationReport()).values()] == [
        "a",
        "c",
    ]


def test_select_frames_disambiguates_repeated_names(source):
    for name in ("train/1", "val/1", "train/2", "val/2"):
        source.write_image(f"{name}.png")
        source.write_text(f"{name}.txt", "")
    assert len(select_frames(source.root, "yolo", AnnotationReport(), resplit=True)) == 4


def test_select_frames_rejects_resplit_with_keep_splits(source):
    with pytest.raises(UserError, match="Pass only one"):
        select_frames(source.root, "yolo", AnnotationReport(), resplit=True, keep_splits=True)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/day1\nval: images/day3\ntest: images/day2"},
        {"data.yaml": "train: ../images/day1\nvalid: [./images/day3/]\ntest:\n- images/day2"},
        {"data.yaml": "path: /content/uav\ntrain: images\nval: images/day3\ntest: images/day2"},
        {"cfg/uav.yml": "path: ../images\ntrain: day1\nval: day3\ntest: day2"},
        {"data.yaml": "train: D:\\uav\\images\\day1\nval: /uav/images/day3\ntest: images\\day2"},
        {
            "data.yaml": "train: lists/a.txt\nval: lists/b.txt\ntest: images/day2",
            "lists/a.txt": "../images/day1/frame_1.jpg",
            "lists/b.txt": "/home/me/uav/images/day3/frame_3.jpg",
        },
        {
            "data.yaml": "train: images\nval: images",
            "autosplit_train.txt": "./images/day1/frame_1.jpg",
            "autosplit_val.txt": "./images/day3/frame_3.jpg",
            "autosplit_test.txt": "./images/day2/frame_2.jpg",
        },
    ],
)
def test_select_frames_keeps_yolo_declared_splits(source, files):
    source.write_yolo(*(f"images/day{day}/frame_{day}" for day in (1, 2, 3)), content=YOLO_ROW)
    for name, content in files.items():
        source.write_text(name, content)
    report = AnnotationReport()
    frames = select_frames(source.root, "yolo", report).values()
    assert get_splits(frames) == {"frame_1": "train", "frame_2": "test", "frame_3": "val"}
    assert report.format_messages() == []


@pytest.mark.parametrize(
    ("directory", "config", "expected_split"),
    [
        ("images/backgrounds", "", "train"),
        ("no_drone", "", "train"),
        ("images/val/sky", "", "val"),
        ("sky", "train: images/train\nval: [images/val, sky]", "val"),
        ("images/unannotated", "", None),
        ("images/train/masks", "", None),
    ],
)
def test_select_frames_assigns_yolo_backgrounds(source, directory, config, expected_split):
    source.write_yolo("images/train/a", "images/val/b", content=YOLO_ROW)
    source.write_image(f"{directory}/cloud.jpg")
    source.write_text("data.yaml", config)
    frames = select_frames(source.root, "yolo", AnnotationReport()).values()
    negatives = [frame for frame in frames if not frame.boxes]
    assert get_splits(negatives).get("cloud") == expected_split
