"""Overlap between splits is rejected, or accepted and recorded."""

import json
import shutil

import pytest
from PIL import Image

from tests.datasets import DRONE_IMAGE, DRONE_MASK, open_layout
from uavseg.data import perceptual_hash
from uavseg.data.layouts.udd import UDD6
from uavseg.data.overlap import check_overlap, describe_overlap
from uavseg.data.perceptual_hash import read_thumbnail
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError
from uavseg.reports.data_page import DataReport

ONE_DUPLICATE = "1 of 2 val images are copies or near-identical frames of train images."


def reencode_image(source, target):
    with Image.open(source) as image:
        image.save(target, "JPEG", quality=90)


@pytest.fixture
def overlapping_root(scene_root):
    (scene_root / "val/images/3.png").unlink()
    reencode_image(scene_root / "train/images/1.png", scene_root / "val/images/3.jpg")
    return scene_root


def test_prepare_dataset_rejects_copy_in_two_splits(prepare_scenes, scene_root):
    shutil.copy(scene_root / "train/images/1.png", scene_root / "val/images/3.png")
    with pytest.raises(UserError, match=r"3\.png \(val\) is the same image as .*1\.png \(train\)"):
        prepare_scenes()


@pytest.mark.parametrize(("first", "second"), [("train", "val"), ("train", "test"), ("val", "test")])
def test_prepare_dataset_rejects_shared_frame_unless_blank(
    drone_root, dataset_writer, cache_dir, first, second
):
    dataset_writer.write_sample(
        drone_root / DRONE_IMAGE.replace("val", "test"), drone_root / DRONE_MASK.replace("val", "test"), 2
    )
    original, copy = (next(drone_root.glob(f"input/{split}/flight/visible/*")) for split in (first, second))
    shutil.copy(original, copy)
    with pytest.raises(UserError, match=rf"\({second}\) is the same image as .*\({first}\)"):
        prepare_dataset(open_layout("drones", drone_root), cache_dir)
    for path in (original, copy):
        Image.new("RGB", (32, 24), (0, 0, 200)).save(path)
    assert len(prepare_dataset(open_layout("drones", drone_root), cache_dir).splits) == 3


def test_check_overlap_rejects_reencoded_image(overlapping_root, cache_dir):
    index = open_layout("folder", overlapping_root)
    expected = r"3\.jpg \(val\) is near-identical to .*1\.png \(train\).*dataset\.allow_overlap=true"
    with pytest.raises(UserError, match=expected) as raised:
        check_overlap(index, cache_dir)
    (problem,) = DataReport.from_index(index, cache_dir).problems
    assert problem in str(raised.value)
    assert describe_overlap(index, cache_dir) == [ONE_DUPLICATE]


def test_allow_overlap_records_without_renaming_run(overlapping_root, cache_dir, compose_run, tmp_path):
    overrides = ["dataset=folder", f"dataset.root={overlapping_root}", f"cache_dir={cache_dir}"]
    run = compose_run(*overrides, "dataset.allow_overlap=true")
    assert run.key == compose_run(*overrides).key
    assert list(run.prepare_data().overlaps) == [ONE_DUPLICATE]
    report = DataReport.from_index(run.dataset.index, cache_dir)
    assert not report.problems
    assert ONE_DUPLICATE in report.format_text()
    assert ONE_DUPLICATE in report.write(tmp_path / "report").read_text(encoding="utf-8")
    with pytest.raises(UserError, match=r"dataset\.allow_overlap='maybe' is invalid"):
        compose_run(*overrides, "dataset.allow_overlap=maybe").prepare_data()


def test_describe_overlap_caches_by_content(overlapping_root, cache_dir, monkeypatch):
    describe_overlap(open_layout("folder", overlapping_root), cache_dir)
    moved_root = overlapping_root.rename(overlapping_root.with_name("moved"))
    decoded_paths = []

    def record_read(path):
        decoded_paths.append(path)
        return read_thumbnail(path)

    monkeypatch.setattr(perceptual_hash, "read_thumbnail", record_read)
    assert describe_overlap(open_layout("folder", moved_root), cache_dir) == [ONE_DUPLICATE]
    assert not decoded_paths
    Image.new("RGB", (32, 24)).save(moved_root / "val/images/3.jpg")
    assert describe_overlap(open_layout("folder", moved_root), cache_dir) == []
    assert decoded_paths == [moved_root / "val/images/3.jpg"]


def test_check_overlap_compares_test_with_val(scene_root, cache_dir):
    shutil.copytree(scene_root / "val", scene_root / "test")
    with pytest.raises(UserError, match=r"\(test\) is the same image as .*\(val\).*2 of 2 test images"):
        check_overlap(open_layout("folder", scene_root), cache_dir)


def test_check_overlap_accepts_only_complete_benchmark(dataset_writer, tmp_path, cache_dir, monkeypatch):
    root = dataset_writer.write_udd6(tmp_path / "udd")
    reencode_image(root / "train/src/DJI_0.JPG", root / "val/src/DJI_3.JPG")
    with pytest.raises(UserError, match="near-identical"):
        check_overlap(open_layout("udd6", root), cache_dir)
    monkeypatch.setattr(UDD6, "published_sizes", {"train": 3, "val": 2})
    assert check_overlap(open_layout("udd6", root), cache_dir) == [ONE_DUPLICATE]


@pytest.mark.parametrize(("subdirectories", "count"), [(["", ""], 1), (["day1", "day2"], 0)])
def test_check_overlap_records_split_by_image(scene_root, cache_dir, subdirectories, count):
    for split, subdirectory in zip(("train", "val"), subdirectories, strict=True):
        for kind in ("images", "masks"):
            shutil.copytree(scene_root / split / kind, scene_root / kind / subdirectory, dirs_exist_ok=True)
        shutil.rmtree(scene_root / split)
    sentences = check_overlap(open_layout("folder", scene_root), cache_dir)
    assert ["split by image (4 train, 1 val)" in sentence for sentence in sentences] == [True] * count


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ({"overlaps": ["One clip was cut."]}, "One clip was cut."),
        ({"notes": ["The frames were split into consecutive stretches, as their names show"]}, "was cut"),
        ({"notes": ["By their names, some recordings lie in several of the source's splits: a."]}, "names"),
        ({"overlaps": [], "notes": ["The frames were split by recording: 1 in train."]}, None),
    ],
)
def test_check_overlap_accepts_declared_overlap(drone_root, cache_dir, summary, expected):
    reencode_image(
        drone_root / "input/train/flight/visible/1.jpg", drone_root / "input/val/flight/visible/3.jpg"
    )
    (drone_root / "labelling.json").write_text(json.dumps({"format": 1} | summary))
    index = open_layout("drones", drone_root)
    if expected is None:
        with pytest.raises(UserError, match="near-identical"):
            check_overlap(index, cache_dir)
    else:
        declared_overlap, detected_overlap = check_overlap(index, cache_dir)
        assert expected in declared_overlap
        assert detected_overlap == ONE_DUPLICATE


@pytest.mark.parametrize("content", ["{", "[]", '{"overlaps": [1]}', '{"overlaps": "text"}'])
def test_malformed_labeling_summary_is_named(drone_root, content):
    (drone_root / "labelling.json").write_text(content)
    with pytest.raises(UserError, match=r"labelling\.json"):
        open_layout("drones", drone_root)


@pytest.mark.parametrize(
    ("train_clip", "val_clip", "recording"),
    [
        ("20190925_213001_1_2", "20190925_213001_1_3", "20190925_213001_1"),
        ("01_1667_0001-1500", "01_1667_1501-3000", "01_1667"),
        ("20190925_213001_1_2", "20190925_213002_1_2", None),
        ("drone_001", "drone_002", None),
    ],
)
def test_check_overlap_rejects_clips_of_one_recording(drone_root, cache_dir, train_clip, val_clip, recording):
    for directory in list(drone_root.glob("*/*/flight")):
        directory.rename(directory.with_name(train_clip if directory.parent.name == "train" else val_clip))
    index = open_layout("drones", drone_root)
    if recording is None:
        assert check_overlap(index, cache_dir) == []
    else:
        with pytest.raises(
            UserError, match=f"{train_clip}.*{val_clip}.*recording, {recording},.*allow_overlap"
        ):
            check_overlap(index, cache_dir)
