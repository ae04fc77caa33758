"""Reading a source with the options ``--bands`` and ``--gsd``."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uavseg.errors import UserError
from uavseg.io.bands import BandSelection
from uavseg.io.gps import GpsPosition, read_gps_position
from uavseg.io.raster import Raster, check_pixel_count, is_tiff, orient_raster, read_raster
from uavseg.io.resolution import compute_ground_area

if TYPE_CHECKING:
    from uavseg.io.tiff import TiffReader

logger = logging.getLogger(__name__)

type Bands = tuple[int, ...] | None
"""The one-based numbers of the red, green and blue bands, or of a gray band. None selects automatically."""


class SourceImage(NamedTuple):
    """An image that is read at once.

    Attributes:
        raster: Its pixels.
        pixel_area: The ground area of a pixel in square meters, if it is known.
        position: The camera's position, if it is known.
    """

    raster: Raster
    pixel_area: float | None
    position: GpsPosition | None


def read_source_image(path: Path, bands: Bands, gsd: float | None) -> SourceImage:
    """Read an image with its ground resolution and its position.

    Args:
        path: The file.
        bands: The value of ``--bands``.
        gsd: The value of ``--gsd``.

    Raises:
        UserError: The file cannot be read, or lacks one of ``bands``.
    """
    pixel_area = gsd and gsd**2
    if is_tiff(path):
        with open_tiff(path, bands) as reader:
            pixel_area = compute_pixel_area(reader, gsd)
            raster = _read_selected_bands(reader) if bands else read_raster(path)
    else:
        pixels, valid_mask = read_raster(path)
        raster = Raster(select_channels(pixels, bands, path), valid_mask)
    return SourceImage(raster, pixel_area, read_gps_position(path))


def open_tiff(path: Path, bands: Bands) -> TiffReader:
    """Open a TIFF.

    Args:
        path: The file.
        bands: The bands that the reader returns as colors. None of them is then an alpha band.

    Raises:
        UserError: The file cannot be read, or lacks one of ``bands``.
    """
    from uavseg.io.tiff import TiffReader

    with ExitStack() as stack:
        reader = stack.enter_context(TiffReader(path))
        if bands:
            _check_bands(bands, reader.dataset.count, path)
            alpha_bands = [band for band in reader.bands.alpha if band not in bands]
            reader.bands = BandSelection(list(bands), alpha_bands)
        stack.pop_all()
    return reader


def select_channels(image: np.ndarray, bands: Bands, source_name: object) -> np.ndarray:
    """Apply ``--bands`` to a decoded image.

    Args:
        image: H×W×3 uint8 RGB.
        bands: The channels to use as red, green and blue.
        source_name: The source to name in an error.
    """
    if not bands:
        return image
    _check_bands(bands, image.shape[2], source_name)
    return image.take(np.resize(bands, 3) - 1, axis=2)


def compute_pixel_area(reader: TiffReader, gsd: float | None) -> float | None:
    """Return the ground area of a pixel in square meters, or None if it is unknown.

    Args:
        reader: The source. Its georeference has priority.
        gsd: The value of ``--gsd``.
    """
    pixel_area = compute_ground_area(reader.dataset)
    if pixel_area and gsd:
        logger.info(f"{reader.path} has its own resolution of {pixel_area**0.5:.3g} m, which replaces --gsd.")
    elif not pixel_area and not gsd and reader.dataset.crs:
        logger.warning(
            f"PROJ cannot locate {reader.path} on Earth, so its areas are in pixels only. "
            "Check its coordinate system and transform, or pass --gsd."
        )
    return pixel_area or (gsd and gsd**2)


def _read_selected_bands(reader: TiffReader) -> Raster:
    check_pixel_count(reader.path, reader.size)
    return orient_raster(reader.read_window(reader.extent), reader.orientation)


def _check_bands(bands: tuple[int, ...], band_count: int, source_name: object) -> None:
    if max(bands) > band_count:
        raise UserError(
            f"--bands selects band {max(bands)}, but {source_name} has {band_count} band(s). "
            "Bands are numbered from 1."
        )
