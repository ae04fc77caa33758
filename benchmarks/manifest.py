"""The cost of the output manifest: its fraction of a video's time, and its speed with many frames."""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import uavseg
from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_call
from uavseg.data.synthetic.drones import draw_drone_scene
from uavseg.export.pipeline import export_model
from uavseg.io.manifest import OutputManifest, SourceResult, open_manifest
from uavseg.io.sources import find_inputs
from uavseg.io.video_writer import write_video
from uavseg.predict.command import predict_sources
from uavseg.predict.jobs import PREDICT_COMMAND, PredictionOptions
from uavseg.predict.records import AREAS_FILE
from uavseg.runtime.architectures import build_network
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import save_model
from uavseg.structures import DRONE_CLASSES, TaskType
from uavseg.utils.device import describe_hardware
from uavseg.utils.files import write_atomically

VIDEO_FRAME_COUNT = 600
REPEAT_COUNT = 7


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the tables of the overhead on a video and of a large output directory."""
    parser = argparse.ArgumentParser(prog="manifest", description=__doc__)
    parser.add_argument(
        "frame_count", type=int, nargs="?", default=100_000, help="frames of the large result"
    )
    frame_count = parser.parse_args(arguments).frame_count
    hardware_description = describe_hardware(torch.device("cpu"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        with redirect_stderr(io.StringIO()):
            overhead_rows = _measure_video_overhead(Path(temporary_directory))
        yield BenchmarkTable(
            "manifest_overhead",
            "The real-time detector on 640×512 video, through OpenVINO",
            hardware_description,
            ["Outputs", "With manifest (frames/s)", "Baseline (frames/s)", "Overhead", "Time in commits"],
            overhead_rows,
            f"The best of {REPEAT_COUNT} runs. The target is an overhead of at most 5%.",
        )
        yield BenchmarkTable(
            "manifest_scaling",
            "Commands in a directory with one large result",
            hardware_description,
            ["Operation", "Frames of the large result", "Seconds"],
            _measure_large_directory(Path(temporary_directory, "large"), frame_count),
        )


def _write_unlisted_file(manifest: OutputManifest, _: SourceResult, path: str, content: bytes) -> None:
    with write_atomically(manifest.directory / path) as temporary_path:
        temporary_path.write_bytes(content)


def _append_unlisted_record(manifest: OutputManifest, _: SourceResult, path: str, lines: bytes) -> None:
    with (manifest.directory / path).open("ab") as file:
        file.write(lines)


def _export_untrained_model(directory: Path) -> Path:
    info = ModelInfo(
        "realtime",
        {"width": 16},
        DRONE_CLASSES,
        "drones",
        feed="whole",
        task=TaskType.DETECTION,
        threshold=0.99,
    )
    torch.manual_seed(0)
    save_model(directory / "model.safetensors", build_network(info), info)
    return export_model(directory, "openvino", directory / "export")


def _write_panning_video(path: Path) -> Path:
    image = draw_drone_scene(640, 0, thermal=False)[0][:512]
    with write_video(path, Fraction(30)) as writer:
        for frame_index in range(VIDEO_FRAME_COUNT):
            writer.write_frame(np.roll(image, frame_index, axis=1), frame_index / 30)
    return path


def _measure_video_overhead(directory: Path) -> list[list[str]]:
    """Time the fastest model, alternating with a baseline that writes files atomically and lists none."""
    segmenter = uavseg.load(_export_untrained_model(directory))
    inputs = find_inputs([str(_write_panning_video(directory / "video.mp4"))])
    commit_times: list[float] = []
    original_commit = OutputManifest.commit

    def time_prediction(options: PredictionOptions) -> float:
        output_directory = Path(tempfile.mkdtemp(dir=directory))
        return time_call(lambda: predict_sources(segmenter, inputs, None, output_directory, options))

    def time_commit(manifest: OutputManifest) -> None:
        commit_times.append(time_call(lambda: original_commit(manifest)))

    rows = []
    for label, writes_masks in {"With masks": True, "--no-masks": False}.items():
        options = PredictionOptions({}, masks=writes_masks)
        manifest_times = []
        baseline_times = []
        commit_times.clear()
        for _ in range(REPEAT_COUNT):
            with patch("uavseg.io.manifest.OutputManifest.commit", time_commit):
                manifest_times.append(time_prediction(options))
            with (
                patch("uavseg.io.manifest.OutputManifest.write_file", _write_unlisted_file),
                patch("uavseg.io.manifest.OutputManifest.add_record", _append_unlisted_record),
                patch("uavseg.io.manifest.OutputManifest.commit", lambda _: None),
            ):
                baseline_times.append(time_prediction(options))
        rows.append(
            [
                label,
                f"{VIDEO_FRAME_COUNT / min(manifest_times):.1f}",
                f"{VIDEO_FRAME_COUNT / min(baseline_times):.1f}",
                f"{1 - min(baseline_times) / min(manifest_times):+.1%}",
                f"{sum(commit_times) / sum(manifest_times):.1%}",
            ]
        )
    return rows


def _measure_large_directory(directory: Path, large_frame_count: int) -> list[list[str]]:
    """Write one result of ``large_frame_count`` frames, and time later commands in its directory."""

    def add_source(name: str, frame_count: int, *, is_replacement: bool = False) -> None:
        with open_manifest(directory) as manifest:
            manifest.open_records(AREAS_FILE)
            previous_result = manifest.find_by_name(PREDICT_COMMAND, name) if is_replacement else None
            result = manifest.begin_result(
                SourceResult(PREDICT_COMMAND, name, name), replaces=previous_result, directory=f"masks/{name}"
            )
            for frame_index in range(frame_count):
                manifest.write_file(result, f"masks/{name}/{frame_index:06d}.png", b"mask")
                manifest.add_record(
                    result, AREAS_FILE, f"{name},{frame_index},drone,12,0.0001,\n".encode() * 2
                )
                if not is_replacement:
                    manifest.commit_if_due()
            manifest.commit()

    def check_large_result() -> None:
        with open_manifest(directory) as manifest:
            (result,) = manifest.find_results(PREDICT_COMMAND, "large")
            assert not any(manifest.inspect_files(result, force_checksums=False))

    operations: dict[str, Callable[[], None]] = {
        "Write and list the frames, without fsync": lambda: add_source("large", large_frame_count),
        "Add a one-frame source": lambda: add_source("small", 1),
        "Replace that source": lambda: add_source("small", 1, is_replacement=True),
        "Check that the large result is complete": check_large_result,
    }
    # The time of fsync depends on the disk, and is the same without a manifest.
    with patch("os.fsync", lambda _: None):
        return [
            [name, str(large_frame_count), f"{time_call(operation):.2f}"]
            for name, operation in operations.items()
        ]
