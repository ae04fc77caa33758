"""The outputs of ``uavseg predict`` for images and videos."""

import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.uavseg.predict.helpers import (
    DRONE_MODEL,
    list_files,
    read_areas,
    read_detections,
    write_image,
    write_video,
)
from uavseg.data.layouts.uavid import CLASSES as UAVID_CLASSES
from uavseg.io.video import VideoReader
from uavseg.structures import Classes


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), Fraction(24000, 1001), Fraction(5)])
def test_video_outputs_keep_frame_rate(run_predict, rate):
    write_video("a.mov", rate)
    for _ in range(2):
        assert run_predict(". --out out --overlay").exit_code == 0
        assert list_files("out") == [
            "areas.csv",
            *(f"masks/a/00000{index}.png" for index in range(6)),
            "overlays/a.mp4",
            "report.html",
        ]
    overlay = VideoReader(Path("out/overlays/a.mp4"))
    assert (overlay.frame_rate, overlay.frame_count) == (rate, 6)
    for frame_index, _, image in overlay.read_frames():
        mask = np.asarray(Image.open(f"out/masks/a/{frame_index:06d}.png"))
        assert (mask.shape, image.shape) == ((49, 75), (50, 76, 3))
        assert np.flatnonzero(mask[24] == 0).tolist() == list(
            range(4 * frame_index + 8, 4 * frame_index + 24)
        )
        np.testing.assert_allclose(image[24, 4 * frame_index + 16], (252, 0, 0), atol=12)


def test_overlay_keeps_variable_timestamps(run_predict):
    write_video("a.mov", 10, [0, 1, 5, 6, 20])
    assert run_predict("a.mov --out out --overlay --no-masks").exit_code == 0
    assert list_files("out") == ["areas.csv", "overlays/a.mp4", "report.html"]
    seconds = [frame.seconds for frame in VideoReader(Path("out/overlays/a.mp4")).read_frames()]
    assert seconds == pytest.approx([0, 0.1, 0.5, 0.6, 2])


def test_detections_list_selected_frames(run_predict):
    write_video("a.mov")
    Image.new("L", (40, 40)).save("empty.png")
    assert (
        run_predict("a.mov empty.png --out out --every 2 --max-frames 2 --overlay", **DRONE_MODEL).exit_code
        == 0
    )
    moved_box = [16, 16, 16, 16, 1.0]
    track = {"id": 1, "box": moved_box, "class": "drone", "score": pytest.approx(2 / 3, abs=0.01)}
    assert read_detections() == [
        {"source": "empty.png", "frame": 0, "time": 0, "boxes": []},
        {"source": "a.mov", "frame": 0, "time": 0, "boxes": [[8, 16, 16, 16, 1.0]], "tracks": []},
        {"source": "a.mov", "frame": 2, "time": 0.067, "boxes": [moved_box], "tracks": [track]},
    ]


def test_predict_rejects_threshold_for_segmentation(run_predict):
    write_image("a.png")
    assert "takes no threshold" in str(run_predict("a.png --out out --threshold 0.3").exception)


def test_areas_match_mask_and_escape_formulas(run_predict):
    write_image("=1,2.png")
    assert run_predict("=1,2.png --out out").exit_code == 0
    pixel_counts = np.bincount(np.asarray(Image.open("out/masks/=1,2.png")).ravel(), minlength=3)
    rows = read_areas()
    assert [(row["source"], row["class"], int(row["pixels"])) for row in rows] == [
        ("'=1,2.png", name, count)
        for name, count in zip(["red", "green", "'=blue"], pixel_counts, strict=True)
    ]
    assert [float(row["fraction"]) for row in rows] == pytest.approx(pixel_counts / (49 * 75), abs=1e-6)


def test_records_of_other_sources_are_preserved(run_predict):
    for name, tile in (("a.png", 128), ("b.png", 128), ("a.png", 96)):
        write_image(name)
        assert run_predict(f"{name} --out out --tile {tile}", **DRONE_MODEL).exit_code == 0
    assert [line["source"] for line in read_detections()] == ["b.png", "a.png"]
    assert [row["source"] for row in read_areas()] == ["b.png", "b.png", "a.png", "a.png"]


@pytest.mark.parametrize(
    "name", ["areas.csv", "detections.jsonl", "tracks.csv", "overlays/a.mp4", "mot/a.txt"]
)
def test_predict_preserves_unlisted_files(run_predict, name):
    write_video("a.mov")
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("user\n")
    assert "not written by uavseg" in str(run_predict("a.mov --out out --overlay", **DRONE_MODEL).exception)
    assert Path("out", name).read_text() == "user\n"


def test_video_and_extracted_frames_get_distinct_names(run_predict):
    write_video("a.mov", timestamps=[0])
    write_image("a/000000.jpg")
    assert run_predict(". --out out").exit_code == 0
    assert list_files("out/masks") == ["a.mov/000000.png", "a/000000.png"]


def test_predict_continues_after_damaged_videos(run_predict):
    Path("a.mp4").write_text("not a video")
    for name in ("b.avi", "c.avi"):
        write_video(name, 25, range(12))
    Path("b.avi").write_bytes(Path("b.avi").read_bytes()[:-1500])
    result = run_predict(". --out out --overlay")
    assert "2 of 3" in str(result.exception)
    assert "a.mp4 is not a readable video" in result.output
    assert "b.avi" in result.output
    assert list_files("out/overlays") == ["b.mp4", "c.mp4"]
    assert 0 < len(list_files("out/masks/b")) < len(list_files("out/masks/c")) == 12


def test_submission_has_uavid_layout_and_colors(run_predict):
    for name in ("seq21/Images/000000", "seq21/Labels/000000", "seq22/Images/000100"):
        write_image(f"uavid_test/{name}.png")
    classes = Classes(UAVID_CLASSES.names[::-1], UAVID_CLASSES.colors)
    for _ in range(2):
        result = run_predict("uavid_test --out out --submission", classes=classes)
        assert result.exit_code == 0
    assert "expects the 150" in result.output
    with zipfile.ZipFile("out/submission.zip") as archive:
        assert archive.namelist() == ["seq21/Labels/000000.png", "seq22/Labels/000100.png"]
        labels = np.asarray(Image.open(archive.open("seq22/Labels/000100.png")))
    assert labels.shape == (49, 75, 3)
    assert labels[[24, 0], 16].tolist() == [[64, 0, 128], [64, 64, 0]]


def test_submission_requires_uavid_classes_and_layout(run_predict):
    write_image("a.png")
    assert "UAVid's classes" in str(run_predict("a.png --out out --submission").exception)
    assert "no seqN/Images" in str(
        run_predict("a.png --out out --submission", classes=UAVID_CLASSES).exception
    )
    assert not Path("out").exists()
