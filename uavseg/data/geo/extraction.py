"""Cutting the labeled blocks of a map into the cache, one window at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from filelock import FileLock
from rasterio.io import MemoryFile
from rasterio.transform import Affine
from xxhash import xxh3_128

from uavseg.data.class_table import ClassTable
from uavseg.data.fingerprint import hash_label_coding
from uavseg.data.geo.block import UNLABELED
from uavseg.data.geo.files import MapFiles
from uavseg.data.geo.grid import MapGrid
from uavseg.data.geo.label_raster import RasterLabels
from uavseg.data.geo.options import GeoOptions
from uavseg.data.geo.polygons import PolygonLabels
from uavseg.data.labels import ignore_invalid_pixels
from uavseg.errors import UserError
from uavseg.io.raster import Raster
from uavseg.io.reader_hash import hash_reader_source
from uavseg.io.tiff import TiffReader, convert_to_ranges
from uavseg.runtime.resampling import Resampler
from uavseg.structures import IGNORE_INDEX, Window
from uavseg.utils.arrays import count_labels
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.files import read_json, write_atomically, write_json
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules

CACHE_FORMAT = 1
# GDAL's default is 5% of the machine's memory.
_MIN_GDAL_CACHE_BYTES = 2**27
_MAX_GDAL_CACHE_BYTES = 2**30
_MAX_SOURCE_PIXELS = 2**24
_SOURCE_MODULES = (
    *(
        f"uavseg.data.geo.{name}"
        for name in ("extraction", "grid", "label_raster", "polygons", "vector_file")
    ),
    "uavseg.runtime.resampling",
)


@dataclass(frozen=True, eq=False)
class StoredBlock:
    """A block in the cache.

    Attributes:
        window: The rows and columns in the map's grid.
        image_path: An RGB GeoTIFF, with an alpha band if some pixels have no data.
        pixel_digest: A hash of its pixels. Unlike the file's bytes, it does not depend on library versions.
        label_path: A PNG of the map's own class ids, ``UNLABELED`` and ``IGNORE_INDEX``, named by their hash.
        pixel_counts: 2×256, the histogram of those ids in the block, and in its part beyond the gap.
    """

    window: Window
    image_path: Path
    pixel_digest: str
    label_path: Path
    pixel_counts: np.ndarray


@dataclass(frozen=True, eq=False)
class ExtractedMap:
    """The blocks of a map that have labels.

    Attributes:
        files: The map and its label file.
        grid: The map's grid at the data set's resolution.
        class_sources: For each class value, in the order of the map's own ids, where it occurs.
        notes: Messages for the user about the label file.
        blocks: In row-major order.
    """

    files: MapFiles
    grid: MapGrid
    class_sources: dict[str, str]
    notes: list[str]
    blocks: list[StoredBlock]


class BlockCache:
    """The blocks of a data set's maps. Files are named by content, so an edit rewrites only what it changes.

    Args:
        cache_dir: The root directory of the cache.
        options: The data set's settings.
        class_table: The content of ``classes.csv``, which label rasters need.
    """

    def __init__(self, cache_dir: Path, options: GeoOptions, class_table: ClassTable | None) -> None:
        self.cache_dir = cache_dir
        self.directory = Path(cache_dir, f"maps-v{CACHE_FORMAT}").absolute()
        self.options = options
        self.class_table = class_table

    def load_map(self, files: MapFiles, grid: MapGrid, windows: list[Window], gap: int) -> ExtractedMap:
        """Return a map's labeled blocks, extracting them first if the map, its labels or a setting changed.

        Args:
            files: The map and its label file.
            grid: The map's grid at the data set's resolution.
            windows: The blocks of that grid.
            gap: The width in pixels of the border that the second histogram of a block excludes.

        Raises:
            UserError: A file is invalid or changed meanwhile, or the cache cannot be written.
        """
        try:
            # GDAL merges a leftover write-ahead log into its GeoPackage, so a first read may change the file.
            record = self._load_record(files, grid, windows, gap) or self._load_record(
                files, grid, windows, gap
            )
        except OSError as error:
            raise UserError(
                f"Cannot write the cache in {self.directory}: {error.strerror or error}. "
                "Free some space there, or choose another directory with cache_dir=DIR."
            ) from error
        if record is None:
            raise UserError(f"{files.image_path} or its labels changed while being read. Run again.")
        blocks = list(map(self._parse_block, record["blocks"]))
        return ExtractedMap(files, grid, record["class_sources"], record["notes"], blocks)

    def _load_record(
        self, files: MapFiles, grid: MapGrid, windows: list[Window], gap: int
    ) -> dict[str, Any] | None:
        """Return a map's record, from the cache if possible. None if its files changed during extraction."""
        digests = files.hash_content(self.cache_dir)
        table = self.class_table
        key = hash_json(
            [str(files.image_path), str(files.label_path), digests],
            [grid.scale, grid.transform[:6], str(grid.crs), list(map(convert_to_ranges, windows)), gap],
            [asdict(self.options), table and (table.classes.names, hash_label_coding(table.coding))],
            [hash_reader_source(), hash_modules(*_SOURCE_MODULES)],
        )
        record_path = self.directory / f"{key[:32]}.json"
        if record := self._read_record(record_path):
            return record
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(record_path.with_suffix(".lock")):
            record = self._read_record(record_path) or self._extract_map(files, grid, windows, gap)
            if files.hash_content(self.cache_dir) != digests:
                return None
            write_json(record_path, record)
        return record

    def _read_record(self, path: Path) -> dict[str, Any] | None:
        """Return a map's record, unless it or one of its files is missing. Truncated files are deleted."""
        try:
            record = read_json(path, CACHE_FORMAT)
        except FileNotFoundError, UserError:
            return None
        byte_counts = dict(block[kind] for block in record["blocks"] for kind in ("image", "labels"))
        damaged_paths = [
            self.directory / name
            for name, byte_count in byte_counts.items()
            if not (self.directory / name).exists() or (self.directory / name).stat().st_size != byte_count
        ]
        for damaged_path in damaged_paths:
            damaged_path.unlink(missing_ok=True)
        return None if damaged_paths else record

    def _parse_block(self, entry: dict[str, Any]) -> StoredBlock:
        pixel_counts = np.zeros((2, 256), np.int64)
        pixel_counts[:, entry["ids"]] = entry["pixel_counts"]
        window = tuple(slice(*span) for span in entry["window"])
        return StoredBlock(
            window=window,
            image_path=self.directory / entry["image"][0],
            pixel_digest=entry["pixel_digest"],
            label_path=self.directory / entry["labels"][0],
            pixel_counts=pixel_counts,
        )

    def _extract_map(self, files: MapFiles, grid: MapGrid, windows: list[Window], gap: int) -> dict[str, Any]:
        crs = grid.crs.to_wkt() if grid.crs else None

        def store_block(block: tuple[Window, Raster, np.ndarray]) -> dict[str, Any]:
            window, raster, labels = block
            inner_labels = labels[gap : len(labels) - gap, gap : labels.shape[1] - gap]
            pixel_counts = np.stack([count_labels(labels), np.bincount(inner_labels.ravel(), minlength=256)])
            ids = np.flatnonzero(pixel_counts[0])
            planes = _stack_planes(raster)
            pixel_digest = hash_array(planes)
            transform = grid.transform @ Affine.translation(window[1].start, window[0].start)
            image_key = hash_json(pixel_digest, crs, transform[:6])
            return {
                "window": convert_to_ranges(window),
                "image": self._store_file(image_key, ".tif", lambda: _encode_tiff(planes, crs, transform)),
                "pixel_digest": pixel_digest,
                "labels": self._store_file(
                    hash_array(labels), ".png", lambda: cv2.imencode(".png", labels)[1].tobytes()
                ),
                "ids": ids.tolist(),
                "pixel_counts": pixel_counts[:, ids].tolist(),
            }

        with ExitStack() as stack:
            reader = stack.enter_context(TiffReader(files.image_path))
            stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_compute_cache_bytes(reader, grid, windows)))
            source = self._open_labels(files, grid, stack)
            blocks = self._read_blocks(reader, grid, source, windows)
            entries = list(map_threads(store_block, blocks))
        return {
            "format": CACHE_FORMAT,
            "class_sources": source.class_sources,
            "notes": source.notes,
            "blocks": entries,
        }

    def _open_labels(self, files: MapFiles, grid: MapGrid, stack: ExitStack) -> PolygonLabels | RasterLabels:
        if not files.has_label_raster:
            return PolygonLabels(files.label_path, grid, self.options)
        if self.class_table is None:
            raise UserError(
                f"{files.label_path} is a label raster, so the data set needs a classes.csv. Write it with "
                "the header 'name,id' or 'name,r,g,b', and a row for each class."
            )
        reader = stack.enter_context(TiffReader(files.label_path))
        return RasterLabels(reader, grid, self.class_table.classes, self.class_table.coding)

    def _read_blocks(
        self, reader: TiffReader, grid: MapGrid, source: PolygonLabels | RasterLabels, windows: list[Window]
    ) -> Iterator[tuple[Window, Raster, np.ndarray]]:
        """Yield the window, the pixels and the labels of each block that has a label on a pixel with data."""
        label_limit = UNLABELED if self.options.background is None else IGNORE_INDEX
        for window in show_progress(windows, f"Indexing {grid.path.name}"):
            labels = source.read_window(window)
            if labels is None and self.options.background is not None:
                labels = np.full([span.stop - span.start for span in window], UNLABELED, np.uint8)
            if labels is None or labels.min() >= label_limit:
                continue
            raster = read_grid_window(reader, grid.scale, window)
            labels = ignore_invalid_pixels(labels, raster.valid)
            if labels.min() < label_limit:
                yield window, raster, labels

    def _store_file(self, key: str, suffix: str, encode: Callable[[], bytes]) -> tuple[str, int]:
        """Write the file for a hash of its content unless it exists, and return its name and its size."""
        path = self.directory / "blocks" / key[:2] / f"{key[:32]}{suffix}"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(encode())
        return path.relative_to(self.directory).as_posix(), path.stat().st_size


def hash_array(array: np.ndarray) -> str:
    """Hash the shape and the values of a uint8 array."""
    digest = xxh3_128(str(array.shape).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def read_grid_window(reader: TiffReader, scale: float, window: Window) -> Raster:
    """Read a window of a map with the bands, contrast and resampling of ``predict``.

    Args:
        reader: The open map.
        scale: The number of resampled pixels for each pixel of the file, along one axis.
        window: The rows and columns of the resampled map.
    """
    if scale == 1:
        return reader.read_window(window)
    resampler = Resampler(reader.size, scale)
    rows, columns = window
    pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start, 3), np.uint8)
    valid_mask = np.ones(pixels.shape[:2], bool)
    step = max(1, int(_MAX_SOURCE_PIXELS * scale**2 / pixels.shape[1]))
    for offset in range(0, len(pixels), step):
        strip = (slice(rows.start + offset, min(rows.start + offset + step, rows.stop)), columns)
        raster = resampler.resample_window(reader.read_window(resampler.get_source_window(strip)), strip)
        pixels[offset : offset + step] = raster.pixels
        if raster.valid is not None:
            valid_mask[offset : offset + step] = raster.valid
    return Raster(pixels, None if valid_mask.all() else valid_mask)


def _compute_cache_bytes(reader: TiffReader, grid: MapGrid, windows: list[Window]) -> int:
    """Return a size for GDAL's cache at which a striped map is decoded once, and not for each window."""
    row_count = max(rows.stop - rows.start for rows, _ in windows) / grid.scale if reader.is_striped else 0
    row_bytes = reader.size[1] * reader.dataset.count * reader.dtype.itemsize
    return min(_MIN_GDAL_CACHE_BYTES + int(row_count * row_bytes), _MAX_GDAL_CACHE_BYTES)


def _stack_planes(raster: Raster) -> np.ndarray:
    """Return C×H×W uint8: red, green and blue, and alpha if some pixels have no data."""
    alpha_planes = [] if raster.valid is None else [raster.valid * np.uint8(255)]
    return np.stack([*cv2.split(raster.pixels), *alpha_planes])


def _encode_tiff(planes: np.ndarray, crs: str | None, transform: Affine) -> bytes:
    """Encode in memory, because GDAL does not report every failed write to a file."""
    count, height, width = planes.shape
    options = {"compress": "zstd", "zstd_level": 1, "predictor": 2, "blockysize": 64, "photometric": "rgb"}
    if count == 4:
        options["alpha"] = "yes"
    with MemoryFile() as file:
        with file.open("GTiff", width, height, count, crs, transform, "uint8", **options) as dataset:
            dataset.write(planes)
        return bytes(file.getbuffer())
