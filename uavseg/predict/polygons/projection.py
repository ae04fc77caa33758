"""Converting pixel coordinates to a map's coordinate system, or to longitude and latitude."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from uavseg.errors import UserError

if TYPE_CHECKING:
    from uavseg.io.tiff import TiffReader

_LONGITUDE_LATITUDE_CRS = "OGC:CRS84"
_GRID_SPACING = 128
_MAX_GRID_CELLS = 256
_ROUNDING_PIXELS = 1e-3


class Projection(NamedTuple):
    """The coordinates of an output file. The default is pixels.

    Attributes:
        convert_points: Converts N×2 float64 x and y, in pixels from the top left corner.
        crs: The coordinate system of the result, if it has one.
    """

    convert_points: Callable[[np.ndarray], np.ndarray] = np.asarray
    crs: str | None = None


def create_projection(reader: TiffReader | None, *, is_geographic: bool) -> Projection:
    """Return the projection of a source. It is in pixels unless that has a transform or control points.

    Args:
        reader: The source, if it is a TIFF.
        is_geographic: Whether to convert to WGS 84, in place of the source's coordinate system. Longitudes
            are continuous, so they exceed 180 east of the antimeridian.

    Raises:
        UserError: The source cannot be located.
    """
    if reader is None:
        return Projection()
    dataset = reader.dataset
    has_transform = not dataset.transform.is_identity
    georeference, crs = (dataset.transform, dataset.crs) if has_transform else dataset.gcps
    if not georeference:
        return Projection()
    if is_geographic:
        grid = _compute_grid(reader, georeference, crs, is_geographic=True)
        convert_points = partial(_interpolate_grid, grid, reader.size)
        return Projection(partial(_round_points, convert_points), _LONGITUDE_LATITUDE_CRS)
    if has_transform:
        convert_points = partial(_apply_affine_transform, georeference)
    else:
        grid = _compute_grid(reader, georeference, crs, is_geographic=False)
        convert_points = partial(_interpolate_grid, grid, reader.size)
    return Projection(convert_points, crs.to_wkt() if crs else None)


def _apply_affine_transform(transform: Any, points: np.ndarray) -> np.ndarray:
    # A matrix product could round a vertex differently in the two polygons that share it.
    x_factors, y_factors, origin = transform.column_vectors
    return points[:, :1] * x_factors + points[:, 1:] * y_factors + origin


def _compute_grid(reader: TiffReader, georeference: Any, crs: Any, *, is_geographic: bool) -> np.ndarray:
    """Return the 2×h×w x and y of evenly spaced points. Interpolating them is much faster than PROJ."""
    from rasterio import Env
    from rasterio.errors import CRSError
    from rasterio.transform import xy
    from rasterio.warp import transform

    from uavseg.io.tiff import GDAL_ERRORS

    axes = (
        np.linspace(0, length, min(math.ceil(length / _GRID_SPACING), _MAX_GRID_CELLS) + 1)
        for length in reader.size
    )
    rows, columns = np.meshgrid(*axes, indexing="ij")
    error_message = f"{reader.path} cannot be located on Earth, as GeoJSON requires. Use --polygons gpkg."
    try:
        with Env():
            points = xy(georeference, rows.ravel(), columns.ravel(), offset="ul")
    except GDAL_ERRORS as error:
        raise UserError(f"The control points of {reader.path} define no transform ({error}).") from error
    if not is_geographic:
        return np.reshape(points, (2, *rows.shape))
    try:
        grid = np.reshape(transform(crs, _LONGITUDE_LATITUDE_CRS, *points), (2, *rows.shape))
    except (*GDAL_ERRORS, CRSError) as error:
        raise UserError(error_message) from error
    if not np.isfinite(grid).all() or np.abs(grid[1]).max() > 90:
        raise UserError(error_message)
    longitudes = np.unwrap(np.unwrap(grid[0], period=360, axis=0), period=360, axis=1)
    grid[0] = longitudes - (longitudes.min() + 180) // 360 * 360
    return grid


def _interpolate_grid(grid: np.ndarray, size: tuple[int, int], points: np.ndarray) -> np.ndarray:
    from scipy.ndimage import map_coordinates

    cells_per_pixel = (np.array(grid.shape[1:]) - 1) / size
    indices = points.T[::-1] * cells_per_pixel[:, None]
    return np.column_stack([map_coordinates(plane, indices, order=1, mode="nearest") for plane in grid])


def _round_points(convert_points: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """Convert points, and drop the decimals that are below ``_ROUNDING_PIXELS``."""
    origin, *neighbors = convert_points(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
    pixel_size = np.linalg.norm(neighbors - origin, axis=1).min()
    return convert_points(points).round(math.ceil(-math.log10(pixel_size * _ROUNDING_PIXELS)))
