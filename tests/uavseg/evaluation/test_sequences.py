"""``uavseg eval --dataset antiuav``."""

import json
from dataclasses import replace

import av
import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from uavseg.cli.evaluate import evaluate
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation
from uavseg.data.videos import VideoSample
from uavseg.errors import UserError
from uavseg.evaluation.sequences import score_sequence, score_sequences
from uavseg.io.video_frame import VideoFrame
from uavseg.runtime.metadata import ModelInfo, VideoInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.sequence import SequencePredictor
from uavseg.runtime.video_detector import FrameObjects
from uavseg.structures import DRONE_CLASSES, TaskType

DRAWN_BOXES = [[8, 8, 8, 8], [12, 8, 8, 8], [16, 8, 8, 8], [20, 8, 8, 8], [0, 0, 0, 0], [58, 26, 4, 4]]
ANNOTATIONS = {
    "exist": [1, 1, 1, 1, 0, 0],
    "gt_rect": [*DRAWN_BOXES[:2], [0, 0, 0, 0], [20, 8, 8, 16], [], [1, 1, 5, 5]],
}


class BrightnessEngine:
    """Detects the pixels whose red channel exceeds 128."""

    precision = "float32"
    batch_pixels = 1

    def __call__(self, tiles):
        return tiles[:, None, :, :, 0].astype(np.float32) - 128


def draw_frames():
    for x, y, width, height in DRAWN_BOXES:
        image = np.zeros((32, 64, 3), np.uint8)
        image[y : y + height, x : x + width] = 255
        yield image


def write_video_sequence(directory):
    directory.mkdir(parents=True)
    (directory / "infrared.json").write_text(json.dumps(ANNOTATIONS))
    with av.open(str(directory / "infrared.mov"), "w") as container:
        stream = container.add_stream("png", 25, height=32, width=64, pix_fmt="rgb24")
        for image in draw_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())


def write_image_sequence(directory):
    directory.mkdir(parents=True)
    (directory / "IR_label.json").write_text(json.dumps(ANNOTATIONS))
    for number, image in enumerate(draw_frames(), start=1):
        Image.fromarray(image).save(directory / f"{number:06d}.png")


@pytest.fixture
def segmenter():
    info = ModelInfo("unused", {}, DRONE_CLASSES, "drones", task=TaskType.DETECTION, threshold=0.5)
    return Segmenter(BrightnessEngine(), info)


@pytest.fixture
def run_eval(segmenter, tmp_path, monkeypatch):
    """Return a function that evaluates ``tmp_path`` with extra arguments, and returns stdout."""
    monkeypatch.setattr("uavseg.runtime.segmenter.load_segmenter", lambda path, **options: segmenter)
    app = typer.Typer()
    app.command()(evaluate)

    def invoke_command(*extra_arguments):
        arguments = ["model", "--root", str(tmp_path), "--dataset", "antiuav", *extra_arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return invoke_command


def test_eval_scores_videos_and_image_sequences_equally(run_eval, tmp_path):
    write_video_sequence(tmp_path / "one")
    write_image_sequence(tmp_path / "two")
    scores = json.loads(run_eval("--json"))
    assert scores["sequences"]["one/infrared.mov"] == scores["sequences"]["two"]
    # By frame: no track yet, exact, unlabeled (not scored), half the box, absent, and a brief false alarm.
    assert scores["state_accuracy"] == pytest.approx((0 + 1 + 0.5 + 1 + 1) / 5)
    assert (scores["images"], scores["tracks"], scores["protocol"]["split"]) == (10, 2, "all")
    assert (scores["detection"]["precision"], scores["tracked"]["precision"]) == (0.75, 1)
    assert "all 10 70.00" in " ".join(run_eval().split())


def test_eval_scores_only_selected_split(run_eval, tmp_path):
    with pytest.raises(UserError, match="contains no sequence with boxes"):
        run_eval()
    write_video_sequence(tmp_path / "train/one")
    write_video_sequence(tmp_path / "test/two")
    assert list(json.loads(run_eval("--json", "--split", "test"))["sequences"]) == ["test/two/infrared.mov"]
    with pytest.raises(UserError, match="no 'val' split, only: test, train"):
        run_eval()


@pytest.mark.parametrize(("split", "expected"), [("val", [True]), ("test", [])])
def test_score_sequences_reports_shared_recordings(segmenter, tmp_path, split, expected):
    for name in ("train/20190925_213001_1_2", "val/20190925_213001_1_3", "test/20190926_101500_1_1"):
        directory = tmp_path / name
        directory.mkdir(parents=True)
        Image.new("RGB", (64, 32)).save(directory / "1.png")
        (directory / "groundtruth.txt").write_text("1 1 5 5")
    overlaps = score_sequences(segmenter, tmp_path, split)["overlap"]
    assert ["20190925_213001_1." in overlap for overlap in overlaps] == expected


def test_eval_scores_only_drones_of_object_file(run_eval, tmp_path):
    boxes = [[box] if box[2] else [] for box in DRAWN_BOXES]
    for name, objects in {
        "birds": {"drone": [[]] * 6, "bird": boxes},
        "drones": {"drone": [[*frame_boxes, [40, 0, 4, 4]] for frame_boxes in boxes]},
    }.items():
        write_video_sequence(tmp_path / name)
        (tmp_path / name / "objects.json").write_text(json.dumps(objects))
    scores = json.loads(run_eval("--json"))
    assert (scores["tracked"]["boxes"], scores["tracked"]["hits"]) == (11, 3)
    assert scores["tracked"]["false_alarms_per_drone_free_frame"] == 3 / 6
    assert scores["false_tracks_per_hour"] == pytest.approx(3600 / (12 / 25))
    assert scores["first_report"]["median_seconds"] == pytest.approx(1 / 25)


def test_eval_ignores_detections_and_true_boxes_in_zones(run_eval, tmp_path):
    write_video_sequence(tmp_path / "one")
    scores = json.loads(run_eval("--json", "--ignore", "0,0,14,32", "--ignore", "50,0,14,32"))
    assert [scores["detection"][key] for key in ("hits", "blobs", "boxes")] == [2, 2, 2]
    assert len(scores["protocol"]["ignore"]) == 2
    with pytest.raises(UserError, match="applies only to sequences"):
        run_eval("--dataset", "drones", "--ignore", "0,0,14,32")


def test_eval_writes_curve_and_keeps_files_of_other_protocol(run_eval, tmp_path, tmp_path_factory):
    write_video_sequence(tmp_path / "one")
    directory = tmp_path_factory.mktemp("scores")
    printed_scores = run_eval("--json", "--out", str(directory))
    run_eval("--out", str(directory), "--ignore", "0,0,64,32")
    assert (directory / "scores.json").read_text() == printed_scores
    assert (
        json.loads((directory / "scores-2.json").read_text())["precision_recall"]["average_precision"] is None
    )
    curves = [np.asarray(Image.open(directory / f"{name}-curve.png")) for name in ("scores", "scores-2")]
    assert (curves[0] != curves[1]).any()


def test_video_model_reports_only_drone_tracks_above_threshold(segmenter, tmp_path, monkeypatch):
    boxes = np.array([[0, 0, 4, 4], [40, 0, 8, 8], [20, 24, 4, 4]])
    objects = FrameObjects(boxes, np.array([[0.1, 0.8], [0.85, 0.1], [0.45, 0.1]]))
    monkeypatch.setattr("uavseg.runtime.sequence.find_objects", lambda *_: objects)
    segmenter.info = replace(segmenter.info, threshold=0.5, video=VideoInfo(("drone", "bird")))
    annotations = [FrameAnnotation(tmp_path, [AnnotatedBox(40, 0, 48, 8)], "a", "a")] * 3
    video = VideoSample(name="a", image=tmp_path, mask=tmp_path, annotations=annotations)
    frames = [VideoFrame(index, index / 25, np.zeros((32, 64, 3), np.uint8)) for index in range(3)]
    predictor = SequencePredictor(segmenter)
    scores = score_sequence(predictor, video, frames).compute()
    assert (scores["detection"]["f1"], scores["tracked"]["f1"], scores["tracks"]) == (1, 0.8, 1)
    assert [track.class_name for track in predictor.tracker.active_tracks] == ["drone", "bird", "unknown"]
