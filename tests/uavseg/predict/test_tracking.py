"""The tracks that ``uavseg predict`` writes, and ``--ignore``."""

import csv
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.uavseg.predict.helpers import (
    DRONE_MODEL,
    draw_scene,
    read_areas,
    read_detections,
    write_image,
    write_video,
)
from uavseg.io.video import VideoReader
from uavseg.io.video_frame import VideoFrame
from uavseg.predict.tracking import format_mot_lines


def read_tracks():
    return list(csv.DictReader(Path("out/tracks.csv").read_text().splitlines()))


def test_predict_writes_track_row_mot_file_and_report(run_predict):
    write_video("=<b>.mov", 10)
    result = run_predict("=<b>.mov --out out --no-masks", **DRONE_MODEL)
    assert "1 track(s), 1 of them reported as a drone" in result.output
    scores = [line["tracks"][0]["score"] for line in read_detections()[1:]]
    assert read_tracks() == [
        {"source": "'=<b>.mov", "id": "1", "class": "drone", "score": str(scores[-1])}
        | {"first_time": "0.0", "last_time": "0.5", "frames": "5", "drone_frames": "5"}
        | {"x": "28", "y": "16", "width": "16", "height": "16"}
    ]
    assert np.loadtxt("out/mot/=<b>.txt", delimiter=",").tolist() == [
        [index + 1, 1, 4 * index + 9, 17, 16, 16, score, -1, -1, -1] for index, score in enumerate(scores, 1)
    ]
    assert "<th>=&lt;b&gt;.mov</th><td>1</td><td>drone</td>" in Path("out/report.html").read_text()


def test_mot_lines_omit_other_classes():
    tracks = [
        {"id": index, "box": [0, 1, 2, 3, 0.9], "class": name, "score": 0.5}
        for index, name in enumerate(("bird", "drone"), 1)
    ]
    assert format_mot_lines(1_234_567, tracks) == b"1234568,2,1,2,2,3,0.5,-1,-1,-1\n"


def test_rerun_replaces_tracks_only_if_zones_change(run_predict):
    for name in ("a.mov", "b.mov"):
        write_video(name, 10)
    assert (
        run_predict("a.mov b.mov --out out --ignore 0,0,30,49 --ignore 70,0,5,5", **DRONE_MODEL).exit_code
        == 0
    )
    assert [(row["source"], row["first_time"]) for row in read_tracks()] == [
        ("a.mov", "0.4"),
        ("b.mov", "0.4"),
    ]
    result = run_predict("a.mov --out out --ignore 70,0,5,5 --ignore 0,0,30,49", **DRONE_MODEL)
    assert "already has the results" in result.output
    assert run_predict("a.mov --out out", **DRONE_MODEL).exit_code == 0
    assert [(row["source"], row["first_time"]) for row in read_tracks()] == [
        ("b.mov", "0.4"),
        ("a.mov", "0.0"),
    ]
    assert [len(Path(f"out/mot/{name}.txt").read_text().splitlines()) for name in "ab"] == [5, 1]


def test_ignored_detections_are_in_no_output(run_predict):
    write_video("a.mov")
    write_image("b.png")
    result = run_predict("a.mov b.png --out out --ignore 0,0,75,49 --ignore 100,0,5,5", **DRONE_MODEL)
    assert result.output.count("is outside") == 1
    assert [line["boxes"] for line in read_detections()] == [[]] * 7
    assert {row["pixels"] for row in read_areas() if row["class"] == "drone"} == {"0"}
    assert not np.asarray(Image.open("out/masks/b.png")).any()
    assert (read_tracks(), Path("out/mot/a.txt").read_text()) == ([], "")


def test_predict_rejects_zones_for_segmentation(run_predict):
    write_image("a.png")
    assert "segments scenes" in str(run_predict("a.png --out out --ignore 0,0,5,5").exception)


@pytest.mark.parametrize("source", ["camera:0", "a.mov"])
def test_interrupt_writes_rows_of_ended_and_active_tracks(run_predict, monkeypatch, source):
    def read_frames(*_):
        images = [draw_scene()] * 2 + [np.zeros((49, 75, 3), np.uint8)] + [draw_scene()] * 2
        yield from map(VideoFrame, count(), [0, 0.1, 10, 10.1, 10.2], images)
        raise KeyboardInterrupt

    write_video("a.mov")
    monkeypatch.setattr("uavseg.io.streams.LiveSource.read_frames", read_frames)
    monkeypatch.setattr(VideoReader, "read_frames", read_frames)
    run_predict(f"{source} --out out", **DRONE_MODEL)
    assert [(row["id"], row["last_time"]) for row in read_tracks()] == [("1", "0.1"), ("2", "10.2")]
    (mot_path,) = Path("out/mot").iterdir()
    assert np.loadtxt(mot_path, delimiter=",")[:, :2].tolist() == [[2, 1], [5, 2]]
