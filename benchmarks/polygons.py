"""The time and memory that ``--polygons`` adds to predicting a map, and polygonization against GDAL's."""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
import torch
import torch.nn.functional as F
from rasterio.features import rasterize, shapes, sieve

from benchmarks.memory import measure_command
from benchmarks.prediction import FINETUNED_INFO, export_int8
from benchmarks.report import BenchmarkTable
from uavseg.data.synthetic.maps import CLASS_NAMES, GeneratedMap, write_map
from uavseg.io.geotiff import BLOCK_SIZE
from uavseg.io.raster import read_image
from uavseg.predict.jobs import DEFAULT_MIN_PIXELS, PolygonFormat
from uavseg.predict.polygons.features import polygonize_mask
from uavseg.predict.polygons.run_lengths import RunLengthEncoder
from uavseg.runtime.architectures import build_network
from uavseg.runtime.normalization import normalize_images
from uavseg.runtime.serialization import save_model
from uavseg.structures import Classes
from uavseg.utils.device import describe_hardware

CLASSES = Classes(("ground", *CLASS_NAMES), ((200, 190, 150), (220, 50, 50), (30, 160, 50), (40, 90, 230)))
TRAINING_MAP_SIZE = 1024
CROP_SIZE = 128
BATCH_SIZE = 4
STEP_COUNT = 100


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the tables of the whole command, and of polygonization alone."""
    parser = argparse.ArgumentParser(prog="polygons", description=__doc__)
    parser.add_argument("--size", type=int, default=30_000, help="the larger map's side in pixels")
    parser.add_argument("--model", type=Path, help="a model of generated maps, instead of training one")
    options = parser.parse_args(arguments)
    hardware = describe_hardware(torch.device("cpu"))
    sizes = (round(options.size / math.sqrt(10)), options.size)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model_path = options.model or _train_and_export_model(directory)
        _polygonize_by_runs(np.zeros((1, 1), np.uint8))  # Fills Numba's cache.
        map_paths = [write_map(directory / f"{size}.tif", size).image_path for size in sizes]
        yield BenchmarkTable(
            "polygons",
            "uavseg predict on a generated map",
            hardware,
            ["Map", "--polygons", "Polygons", "Seconds", "Added time", "Peak (MB)"],
            [row for path in map_paths for row in _compare_commands(model_path, path)],
            f"{options.model or 'MobileNetV3-FPN64 in OpenVINO INT8'}. "
            "Target: at most 25% more time and 2,000 MB on a side of 30,000.",
        )
        yield BenchmarkTable(
            "polygonization",
            "From the smaller map's mask in memory to simplified Shapely polygons",
            hardware,
            ["Method", "Seconds", "Polygons", "Vertices"],
            list(_compare_polygonizers(map_paths[0].with_suffix("") / "none/masks" / map_paths[0].name)),
            "Shapely simplifies each ring by itself, its fastest method, which leaves gaps and overlaps.",
        )


def _train_and_export_model(directory: Path) -> Path:
    """Train briefly, because the polygons of random weights would be noise."""
    generated_map = write_map(directory / "training.tif", TRAINING_MAP_SIZE, seed=1)
    image = read_image(generated_map.image_path)
    samples = torch.from_numpy(np.dstack([image, _rasterize_labels(generated_map)]))
    torch.manual_seed(0)
    info = replace(FINETUNED_INFO, classes=CLASSES)
    network = build_network(info).train()
    optimizer = torch.optim.AdamW(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, STEP_COUNT)
    for origins in torch.randint(TRAINING_MAP_SIZE - CROP_SIZE, (STEP_COUNT, BATCH_SIZE, 2)).tolist():
        crops = torch.stack(
            [samples[top : top + CROP_SIZE, left : left + CROP_SIZE] for top, left in origins]
        )
        logits = F.interpolate(network(normalize_images(crops[..., :3], info)), CROP_SIZE, mode="bilinear")
        optimizer.zero_grad()
        F.cross_entropy(logits, crops[..., 3].long()).backward()
        optimizer.step()
        scheduler.step()
    model_path = directory / "model.safetensors"
    save_model(model_path, network.eval(), info)
    return export_int8(model_path, None, image, directory / "export")


def _rasterize_labels(generated_map: GeneratedMap) -> np.ndarray:
    _, _, geometries, (class_names,) = pyogrio.raw.read(generated_map.label_path)
    features = zip(shapely.from_wkb(geometries), map(CLASSES.names.index, class_names), strict=True)
    with rasterio.open(generated_map.image_path) as dataset:
        return rasterize(features, dataset.shape, transform=dataset.transform, dtype="uint8")


def _compare_commands(model_path: Path, map_path: Path) -> Iterator[list[str]]:
    name = f"{int(map_path.stem):,}²"
    directory = map_path.with_suffix("")
    arguments = ["predict", model_path, map_path, "--out"]
    baseline_seconds, peak_bytes = measure_command(*arguments, directory / "none")
    yield [name, "", "", f"{baseline_seconds:.1f}", "", f"{peak_bytes / 1e6:.0f}"]
    for suffix in PolygonFormat:
        seconds, peak_bytes = measure_command(*arguments, directory / suffix, "--polygons", suffix)
        polygon_count = _count_features(directory / suffix / "polygons" / f"{map_path.stem}.{suffix}")
        added_time = f"{seconds / baseline_seconds - 1:.0%}"
        yield [name, suffix, f"{polygon_count:,}", f"{seconds:.1f}", added_time, f"{peak_bytes / 1e6:.0f}"]


def _count_features(path: Path) -> int:
    if path.suffix == ".gpkg":
        return pyogrio.read_info(path)["features"]
    with path.open("rb") as file:  # GDAL would take longer to parse it than the command took.
        return sum(line.startswith(b'{"type":"Feature",') for line in file)


def _compare_polygonizers(mask_path: Path) -> Iterator[list[str]]:
    with rasterio.open(mask_path) as dataset:
        mask = dataset.read(1)
    methods = {
        "uavseg": _polygonize_by_runs,
        "rasterio sieve and shapes, Shapely simplify": _polygonize_by_gdal,
    }
    for name, polygonize in methods.items():
        start_time = time.perf_counter()
        polygons = polygonize(mask)
        seconds = time.perf_counter() - start_time
        vertex_count = shapely.get_num_coordinates(polygons).sum()
        yield [name, f"{seconds:.2f}", f"{len(polygons):,}", f"{vertex_count:,}"]


def _polygonize_by_runs(mask: np.ndarray) -> np.ndarray:
    encoder = RunLengthEncoder(mask.shape)
    for top in range(0, len(mask), BLOCK_SIZE):
        window = mask[top : top + BLOCK_SIZE]
        encoder.add_window(top, 0, window, confidence=window)
    batches = polygonize_mask(encoder.build_mask(), DEFAULT_MIN_PIXELS)
    return np.concatenate([batch.polygons for batch in batches])


def _polygonize_by_gdal(mask: np.ndarray) -> np.ndarray:
    polygons = [shapely.geometry.shape(shape) for shape, _ in shapes(sieve(mask, DEFAULT_MIN_PIXELS))]
    return shapely.simplify(polygons, 1, preserve_topology=False)
