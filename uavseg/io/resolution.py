"""The size of a raster's pixels on the ground."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from uavseg.io.raster import is_tiff

_GEOCENTRIC_CRS = "EPSG:4978"


def read_gsd(path: Path) -> float | None:
    """Return :func:`compute_gsd` of an image file, or None if it is not a TIFF."""
    if not is_tiff(path):
        return None
    from uavseg.io.tiff import TiffReader

    with TiffReader(path) as reader:
        return compute_gsd(reader.dataset)


def compute_gsd(dataset: Any) -> float | None:
    """Return the ground sample distance of an open rasterio dataset in meters, or None if it is unknown.

    It is the side of a square with the area of the central pixel, so pixels need not be square.
    """
    area = compute_ground_area(dataset)
    return None if area is None else math.sqrt(area)


def compute_ground_area(dataset: Any) -> float | None:
    """Return the area of the central pixel in square meters, or None if PROJ cannot locate it on Earth."""
    from rasterio.errors import CRSError
    from rasterio.warp import transform

    from uavseg.io.tiff import GDAL_ERRORS

    crs = dataset.crs
    if not crs or not (crs.is_projected or crs.is_geographic) or dataset.transform.is_identity:
        return None
    row, column = (length // 2 for length in dataset.shape)
    xs, ys = dataset.xy([row, row + 1, row], [column, column, column + 1])
    try:
        points = np.transpose(transform(crs, _GEOCENTRIC_CRS, xs, ys, [0, 0, 0]))
    except (*GDAL_ERRORS, CRSError):
        return None
    if not np.isfinite(points).all():
        return None
    center, below, right = points
    area = float(np.linalg.norm(np.cross(below - center, right - center)))
    if crs.is_projected:
        # Prefer the nominal area, which a GIS reports, unless the projection distorts it, as Mercator does.
        nominal_area = abs(dataset.transform.determinant) * crs.linear_units_factor[1] ** 2
        if math.isclose(nominal_area, area, rel_tol=0.01):
            area = nominal_area
    return area or None
