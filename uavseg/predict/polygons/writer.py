"""Writing the polygon files of one source."""

import errno
import math
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from uavseg.errors import UserError
from uavseg.predict.jobs import DEFAULT_MIN_PIXELS, PolygonFormat, PredictionJob
from uavseg.predict.polygons.features import PolygonBatch, polygonize_mask
from uavseg.predict.polygons.formats import FeatureBatch, encode_geojson, encode_geopackage
from uavseg.predict.polygons.projection import create_projection
from uavseg.predict.polygons.run_lengths import RunLengthEncoder
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import TaskType
from uavseg.utils.hashing import compute_checksum

if TYPE_CHECKING:
    from uavseg.io.tiff import TiffReader

_ENCODERS = {PolygonFormat.GEOJSON: encode_geojson, PolygonFormat.GEOPACKAGE: encode_geopackage}


class PolygonWriter:
    """Collects a mask by window, and then writes its polygons.

    Args:
        job: Gives the formats and the minimum area.
        info: The model's classes and task.
        size: The mask's height and width.
        pixel_area: The ground area of a pixel in square meters, if it is known.
        reader: The source, if it is a TIFF. Only the constructor uses it.

    Attributes:
        encoder: Receives the mask's windows.

    Raises:
        UserError: The source lacks the resolution or the location that the options need.
    """

    def __init__(
        self,
        job: PredictionJob,
        info: ModelInfo,
        size: tuple[int, ...],
        pixel_area: float | None,
        reader: TiffReader | None,
    ) -> None:
        self.encoder = RunLengthEncoder(size)
        self._class_names = np.array(info.classes.names, object)
        self._pixel_area = pixel_area
        self._min_pixel_count = _compute_min_pixel_count(job, info, pixel_area)
        self._projections = {
            file_format: create_projection(reader, is_geographic=file_format is PolygonFormat.GEOJSON)
            for file_format in job.polygon_paths
        }

    def write_files(self, paths: Mapping[PolygonFormat, Path]) -> None:
        """Write the file of each of the job's formats, after the last window.

        Raises:
            OSError: A file cannot be written, or reads back differently.
        """
        mask = self.encoder.build_mask()
        polygons = {
            file_format: polygonize_mask(mask, self._min_pixel_count, projection.convert_points)
            for file_format, projection in self._projections.items()
        }
        del mask  # The rings are traced, and building their geometries is the peak of memory use.
        for file_format, batches in polygons.items():
            features = map(self._convert_attributes, batches)
            _write_chunks(
                paths[file_format], _ENCODERS[file_format](features, self._projections[file_format].crs)
            )

    def _convert_attributes(self, batch: PolygonBatch) -> FeatureBatch:
        return FeatureBatch(
            batch.polygons,
            self._class_names[batch.class_ids],
            (batch.pixel_counts * (self._pixel_area or math.nan)).round(10),
            (batch.confidences / 255).round(3),
        )


def _compute_min_pixel_count(job: PredictionJob, info: ModelInfo, pixel_area: float | None) -> float:
    if job.min_area is None:
        return DEFAULT_MIN_PIXELS if info.task is TaskType.SEGMENTATION else 0
    if job.min_area and not pixel_area:
        raise UserError(
            f"--min-area {job.min_area:g} is in square meters, but the ground resolution of {job.source} is "
            "unknown. Pass --gsd, or remove --min-area."
        )
    # Rounding keeps a region of exactly the minimum area.
    return round(job.min_area / (pixel_area or 1), 6)


def _write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    checksum = 0
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
    if compute_checksum(path) != checksum:
        raise OSError(errno.EIO, "It does not read back as it was written", str(path))
