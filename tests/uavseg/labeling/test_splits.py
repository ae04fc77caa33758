from collections import Counter
from pathlib import Path

import pytest

from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.labeling.splits import assign_splits


def create_clip(name, length=10, split=None):
    return [
        FrameAnnotation(Path(name), [], name, name, position, position, split) for position in range(length)
    ]


def get_clip_splits(frames, prefix):
    return {frame.split for frame in frames if frame.clip.startswith(prefix)}


def test_assign_splits_groups_clips_by_recording():
    frames = [
        frame
        for day in range(10, 30)
        for index in range(3)
        for frame in create_clip(f"201909{day}_120000_1_{index}")
    ]
    assign_splits(frames, AnnotationReport())
    assert all(len(get_clip_splits(frames, f"201909{day}")) == 1 for day in range(10, 30))
    assert Counter(frame.split for frame in frames) == {"train": 420, "val": 90, "test": 90}


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([5, 50], ["val", "train"]), ([11, 10, 9], ["train", "val", "test"])],
)
def test_assign_splits_fills_train_and_val_first(lengths, expected):
    clips = [create_clip(f"flight_{number}", length) for number, length in enumerate(lengths)]
    assign_splits([frame for frames in clips for frame in frames], AnnotationReport())
    assert [{frame.split for frame in frames} for frames in clips] == [{split} for split in expected]


@pytest.mark.parametrize(
    ("length", "sizes"), [(20, (14, 3, 3)), (3, (1, 1, 1)), (2, (1, 1, 0)), (1, (1, 0, 0))]
)
def test_assign_splits_divides_single_recording(length, sizes):
    frames = create_clip("only", length)
    report = AnnotationReport()
    assign_splits(frames, report)
    expected = ["train"] * sizes[0] + ["val"] * sizes[1] + ["test"] * sizes[2]
    assert [frame.split for frame in frames] == expected
    assert len(report.overlaps) == (1 if length > 1 else 0)
    assert all("scores will be too high" in overlap for overlap in report.overlaps)


def assign_clip_splits(source_splits, **options):
    """Take "name:split" entries, and return the split of each entry with the report."""
    clips = [
        create_clip(name, split=split or None)
        for name, _, split in (entry.partition(":") for entry in source_splits.split())
    ]
    report = AnnotationReport()
    assign_splits([frame for frames in clips for frame in frames], report, **options)
    return " ".join(frames[0].split for frames in clips), report


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("20190925_213001_1_2", "20190925_213001_1_3"),
        ("flightA_1", "flightA_2"),
        ("video01", "video01"),
        ("01_1667_0001-1500", "01_1667_1501-3000"),
        ("wg2022_ir_020_split_01", "wg2022_ir_020_split_02"),
    ],
)
def test_assign_splits_moves_shared_recording(first, second):
    others = "x:train y:val z:test"
    splits, report = assign_clip_splits(f"{first}:val {second}:train {others}")
    assert splits == "train train train val test"
    assert "10 from val to train. --keep-splits" in report.warnings[0]
    assert not report.overlaps
    assert assign_clip_splits(f"{first}:val {second}:test {others}")[0] == "val val train val test"

    splits, report = assign_clip_splits(f"{first}:val {second}:train {others}", keep_splits=True)
    assert splits == "val train train val test"
    assert "share recordings" in report.overlaps[0]
    assert report.format_messages() == report.overlaps


@pytest.mark.parametrize(
    "names",
    [
        ("IR_DRONE_001", "IR_DRONE_002"),
        ("V_BIRD_156", "V_BIRD_157"),
        ("bird_09", "bird_10"),
        ("video_1", "video_2"),
        ("20190925_213001_1_2", "20190925_213001_2_2"),
    ],
)
def test_assign_splits_ignores_serial_numbers(names):
    splits, report = assign_clip_splits(f"{names[0]}:train {names[1]}:val z:test")
    assert splits == "train val test"
    assert report.format_messages() == []


def test_assign_splits_refills_emptied_val():
    splits, report = assign_clip_splits("a_1:train a_2:val a_3:test b_1:train b_2:val")
    assert splits == "train train train val val"
    assert "No test frames remain" in report.warnings[1]
    assert not report.overlaps


@pytest.mark.parametrize(
    ("source_splits", "expected"),
    [
        ("a_1:train a_2:val a_3:test", "train val test"),
        ("a_1:train a_2:val a_3:test b:test", "train val train test"),
        ("20190925_213001_1_2:train 20190925_213001_1_3:val", "train val"),
    ],
)
def test_assign_splits_reports_unavoidable_overlap(source_splits, expected):
    splits, report = assign_clip_splits(source_splits)
    assert splits == expected
    assert len(report.overlaps) == 1


def test_assign_splits_reports_single_recording_overlap():
    assert (
        "20190925_213001_1." in assign_clip_splits("20190925_213001_1_2 20190925_213001_1_3")[1].overlaps[0]
    )
    assert not assign_clip_splits("IR_DRONE_001 IR_DRONE_002")[1].overlaps


def test_assign_splits_resplit_discards_source_splits():
    assert assign_clip_splits("a_1:test a_2:val b:train", resplit=True)[0] == "train train val"


def test_assign_splits_takes_missing_val_from_train():
    frames = create_clip("a", 30, "train") + create_clip("b", 10, "train") + create_clip("c", 10, "test")
    assign_splits(frames, AnnotationReport())
    assert [get_clip_splits(frames, name) for name in "abc"] == [{"train"}, {"val"}, {"test"}]
