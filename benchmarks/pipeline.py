"""The work around a training step: sampling crops, validating, preparing data and starting jobs."""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.baseline import UncachedCropDataset
from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_call, time_command
from mekd.students.stdc import stdc_fpn
from uavseg.data.crops import CropDataset
from uavseg.data.index import DataIndex
from uavseg.data.layouts.synthetic import synthetic
from uavseg.data.preparation import prepare_dataset
from uavseg.metrics.scene import SceneScores
from uavseg.profiling.timing import measure_durations
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.utils.device import describe_hardware, select_fastest_dtype

CPU = torch.device("cpu")


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield one table of all measurements. ``arguments`` are not used."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        index_4k = _write_scenes(directory, 3840, 1)
        rows = [
            _measure_cropping(directory, index_4k),
            _measure_validation(index_4k),
            *_measure_preparation_scaling(directory),
            _measure_sweep_overhead(directory),
        ]
    columns = ["Measurement", "Result", "Target"]
    yield BenchmarkTable("pipeline", "The work around a step", describe_hardware(CPU), columns, rows)


def _write_scenes(directory: Path, image_size: int, scene_count: int) -> DataIndex:
    layout = synthetic(
        name="synthetic", root=directory, train_scenes=scene_count, val_scenes=1, size=image_size
    )
    return layout.build_index()


def _measure_crop_rate(dataset: Any) -> float:
    indices = count()
    return 1 / fmean(measure_durations(lambda: dataset[next(indices)], seconds=2))


def _measure_cropping(directory: Path, index_4k: DataIndex) -> list[str]:
    """Compare crops from cached 4K frames with crops from 1024² PNG tiles, on one thread."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    frames = prepare_dataset(index_4k, directory).splits["train"]
    uavseg_rate = _measure_crop_rate(CropDataset(frames, crop=512, batch=16, seed=0))
    baseline_rate = _measure_crop_rate(
        UncachedCropDataset(_write_scenes(directory, 1024, 4), 512, small_area=0)
    )
    cv2.setNumThreads(thread_count)
    result = f"{uavseg_rate:.0f} vs {baseline_rate:.0f}: {uavseg_rate / baseline_rate:.1f}×"
    return ["512² crops/s on one core, vs PNG tiles", result, "5×"]


def _measure_validation(index_4k: DataIndex) -> list[str]:
    """Measure the time of tiling, decoding and scoring a frame, relative to that of its forward passes."""
    image, labels = (
        np.ascontiguousarray(array[:2160]) for array in index_4k.read_sample(index_4k.splits["val"][0])
    )
    network = stdc_fpn(len(index_4k.classes.names), depths=[4, 5, 3]).eval()
    info = ModelInfo("stdc_fpn", {}, index_4k.classes, "synthetic")
    segmenter = Segmenter(TorchEngine(network, info, CPU, select_fastest_dtype(CPU)), info)
    segmenter(image[:1024, :1024])  # Warm-up.
    start_times: list[float] = []
    end_times: list[float] = []
    network.register_forward_pre_hook(lambda *_: start_times.append(time.perf_counter()))
    network.register_forward_hook(lambda *_: end_times.append(time.perf_counter()))

    def validate_frame() -> None:
        metric = SceneScores(index_4k.classes)
        segmenter(image)
        # Random weights predict almost no boundaries, so the metric is timed on shifted labels instead.
        metric.update(np.roll(labels, 2, axis=1), labels)
        metric.compute()

    total_seconds = time_call(validate_frame)
    forward_seconds = sum(end - start for start, end in zip(start_times, end_times, strict=True))
    result = f"{total_seconds / forward_seconds - 1:.1%} of {forward_seconds:.1f} s"
    return ["Validating a 4K frame, overhead over the forward passes", result, "20%"]


def _measure_preparation(directory: Path, scene_count: int) -> tuple[float, int]:
    """Return the seconds and the peak bytes of preparing ``scene_count`` scenes."""
    index = _write_scenes(directory, 384, scene_count)
    tracemalloc.start()
    seconds = time_call(lambda: prepare_dataset(index, directory / f"cache{scene_count}"))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak_bytes


def _measure_preparation_scaling(directory: Path) -> list[list[str]]:
    small_seconds, small_bytes = _measure_preparation(directory, 20)
    large_seconds, large_bytes = _measure_preparation(directory, 200)
    memory_result = f"{small_bytes / 2**20:.1f} to {large_bytes / 2**20:.1f}"
    return [
        ["Preparing 10× the images, time", f"{large_seconds / small_seconds:.1f}×", "10×"],
        ["Preparing 10× the images, peak memory (MiB)", memory_result, "constant"],
    ]


def _measure_sweep_overhead(directory: Path) -> list[str]:
    arguments = [
        *("train", "dataset=synthetic", "budget=smoke", "budget.steps=1"),
        *("recipe=student_only", "student=stdc1", "student.width=16"),
        *(f"runs_dir={directory / 'runs'}", f"cache_dir={directory}"),
    ]
    time_command(*arguments, "seed=9")  # Fills the caches.
    single_run_seconds = time_command(*arguments)
    one_job_seconds = time_command(*arguments, "-m", "seed=1")
    three_job_seconds = time_command(*arguments, "-m", "seed=2,3,4")
    seconds_per_job = (three_job_seconds - one_job_seconds) / 2
    return [
        "A sweep's job, overhead over a single run",
        f"{seconds_per_job - single_run_seconds:+.1f} s",
        "2 s",
    ]
