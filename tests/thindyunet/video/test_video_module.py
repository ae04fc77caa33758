import json
import subprocess
import sys

import numpy as np
import pytest

import uavseg
from tests.datasets import DatasetWriter
from tests.videos import FRAME_COUNT, FRAME_RATE, draw_clip, write_video_dataset
from thindyunet.video.excerpts import load_excerpts
from uavseg.errors import RunInterruptedError, UserError
from uavseg.evaluation.sequences import score_sequences
from uavseg.export.pipeline import export_model
from uavseg.export.quantization import QuantizationConfig
from uavseg.reports.examples import predict_examples
from uavseg.runtime.formats import read_model_info
from uavseg.runtime.header import FORMAT_KEY, encode_header
from uavseg.runtime.history import PAST_FRAME_COUNT
from uavseg.runtime.metadata import Calibration
from uavseg.runtime.sequence import SequencePredictor
from uavseg.runtime.video_detector import find_objects
from uavseg.sweeps.single_run import train_run
from uavseg.training.fit import build_task

PREDICT_WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from uavseg.cli.main import main; main()"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_video_dataset(tmp_path_factory.mktemp("videos"), {"train": 4, "val": 2})


@pytest.fixture(scope="module")
def make_video_run(compose_run, root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("video")

    def make(*overrides, runs_dir="runs"):
        return compose_run(
            *("recipe=video", "dataset=antiuav", f"dataset.root={root}", "logger=none", "trainer.device=cpu"),
            *("trainer.precision=float32", "budget.batch=6", "budget.crop=32", "loss.patches_per_crop=2"),
            *("augmentation.scale=[0.9,1.1]", "loss.invert=0", "student.classifier_width=8"),
            *(f"cache_dir={directory / 'cache'}", f"runs_dir={directory / runs_dir}", *overrides),
        )

    return make


@pytest.fixture(scope="module")
def trained_run(make_video_run):
    run = make_video_run("budget.steps=120")
    train_run(run)
    return run


def test_video_model_tracks_drone_and_rejects_bird(trained_run, root):
    segmenter = uavseg.load(trained_run.directory, device="cpu")
    assert segmenter.info.video.class_names == ("drone", "bird")
    assert segmenter.info.video.calibration != Calibration()
    assert encode_header(segmenter.info)[FORMAT_KEY] == "4"
    assert trained_run.read_metrics()["val"]["detection"]["f1"] > 0.6
    scores = score_sequences(segmenter, root, "val")["tracked"]
    assert scores["f1"] > 0.8 and scores["false_alarms_per_drone_free_frame"] == 0


@pytest.mark.parametrize("options", [{}, {"tta": True}, {"tile": 64}], ids=str)
def test_video_model_detects_in_single_image_and_while_hovering(trained_run, options):
    segmenter = uavseg.load(trained_run.directory, device="cpu", **options)
    images, boxes = draw_clip("drone", seed=9)
    image = images[2][:61, :90]
    (box,) = segmenter.detect(image)
    assert box[:4] == pytest.approx(boxes[2], abs=4)
    predictor = SequencePredictor(segmenter)
    for number in range(6):
        tracks = predictor.track_frame(image, number / FRAME_RATE)
    assert [(track["id"], track["class"]) for track in tracks] == [(1, "drone")]


def test_report_example_reads_past_frames(trained_run, monkeypatch):
    history_lengths = []

    def record_history(engine, info, frames):
        history_lengths.append(len(frames))
        return find_objects(engine, info, frames)

    monkeypatch.setattr("uavseg.evaluation.scoring.find_objects", record_history)
    frame = trained_run.prepare_data().splits["val"][-1]
    predict_examples([frame], uavseg.load(trained_run.directory, device="cpu"), count=1)
    assert history_lengths == [PAST_FRAME_COUNT + 1]


def test_export_predicts_without_torch_and_keeps_videos_apart(trained_run, root, tmp_path):
    """The drone's video is predicted before and after the bird's."""
    model_file = export_model(trained_run.directory, "onnx", tmp_path)
    bird_video, drone_video = sorted(root.glob("val/*/*.mp4"))
    sources = [tmp_path / f"{name}.mp4" for name in "abc"]
    for source, video in zip(sources, (drone_video, bird_video, drone_video), strict=True):
        video.copy(source)
    arguments = ["predict", model_file, *sources, "--out", tmp_path / "out", "--overlay", "--confidence"]
    subprocess.run([sys.executable, "-c", PREDICT_WITHOUT_TORCH, *arguments], check=True)
    lines = (tmp_path / "out/detections.jsonl").read_text().splitlines()
    records = [(record["boxes"], record["tracks"]) for record in map(json.loads, lines)]
    assert records[:FRAME_COUNT] == records[-FRAME_COUNT:]
    for (boxes, tracks), expected in ((records[-1], (1, "drone")), (records[-1 - FRAME_COUNT], (0, "bird"))):
        assert (len(boxes), tracks[0]["class"]) == expected
    with pytest.raises(UserError, match="without --int8"):
        export_model(
            trained_run.directory, "openvino", tmp_path, QuantizationConfig(trained_run.dataset.index)
        )


def test_resumed_run_equals_uninterrupted_run(make_video_run, stop_after, disable_reports):
    runs = [make_video_run("budget.steps=4", "budget.validations=2", runs_dir=name) for name in "ab"]
    train_run(runs[0])
    stop_after(3)
    with pytest.raises(RunInterruptedError):
        train_run(runs[1])
    train_run(runs[1])
    expected, actual = (uavseg.load(run.directory, device="cpu") for run in runs)
    tiles = np.array(draw_clip("drone", seed=0)[0][:1])
    assert actual.info == expected.info
    np.testing.assert_array_equal(actual.engine(tiles), expected.engine(tiles))


def test_early_stopping_keeps_calibration_of_best_weights(make_video_run, disable_reports, monkeypatch):
    biases = iter(range(1, 9))
    monkeypatch.setattr(
        "thindyunet.video.module.calibrate_model", lambda *_: Calibration(drone_bias=next(biases))
    )
    run = make_video_run("budget.steps=2", "budget.validations=2", "callbacks=early_stopping")
    train_run(run)
    assert run.read_metrics()["best_step"] == 1
    assert read_model_info(run.directory).video.calibration.drone_bias == 1


def test_excerpts_are_limited_and_include_stills(make_video_run, tmp_path, monkeypatch):
    monkeypatch.setattr("thindyunet.video.excerpts.MAX_VIDEO_FRAMES", 8)
    DatasetWriter().write_drones(tmp_path / "stills")
    data = make_video_run(f"dataset.stills={tmp_path / 'stills'}").prepare_data()
    *video_groups, still_group = load_excerpts(data, tmp_path)
    assert sum(record["class"] is not None for group in video_groups for record in group.records) == 8
    assert "drone" in {record["class"] for record in still_group.records}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["recipe=realtime"], "has boxes but no masks"),
        (["recipe=video", "student=realtime"], "needs student=video"),
        (["recipe=video", "evaluation.feed=stretched"], "whole or tiled"),
    ],
)
def test_incompatible_settings_are_refused(compose_run, root, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        run = compose_run("dataset=antiuav", f"dataset.root={root}", f"cache_dir={tmp_path}", *overrides)
        build_task(run, run.prepare_data())
