"""The table of ``uavseg bench``: size, accuracy and speed of model files."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from rich.console import Console
from rich.table import Table

from uavseg.profiling.timing import measure_durations
from uavseg.runtime.formats import find_model_file, get_model_format, list_model_files
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tiling import run_tiles
from uavseg.utils.concurrency import write_behind

_MAX_TABLE_WIDTH = 10_000


class _Column(NamedTuple):
    heading: str
    template: str = "{}"
    scale: float = 1

    def format_value(self, value: Any) -> str:
        return "–" if value is None else self.template.format(value * self.scale)


_TEXT_COLUMNS = {"model": "Model", "format": "Format", "precision": "Precision", "device": "Device"}
_NUMERIC_COLUMNS = {
    "side": _Column("Input", "{}²"),
    "megabytes": _Column("MB", "{:.1f}"),
    "macs": _Column("GMAC", "{:.1f}", scale=1e-9),
    "miou": _Column("mIoU %", "{:.2f}", scale=100),
    "latency_ms": _Column("Latency ms", "{:.1f}"),
    "images_per_second": _Column("Images/s", "{:.1f}"),
}


def benchmark_model(
    path: Path, segmenter: Segmenter, device: str, miou: float | None, trusted_code: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """Measure one model file.

    Args:
        path: The file or its directory, as the user wrote it.
        segmenter: The loaded model.
        device: The requested device name.
        miou: The model's mIoU as a fraction, if it was scored.
        trusted_code: The dotted paths that the file may name as its architecture.

    Returns:
        The file's row. For a PyTorch model, it follows a row for the unoptimized network in float32.
    """
    file = find_model_file(path)
    model_format = get_model_format(file)
    image_size = segmenter.info.tile
    shared_values = dict.fromkeys([*_TEXT_COLUMNS, *_NUMERIC_COLUMNS]) | {
        "model": str(path),
        "format": model_format,
        "precision": segmenter.engine.precision,
        "device": str(getattr(segmenter.engine, "device", device)),
        "side": image_size,
        "megabytes": sum(part.stat().st_size for part in list_model_files(file)) / 1e6,
        "winograd": getattr(segmenter.engine, "winograd", False),
    }
    row = shared_values | {"miou": miou} | measure_speed(segmenter)
    if segmenter.info.tta != "none":
        row["tta"] = segmenter.info.tta
    if model_format != "pytorch":
        return [row]

    from uavseg.profiling.efficiency import measure_efficiency
    from uavseg.runtime.serialization import read_model

    network, info = read_model(file, trusted_code)
    efficiency = measure_efficiency(network, info, image_size, device, plain=True)
    plain_row = shared_values | {
        "format": "plain pytorch",
        "precision": "float32",
        "macs": efficiency["macs"],
        "latency_ms": efficiency["latency_ms"],
        "images_per_second": efficiency["fps"],
        "winograd": efficiency["winograd"],
    }
    return [plain_row, row]


def measure_speed(segmenter: Segmenter) -> dict[str, float]:
    """Time the path from a tile in memory to its mask.

    Returns:
        ``latency_ms`` for a single tile, and ``images_per_second`` for batches with concurrent decoding.
    """
    size = (segmenter.info.tile, segmenter.info.tile)
    # A smooth image, because noise would consist of class boundaries, which are the slow part of decoding.
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8), size)
    tiles = [image] * max(2, 2 * segmenter.engine.batch_pixels // segmenter.info.tile**2)

    def segment_tiles() -> None:
        with write_behind() as submit:
            for logits in run_tiles(segmenter.tile_engine, tiles):
                submit(segmenter.decode_mask, logits.transpose(1, 2, 0), size)

    return {
        "latency_ms": 1000 * statistics.median(measure_durations(lambda: segmenter(image))),
        "images_per_second": len(tiles) / statistics.median(measure_durations(segment_tiles, repeats=2)),
    }


def print_benchmark_table(rows: list[dict[str, Any]]) -> None:
    """Print the rows of :func:`benchmark_model` on stdout, one line for each, at any terminal width."""
    table = Table(*_TEXT_COLUMNS.values(), box=None, pad_edge=False)
    for column in _NUMERIC_COLUMNS.values():
        table.add_column(column.heading, justify="right")
    for row in rows:
        labels = row | {"format": f"{row['format']} with TTA"} if "tta" in row else row
        table.add_row(
            *(labels[key] for key in _TEXT_COLUMNS),
            *(column.format_value(row[key]) for key, column in _NUMERIC_COLUMNS.items()),
        )
    Console(width=_MAX_TABLE_WIDTH, markup=False, emoji=False).print(table)
