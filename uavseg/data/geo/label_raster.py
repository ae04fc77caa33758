"""Label rasters, resampled by window onto a map's grid."""

from dataclasses import replace

import numpy as np
import rasterio.warp
import shapely
from rasterio.transform import Affine

from uavseg.data.geo.block import UNLABELED
from uavseg.data.geo.grid import MapGrid, create_box
from uavseg.data.labels import LabelCoding, decode_labels
from uavseg.errors import UserError
from uavseg.io.masks import check_tiff_mask, read_tiff_window
from uavseg.io.tiff import GDAL_ERRORS, TiffReader
from uavseg.structures import IGNORE_INDEX, Classes, Window

# GDAL's warper requires a CRS, although any one will do for two grids that share theirs.
_PLACEHOLDER_CRS = "EPSG:3857"
_MAX_SOURCE_PIXELS = 2**22


class RasterLabels:
    """The label raster of one map. Each map pixel gets the label at its center.

    Args:
        reader: The open label raster. Without a georeference it must have the size of the map's file.
        grid: The map's grid.
        classes: The classes of ``classes.csv``.
        coding: How the raster stores them.

    Attributes:
        class_sources: For each class name, in the order of their ids, the file that has it.
        notes: Messages for the user.

    Raises:
        UserError: The raster has a lossy compression, or does not overlap the map.
    """

    def __init__(self, reader: TiffReader, grid: MapGrid, classes: Classes, coding: LabelCoding) -> None:
        check_tiff_mask(reader)
        self.class_sources = dict.fromkeys(classes.names, str(reader.path))
        self.notes: list[str] = []
        self._reader = reader
        self._coding = coding
        self._map_grid = grid
        self._grid = MapGrid.from_file(reader.path)
        if self._grid.transform.is_identity:
            map_file_grid = MapGrid.from_file(grid.path)
            if reader.size != map_file_grid.size:
                raise UserError(
                    f"{reader.path} has no georeference, and its size {reader.size[1]}×{reader.size[0]} is "
                    f"not that of {grid.path}. Export it as a GeoTIFF, or at the size of the map."
                )
            self._grid = replace(map_file_grid, path=reader.path)
        if self._find_source_window(grid.extent) is None:
            raise UserError(
                f"{reader.path} does not overlap {grid.path}. Check that the labels belong to this map, and "
                "that both have the right coordinate system."
            )

    def read_window(self, window: Window) -> np.ndarray | None:
        """Return H×W uint8 class ids, with ``UNLABELED`` where the raster has no data, or None beyond it."""
        source_window = self._find_source_window(window)
        if source_window is None:
            return None
        rows, columns = window
        source_rows, source_columns = source_window
        labels = np.full((rows.stop - rows.start, columns.stop - columns.start), UNLABELED, np.uint8)
        has_both_systems = self._grid.crs and self._map_grid.crs
        # A raster that is much finer than the map is read in strips, to bound the memory.
        step = max(1, _MAX_SOURCE_PIXELS // (source_columns.stop - source_columns.start))
        for top in range(source_rows.start, source_rows.stop, step):
            strip = self._decode_window((slice(top, min(top + step, source_rows.stop)), source_columns))
            if (strip == UNLABELED).all():
                continue
            rasterio.warp.reproject(
                strip,
                labels,
                src_transform=self._grid.transform @ Affine.translation(source_columns.start, top),
                src_crs=self._grid.crs if has_both_systems else _PLACEHOLDER_CRS,
                dst_transform=self._map_grid.transform @ Affine.translation(columns.start, rows.start),
                dst_crs=self._map_grid.crs if has_both_systems else _PLACEHOLDER_CRS,
                init_dest_nodata=False,
            )
        return labels

    def _find_source_window(self, window: Window) -> Window | None:
        """Return the part of the raster that covers a window of the map, or None if none does."""
        try:
            corners = self._map_grid.convert_to_grid(shapely.get_coordinates(create_box(window)), self._grid)
        except GDAL_ERRORS:
            return None
        starts = np.maximum(np.floor(corners.min(axis=0)[::-1]) - 1, 0)
        stops = np.minimum(np.ceil(corners.max(axis=0)[::-1]) + 1, self._grid.size)
        if not (starts < stops).all():
            return None
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def _decode_window(self, window: Window) -> np.ndarray:
        mask = read_tiff_window(self._reader, window)
        # Whether a palette holds colors or ids must not depend on the values in one window.
        mask = mask._replace(has_alpha_shapes=False, palette=None if self._coding.ids else mask.palette)
        try:
            labels = decode_labels(self._reader.path, mask, self._coding)
        except UserError as error:
            raise UserError(
                f"{error} (x counts from column {window[1].start}, and y from row {window[0].start}.)"
            ) from error
        if mask.nodata is not None:
            is_nodata = np.isnan(mask.values) if np.isnan(mask.nodata) else mask.values == mask.nodata
            labels[np.atleast_3d(is_nodata).all(axis=2) & (labels == IGNORE_INDEX)] = UNLABELED
        return labels
