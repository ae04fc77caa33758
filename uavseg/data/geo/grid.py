"""The pixel grids of maps at the data set's resolution, and their division into blocks."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import rasterio.warp
import shapely
from rasterio.crs import CRS
from rasterio.transform import Affine

from uavseg.errors import UserError
from uavseg.io.resolution import compute_gsd
from uavseg.io.tiff import TiffReader
from uavseg.runtime.resampling import MAX_DOWNSAMPLING, MAX_UPSAMPLING, Resampler, compute_scale
from uavseg.structures import Window

_LONGITUDE_LATITUDE = CRS.from_epsg(4326)
_TRANSFORM_CHUNK_POINTS = 2**16
# A remainder at the border of a map that is narrower than this fraction of a block joins its neighbor.
_MIN_BLOCK_FRACTION = 0.5


@dataclass(frozen=True)
class MapGrid:
    """The georeferenced pixel grid of a raster. Points are N×2 arrays of x and y.

    Attributes:
        path: The raster.
        size: The height and width of the grid.
        transform: Maps pixel coordinates to ``crs``.
        crs: The coordinate system, or None if the file has none.
        gsd: The grid's meters per pixel, or None if its location on Earth is unknown.
        scale: The number of grid pixels for each pixel of the file, along one axis.
    """

    path: Path
    size: tuple[int, ...]
    transform: Affine
    crs: CRS | None
    gsd: float | None
    scale: float = 1

    @classmethod
    def from_file(cls, path: Path) -> MapGrid:
        """Read the grid from a TIFF's header.

        Raises:
            UserError: The file is unreadable, or is located only by control points or RPCs.
        """
        with TiffReader(path) as reader:
            dataset = reader.dataset
            if dataset.transform.is_identity and (dataset.gcps[0] or dataset.rpcs):
                raise UserError(
                    f"{path} is located by ground control points or RPCs, and has no geotransform. "
                    "Orthorectify it first, for example with gdalwarp."
                )
            return cls(path, reader.size, dataset.transform, dataset.crs or None, compute_gsd(dataset))

    @property
    def extent(self) -> Window:
        """The window of the whole grid."""
        return tuple(slice(0, length) for length in self.size)

    def resample(self, gsd: float) -> MapGrid:
        """Return the grid on which ``predict`` would run a model of ``gsd`` meters per pixel."""
        if self.gsd is None:
            return self
        if not self.gsd / MAX_UPSAMPLING <= gsd <= self.gsd * MAX_DOWNSAMPLING:
            raise UserError(
                f"{self.path} has a ground resolution of {self.gsd:.3g} m per pixel, which cannot be "
                f"resampled to {gsd:.3g} m. Check its coordinate system, or set dataset.gsd to a value from "
                f"{self.gsd / MAX_UPSAMPLING:.3g} to {self.gsd * MAX_DOWNSAMPLING:.3g}."
            )
        scale = compute_scale(self.gsd, gsd, self.path)
        height, width = size = Resampler(self.size, scale).size
        transform = self.transform @ Affine.scale(self.size[1] / width, self.size[0] / height)
        return replace(self, size=size, transform=transform, gsd=self.gsd / scale, scale=scale)

    def convert_to_world(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """Convert pixel coordinates to ``crs``, which counts as the grid's own if either is None."""
        return _reproject_points(np.column_stack(self.transform @ tuple(points.T)), self.crs, crs)

    def convert_to_pixels(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """Invert :meth:`convert_to_world`."""
        return np.column_stack(~self.transform @ tuple(_reproject_points(points, crs, self.crs).T))

    def convert_to_grid(self, points: np.ndarray, other: MapGrid) -> np.ndarray:
        """Convert pixel coordinates to those of the grid ``other``."""
        if other is self:
            return points
        return other.convert_to_pixels(self.convert_to_world(points, other.crs), other.crs)

    def compute_footprint(self, margin: float = 0) -> shapely.Polygon:
        """Return the outline in longitude and latitude, with ``margin`` pixels added on each side."""
        corners = shapely.get_coordinates(create_box(self.extent, margin))
        return shapely.multipoints(self.convert_to_world(corners, _LONGITUDE_LATITUDE)).convex_hull

    def list_block_windows(self, block_size: int, reference: MapGrid) -> list[Window]:
        """Divide the grid into blocks, in row-major order.

        Args:
            block_size: The height and width of a block in pixels, except at the borders.
            reference: The first map of the site. The blocks line up with its blocks on the ground.
        """
        center = self.convert_to_grid(np.array([self.size[::-1]]) / 2, reference)
        corner = reference.convert_to_grid((center / block_size).round() * block_size, self)[0, ::-1]
        step = block_size * (reference.gsd / self.gsd if self.gsd and reference.gsd else 1)
        margin = _MIN_BLOCK_FRACTION * step
        axes = []
        for offset, length in zip(corner, self.size, strict=True):
            inner_edges = np.arange(offset % step, length, step).round().astype(int).tolist()
            edges = [0, *(edge for edge in inner_edges if margin <= edge <= length - margin), length]
            axes.append([slice(start, stop) for start, stop in pairwise(edges)])
        return list(product(*axes))


def create_box(window: Window, margin: float = 0) -> shapely.Polygon:
    """Create the polygon of a window in pixel coordinates.

    Args:
        window: The rows and columns.
        margin: The number of pixels to add on each side.
    """
    rows, columns = window
    return shapely.box(columns.start - margin, rows.start - margin, columns.stop + margin, rows.stop + margin)


def resample_grids(grids: Sequence[MapGrid], gsd: float | None) -> tuple[list[MapGrid], float | None]:
    """Bring maps to one ground resolution.

    Args:
        grids: The grids of the files.
        gsd: The value of ``dataset.gsd``. None selects the median of the maps.

    Returns:
        The resampled grids, and their meters per pixel unless no map has a known resolution.

    Raises:
        UserError: A map's resolution is too far from the others', or is unknown although ``gsd`` is set.
    """
    for grid in grids:
        if gsd is not None and grid.gsd is None:
            raise UserError(
                f"dataset.gsd={gsd} cannot be applied to {grid.path}, which has no coordinate system on "
                "Earth. Assign one with gdal_edit -a_srs, or remove that setting."
            )
    known_gsds = [grid.gsd for grid in grids if grid.gsd is not None]
    if not known_gsds:
        return list(grids), None
    gsd = gsd or statistics.median_high(known_gsds)
    return [grid.resample(gsd) for grid in grids], gsd


def find_site_references(grids: Sequence[MapGrid], margin: float) -> list[MapGrid]:
    """Group maps into sites, and return for each map the first map of its site.

    Args:
        grids: The maps. One whose location is unknown forms a site alone.
        margin: Maps belong to one site if they touch after this number of pixels is added on each side.
    """
    references = list(grids)
    located_indices = [index for index, grid in enumerate(grids) if grid.gsd is not None]
    if len(located_indices) < 2:
        return references

    footprints = [grids[index].compute_footprint(margin) for index in located_indices]
    sites = shapely.STRtree(shapely.get_parts(shapely.union_all(footprints)))
    first_grids: dict[int, MapGrid] = {}
    for index, footprint in zip(located_indices, footprints, strict=True):
        references[index] = first_grids.setdefault(int(sites.nearest(footprint.centroid)), grids[index])
    return references


def _reproject_points(points: np.ndarray, source_crs: CRS | None, target_crs: CRS | None) -> np.ndarray:
    if source_crs is None or target_crs is None or source_crs == target_crs:
        return points
    result = np.empty(points.shape)
    # rasterio returns lists of Python floats, which take several times the memory of an array.
    for start in range(0, len(points), _TRANSFORM_CHUNK_POINTS):
        chunk = np.s_[start : start + _TRANSFORM_CHUNK_POINTS]
        result[chunk] = np.transpose(rasterio.warp.transform(source_crs, target_crs, *points[chunk].T))
    return result
