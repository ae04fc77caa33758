"""Peak memory of ``uavseg predict`` on a short and a long video, and on a small and a large GeoTIFF.

The network is a single convolution, so that the runs are short. A real one adds the same amount to each.
"""

import argparse
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rasterio
import torch
from rasterio.transform import from_origin

from benchmarks.memory import measure_command
from benchmarks.report import BenchmarkTable
from uavseg.data.layouts.uavid import CLASSES
from uavseg.export.formats import OpenVinoFormat
from uavseg.export.tracing import trace_network
from uavseg.io.geotiff import BLOCK_SIZE
from uavseg.io.video_writer import write_video
from uavseg.runtime.header import encode_header
from uavseg.runtime.metadata import ModelInfo
from uavseg.utils.device import describe_hardware

FRAME_RATE = 25


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table with a row for each source."""
    parser = argparse.ArgumentParser(prog="prediction_memory", description=__doc__)
    parser.add_argument("--full", action="store_true", help="up to 10 minutes of video and 30,000² pixels")
    is_full_size = parser.parse_args(arguments).full
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model_path = _export_convolution(directory / "model.xml")
        for seconds in (60, 600) if is_full_size else (6, 60):
            video_path = _write_panning_video(directory / f"{seconds}.mp4", seconds)
            cells = _measure_prediction(model_path, video_path, "--overlay")
            rows.append([f"640×360 video with overlay, {seconds} s", *cells])
        for width in (10_000, 30_000):
            height = width if is_full_size else 5_000
            geotiff_path = _write_geotiff(directory / f"{width}.tif", height, width)
            rows.append([f"GeoTIFF, {width:,}×{height:,}", *_measure_prediction(model_path, geotiff_path)])
    yield BenchmarkTable(
        "prediction_memory",
        "Memory of predict" if is_full_size else "Memory of predict (shortened; see --full)",
        describe_hardware(torch.device("cpu")),
        ["Source", "Peak (MB)", "Seconds"],
        rows,
        "Target: under 2,000 MB, and constant within each pair.",
    )


def _draw_color_blocks(height: int, width: int) -> np.ndarray:
    colors = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    return cv2.resize(colors, (width, height), interpolation=cv2.INTER_NEAREST)


def _export_convolution(path: Path) -> Path:
    torch.manual_seed(0)
    info = ModelInfo("convolution", {}, CLASSES, "uavid")
    export_format = OpenVinoFormat()
    model = export_format.convert_graph(trace_network(torch.nn.Conv2d(3, len(CLASSES), 4, 4), info))
    export_format.set_header(model, encode_header(info))
    for suffix, content in export_format.serialize_model(model).items():
        path.with_suffix(suffix).write_bytes(content)
    return path


def _write_panning_video(path: Path, seconds: int) -> Path:
    image = _draw_color_blocks(360, 640)
    with write_video(path, Fraction(FRAME_RATE)) as writer:
        for frame_index in range(seconds * FRAME_RATE):
            writer.write_frame(np.roll(image, frame_index, axis=1), frame_index / FRAME_RATE)
    return path


def _write_geotiff(path: Path, height: int, width: int) -> Path:
    block = _draw_color_blocks(BLOCK_SIZE, BLOCK_SIZE).transpose(2, 0, 1)
    profile = {
        "dtype": "uint8",
        "crs": "EPSG:32633",
        "transform": from_origin(500_000, 5_000_000, 0.05, 0.05),
        "tiled": True,
        "blockxsize": BLOCK_SIZE,
        "blockysize": BLOCK_SIZE,
        "compress": "deflate",
        "zlevel": 1,
    }
    with rasterio.open(path, "w", "GTiff", width, height, 3, **profile) as dataset:
        for top, left in product(range(0, height, BLOCK_SIZE), range(0, width, BLOCK_SIZE)):
            bands = block[:, : height - top, : width - left]
            dataset.write(bands, window=((top, top + bands.shape[1]), (left, left + bands.shape[2])))
    return path


def _measure_prediction(model_path: Path, source_path: Path, *options: str) -> list[str]:
    """Return the cells for the peak resident memory and the time of one command."""
    output_option = f"--out={source_path.with_suffix('.out')}"
    seconds, peak_bytes = measure_command("predict", model_path, source_path, output_option, *options)
    return [f"{peak_bytes / 1e6:.0f}", f"{seconds:.0f}"]
