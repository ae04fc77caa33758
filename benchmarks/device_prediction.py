"""A 4K frame from array to mask, with the tiles blended and decoded on the device or on the host."""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.prediction import STUDENT_INFO, load_4k_frame, save_untrained_model
from benchmarks.report import NOT_MEASURED, BenchmarkTable
from benchmarks.timing import time_call
from uavseg.runtime.backends.pytorch import load_torch_engine
from uavseg.runtime.segmenter import Segmenter
from uavseg.utils.device import describe_hardware

WARMUP_COUNT = 2
"""The second call captures the last CUDA graph."""
REPEAT_COUNT = 9


class TilingComparison(NamedTuple):
    """The median seconds for a frame on each path, and the fraction of pixels on which their masks agree."""

    host_seconds: float
    device_seconds: float
    agreement: float


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield one table. Without a CUDA device, its figures are marked as not measured."""
    parser = argparse.ArgumentParser(prog="device_prediction", description=__doc__)
    parser.add_argument("--model", type=Path, help="a trained model, instead of a random STDC2-FPN")
    options = parser.parse_args(arguments)
    hardware_description = "no CUDA device"
    host_cells = device_cells = [NOT_MEASURED] * 3
    if torch.cuda.is_available():
        hardware_description = describe_hardware(torch.device("cuda"))
        host_seconds, device_seconds, agreement = compare_tiling("cuda", options.model)
        host_cells = [f"{1000 * host_seconds:.1f}", "1.0×", ""]
        device_cells = [
            f"{1000 * device_seconds:.1f}",
            f"{host_seconds / device_seconds:.1f}×",
            f"{agreement:.3%}",
        ]
    yield BenchmarkTable(
        "device_prediction",
        "A 4K frame from array to mask",
        hardware_description,
        ["Tiling, blending and decoding", "Milliseconds", "Speedup", "Equal pixels", "Target"],
        [["On the host", *host_cells, ""], ["On the device", *device_cells, "4×"]],
    )


def compare_tiling(device: str, model_path: Path | None = None) -> TilingComparison:
    """Time both paths with the same network.

    Args:
        device: The network's device.
        model_path: A segmentation model that is fed tiles, or None for STDC2-FPN with random weights.
    """
    image, _ = load_4k_frame()
    with tempfile.TemporaryDirectory() as directory:
        model_path = model_path or save_untrained_model(
            STUDENT_INFO, image, Path(directory, "model.safetensors")
        )
        engine = load_torch_engine(model_path, device)
    segmenter = Segmenter(engine, engine.info)
    seconds = []
    masks = []
    for tiles_on_device in (False, True):
        engine.tiles_on_device = tiles_on_device
        durations = [time_call(lambda: segmenter(image)) for _ in range(WARMUP_COUNT + REPEAT_COUNT)]
        seconds.append(statistics.median(durations[WARMUP_COUNT:]))
        masks.append(segmenter(image))
    return TilingComparison(seconds[0], seconds[1], float((masks[0] == masks[1]).mean()))
