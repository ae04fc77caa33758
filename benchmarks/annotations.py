"""Indexing and rasterizing a generated COCO export at two sizes, against pycocotools."""

import argparse
import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO

from benchmarks.report import BenchmarkTable
from uavseg.data.layouts.folder import Folder
from uavseg.utils.device import describe_hardware

IMAGE_SIZE = (1920, 1080)
POLYGONS_PER_IMAGE = 25
VERTEX_COUNT = 24
CLASS_COUNT = 5
SIZE_FACTOR = 10
ANNOTATION_FILE = "instances.json"


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table with a row for each size of the export."""
    parser = argparse.ArgumentParser(prog="annotations", description=__doc__)
    parser.add_argument("image_count", type=int, nargs="?", default=50, help="images of the smaller export")
    image_count = parser.parse_args(arguments).image_count
    _measure_export(2)  # Imports the readers.
    yield BenchmarkTable(
        "annotations",
        "A COCO export of 1920×1080 images, on one thread",
        describe_hardware(torch.device("cpu")),
        [
            "Images",
            "Polygons",
            "Index, s",
            "pycocotools index, s",
            "Rasterize, s",
            "pycocotools rasterize, s",
            "Different pixels",
        ],
        [_measure_export(count) for count in (image_count, SIZE_FACTOR * image_count)],
        "uavseg's index also finds the image files and validates the polygons.",
    )


def _measure_export(image_count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        _write_export(root, image_count)
        start_time = perf_counter()
        index = Folder(name="folder", root=root).build_index()
        index_seconds = perf_counter() - start_time

        start_time = perf_counter()
        with redirect_stdout(io.StringIO()):
            reference = COCO(root / ANNOTATION_FILE)
        reference_index_seconds = perf_counter() - start_time

        rasterize_seconds = reference_rasterize_seconds = 0.0
        different_pixel_count = 0
        for sample in (sample for samples in index.splits.values() for sample in samples):
            start_time = perf_counter()
            labels = index.read_labels(sample)
            rasterize_seconds += perf_counter() - start_time

            start_time = perf_counter()
            expected = _rasterize_with_pycocotools(reference, int(sample.name))
            reference_rasterize_seconds += perf_counter() - start_time
            different_pixel_count += int(np.count_nonzero(labels != expected))
    durations = (index_seconds, reference_index_seconds, rasterize_seconds, reference_rasterize_seconds)
    return [
        f"{image_count:,}",
        f"{image_count * POLYGONS_PER_IMAGE:,}",
        *(f"{seconds:.2f}" for seconds in durations),
        f"{different_pixel_count:,}",
    ]


def _rasterize_with_pycocotools(reference: COCO, image_id: int) -> np.ndarray:
    # pycocotools returns column-major masks, which are fastest to copy into a column-major array.
    labels = np.zeros(IMAGE_SIZE[::-1], np.uint8, order="F")
    for annotation in reference.imgToAnns[image_id]:
        np.copyto(labels, annotation["category_id"], where=reference.annToMask(annotation).view(bool))
    return labels


def _write_export(root: Path, image_count: int) -> None:
    """Write blank images, and star-shaped polygons that are up to 300 pixels wide."""
    random = np.random.default_rng(0)
    image_file = io.BytesIO()
    Image.new("1", IMAGE_SIZE).save(image_file, "PNG")
    angles = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    width, height = IMAGE_SIZE
    images = []
    annotations: list[dict[str, object]] = []
    for image_id in range(image_count):
        (root / f"{image_id}.png").write_bytes(image_file.getvalue())
        images.append({"id": image_id, "file_name": f"{image_id}.png", "width": width, "height": height})
        for _ in range(POLYGONS_PER_IMAGE):
            radii = random.uniform(20, 150) * random.uniform(0.6, 1, (VERTEX_COUNT, 1))
            vertices = random.uniform(0, IMAGE_SIZE) + radii * directions
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": image_id,
                    "category_id": int(random.integers(CLASS_COUNT)) + 1,
                    "segmentation": [vertices.round(2).ravel().tolist()],
                }
            )
    categories = [{"id": label, "name": f"class {label}"} for label in range(1, CLASS_COUNT + 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / ANNOTATION_FILE).write_text(json.dumps(content), encoding="utf-8")
