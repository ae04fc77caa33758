"""Time and peak memory of a short ``uavseg train dataset=geo`` with an empty cache, on generated maps.

The two largest maps are a factor of ten apart in area. The smallest shows the network's own memory.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.memory import measure_command
from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_call
from uavseg.data.geo.grid import MapGrid
from uavseg.data.geo.indexing import BLOCK_SIZES
from uavseg.data.geo.options import GeoOptions
from uavseg.data.geo.polygons import PolygonLabels
from uavseg.data.synthetic.maps import PIXELS_PER_OBJECT, GeneratedMap, write_map
from uavseg.utils.device import describe_hardware

BASELINE_SIZE = 3072
TRAINING_OVERRIDES = (
    *("dataset=geo", "dataset.background=ground", "recipe=student_only", "student=mobilenetv3_narrow"),
    *("budget=smoke", "budget.crop=256", "budget.validation_side=null", "trainer.device=cpu", "logger=none"),
)


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table with a row for each map."""
    parser = argparse.ArgumentParser(prog="maps", description=__doc__)
    parser.add_argument(
        "--size",
        type=int,
        default=30_000,
        help="the largest map's width in pixels; 30,000 needs 6 GB of disk",
    )
    size = parser.parse_args(arguments).size
    sizes = (min(BASELINE_SIZE, size // 8), round(size / math.sqrt(10)), size)
    yield BenchmarkTable(
        "maps",
        "Training on a map",
        describe_hardware(torch.device("cpu")),
        ["Map", "Polygons", "Rasterizing (s)", "Indexing (s)", "Command (s)", "Peak (MB)"],
        [_measure_map(map_size) for map_size in sizes],
        "Rasterizing includes reading and checking the polygons. Indexing is the command up to its last "
        "cached block. Target: times linear in the area, and a peak within 2,000 MB of the first row's.",
    )


def _measure_map(size: int) -> list[str]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        polygon_count = size**2 // PIXELS_PER_OBJECT
        generated_map = write_map(directory / "geo" / "site.tif", size, object_count=polygon_count)
        rasterizing_seconds = time_call(lambda: _rasterize_polygons(generated_map))

        start_time = time.time()
        directory_overrides = [f"{key}={directory}" for key in ("data_dir", "cache_dir", "runs_dir")]
        seconds, peak_bytes = measure_command("train", *TRAINING_OVERRIDES, *directory_overrides)
        # The record of a map is written after its last block.
        indexing_seconds = max(path.stat().st_mtime for path in directory.glob("maps-*/*.json")) - start_time
    times = [f"{value:.1f}" for value in (rasterizing_seconds, indexing_seconds, seconds)]
    return [f"{size:,}×{size:,}", f"{polygon_count:,}", *times, f"{peak_bytes / 1e6:.0f}"]


def _rasterize_polygons(generated_map: GeneratedMap) -> None:
    grid = MapGrid.from_file(generated_map.image_path)
    labels = PolygonLabels(generated_map.label_path, grid, GeoOptions())
    for window in grid.list_block_windows(BLOCK_SIZES[0], grid):
        labels.read_window(window)
