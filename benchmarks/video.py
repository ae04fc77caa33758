"""An exported video model through ``uavseg predict``, beside the real-time detector on the same videos.

A video model classifies each object that it finds, so its speed depends on the scene. By default, this times
the bundled model on a synthetic scene.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.realtime import (
    VideoCase,
    export_untrained_model,
    load_clip,
    write_h264_video,
)
from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_command
from uavseg.export.pipeline import export_model
from uavseg.predict.records import DETECTIONS_FILE
from uavseg.utils.device import describe_hardware

CASES = (VideoCase(640, 512, 1200, 150), VideoCase(1920, 1080, 300, 30))


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table with a row for each of ``CASES`` and each of the two recipes."""
    parser = argparse.ArgumentParser(prog="video", description=__doc__)
    parser.add_argument("--model", type=Path, default=Path("drone-video"), help="a run of recipe=video")
    parser.add_argument("--video", type=Path, help="a video whose first frames are repeated")
    options = parser.parse_args(arguments)
    images = load_clip(options.video)
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        models = {
            "video": export_model(options.model, "openvino", directory / "video.xml"),
            "realtime": export_untrained_model(directory, images[0]),
        }
        for case in CASES:
            video_path = directory / f"{case.width}.mp4"
            write_h264_video(video_path, images, case)
            rows += [_measure_case(case, recipe, model, video_path) for recipe, model in models.items()]
    yield BenchmarkTable(
        "video",
        "From H.264 to tracks, with OpenVINO and --no-masks",
        describe_hardware(torch.device("cpu")),
        ["Size", "Recipe", "Frames", "Tracks per frame", "Command (frames/s)", "Without startup (frames/s)"],
        rows,
        "Targets of recipe=video: " + " and ".join(f"{case.target_rate} frames/s" for case in CASES),
    )


def _measure_case(case: VideoCase, recipe: str, model_path: Path, video_path: Path) -> list[str]:
    directory = video_path.with_suffix("") / recipe
    command = ("predict", model_path, video_path, "--no-masks", "--out")
    startup_seconds = time_command(*command, directory / "startup", "--max-frames", 1)
    seconds = time_command(*command, directory / "all")
    records = [json.loads(line) for line in (directory / "all" / DETECTIONS_FILE).read_bytes().splitlines()]
    assert len(records) == case.frame_count
    return [
        f"{case.width}×{case.height}",
        recipe,
        str(case.frame_count),
        f"{fmean(len(record['tracks']) for record in records):.1f}",
        f"{case.frame_count / seconds:.0f}",
        f"{(case.frame_count - 1) / (seconds - startup_seconds):.0f}",
    ]
