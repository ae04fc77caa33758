"""Polygon labels: checking them, projecting them onto a map, and rasterizing them by window."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
from rasterio.transform import Affine

from uavseg.data.geo.block import UNLABELED
from uavseg.data.geo.grid import MapGrid, create_box
from uavseg.data.geo.options import GeoOptions
from uavseg.data.geo.vector_file import VectorLayer, read_vector_layers
from uavseg.errors import UserError
from uavseg.io.tiff import GDAL_ERRORS
from uavseg.structures import MAX_CLASSES, Window

# A polygon that exceeds both limits is cut up, so that a window does not process all of its vertices.
_MAX_PIECE_VERTICES = 1024
_MAX_PIECE_SIZE = 1024
_FOOTPRINT_SEGMENT_COUNT = 16


class PolygonLabels:
    """The polygons of one map. Where they overlap, the smaller one wins, and of equal ones the later.

    Args:
        path: A GeoJSON file, a GeoPackage or a Shapefile.
        grid: The map's grid.
        options: Selects the layers and the class field.

    Attributes:
        class_sources: For each class value, in the order of their ids, a feature that has it.
        notes: Messages for the user, such as which features are not used.

    Raises:
        UserError: A polygon on the map is invalid or has no class, or no polygon is on the map.
    """

    def __init__(self, path: Path, grid: MapGrid, options: GeoOptions) -> None:
        self.notes: list[str] = []
        layers = [
            _resolve_coordinates(layer, grid, self.notes)
            for layer in read_vector_layers(path, options, self.notes)
        ]
        projections = [_project_layer(layer, grid, self.notes) for layer in layers]
        polygons = np.concatenate([layer_polygons for layer_polygons, _ in projections])
        if not len(polygons):
            raise UserError(_describe_missed_map(layers[0], grid))

        sources: dict[str, str] = {}
        class_values = []
        for layer, (_, feature_indices) in zip(layers, projections, strict=True):
            for index, value in zip(feature_indices, layer.class_values[feature_indices], strict=True):
                if not value:
                    raise UserError(
                        f"{layer.describe_feature(index)} has no value in the field '{options.class_field}'. "
                        "Enter its class in the attribute table, or 'ignore' to exclude its area."
                    )
                if value not in sources:
                    sources[value] = layer.describe_feature(index)
                class_values.append(value)
        if len(sources) > MAX_CLASSES:
            raise UserError(
                f"The field '{options.class_field}' of {path} has {len(sources):,} different values, but the "
                f"limit is {MAX_CLASSES} classes. Name the class's field with dataset.class_field=NAME."
            )
        self.class_sources = dict(sorted(sources.items()))
        ids_by_value = {value: class_id for class_id, value in enumerate(self.class_sources)}

        # Rounding keeps the file's order among polygons whose areas differ only by reprojection error.
        paint_order = np.argsort(-shapely.area(polygons).round(3), kind="stable")
        extent = create_box(grid.extent)
        self._shapes = [
            (piece, ids_by_value[class_values[index]])
            for index in paint_order
            for piece in _subdivide_polygon(polygons[index], extent)
        ]
        self._tree = shapely.STRtree([piece for piece, _ in self._shapes])

    def read_window(self, window: Window) -> np.ndarray | None:
        """Return H×W uint8, the class id at each pixel's center or ``UNLABELED``. None without polygons."""
        indices = np.sort(self._tree.query(create_box(window)))
        if not len(indices):
            return None
        rows, columns = window
        return rasterio.features.rasterize(
            [self._shapes[index] for index in indices],
            out=np.full((rows.stop - rows.start, columns.stop - columns.start), UNLABELED, np.uint8),
            transform=Affine.translation(columns.start, rows.start),
        )


def _resolve_coordinates(layer: VectorLayer, grid: MapGrid, notes: list[str]) -> VectorLayer:
    """Return the layer without a CRS if its coordinates are the map's own, and else unchanged."""
    left, bottom, right, top = shapely.total_bounds(layer.geometries)
    if grid.crs is None:
        # QGIS displays an image without a geotransform below the x axis.
        if grid.transform.b == grid.transform.f == 0 < grid.transform.e and bottom + top < 0:
            layer = replace(layer, geometries=shapely.transform(layer.geometries, lambda xy: xy * (1, -1)))
        return replace(layer, crs=None)
    # GDAL reports longitude and latitude for any GeoJSON file that names no CRS.
    if layer.crs is None or (layer.crs.is_geographic and max(-left, -bottom, right, top) > 360):
        notes.append(f"{layer.source} has no usable coordinate system, so that of {grid.path} is assumed.")
        return replace(layer, crs=None)
    return layer


def _project_layer(layer: VectorLayer, grid: MapGrid, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the single polygons on the map in pixel coordinates, and the index of each one's feature."""
    parts, feature_indices = shapely.get_parts(layer.geometries, return_index=True)
    # A geometry collection may contain multipolygons.
    parts, part_indices = shapely.get_parts(parts, return_index=True)
    is_polygon = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    parts = parts[is_polygon]
    feature_indices = feature_indices[part_indices[is_polygon]]

    # Distant polygons are dropped first, as the map's projection may be undefined there.
    near_indices = np.sort(shapely.STRtree(parts).query(_compute_footprint(layer, grid)))
    _check_validity(layer, parts[near_indices], feature_indices[near_indices])
    polygons = shapely.transform(parts[near_indices], partial(grid.convert_to_pixels, crs=layer.crs))
    is_on_map = shapely.intersects(create_box(grid.extent, -0.5), polygons)
    used_indices = feature_indices[near_indices[is_on_map]]

    for skipped_indices, reason in (
        (np.setdiff1d(np.arange(len(layer.geometries)), feature_indices), "are not polygons"),
        (np.setdiff1d(feature_indices, used_indices), f"lie outside {grid.path}"),
    ):
        if len(skipped_indices):
            notes.append(
                f"{len(skipped_indices):,} of {len(layer.geometries):,} features {reason} and are not used, "
                f"such as {layer.describe_feature(skipped_indices[0])}."
            )
    return polygons[is_on_map], used_indices


def _compute_footprint(layer: VectorLayer, grid: MapGrid) -> shapely.Geometry:
    """Return points along the map's border in the layer's CRS. Empty if that CRS is undefined there."""
    border = create_box(grid.extent).segmentize(max(grid.size) / _FOOTPRINT_SEGMENT_COUNT)
    try:
        return shapely.multipoints(grid.convert_to_world(shapely.get_coordinates(border), layer.crs))
    except GDAL_ERRORS:
        return shapely.MultiPoint()


def _check_validity(layer: VectorLayer, polygons: np.ndarray, feature_indices: np.ndarray) -> None:
    """Reject invalid polygons whose interior is ambiguous. A ring that only touches itself is accepted."""
    invalid_indices = np.flatnonzero(~shapely.is_valid(polygons))
    ambiguous_indices = [index for index in invalid_indices if not _has_definite_area(polygons[index])]
    if not ambiguous_indices:
        return
    index = ambiguous_indices[0]
    other_ids = np.unique(layer.feature_ids[feature_indices[ambiguous_indices]])[1:]
    others = f" So are {len(other_ids):,} more, such as feature {other_ids[0]}." if len(other_ids) else ""
    raise UserError(
        f"{layer.describe_feature(feature_indices[index])} is an invalid polygon: "
        f"{shapely.is_valid_reason(polygons[index])}.{others} Correct it there, or repair the layer with "
        "'Fix geometries' in QGIS or with ogr2ogr -makevalid."
    )


def _has_definite_area(polygon: shapely.Polygon) -> bool:
    return polygon.area > 0 and math.isclose(polygon.area, shapely.make_valid(polygon).area, rel_tol=1e-6)


def _describe_missed_map(layer: VectorLayer, grid: MapGrid) -> str:
    feature_indices = np.flatnonzero(shapely.get_dimensions(layer.geometries) == 2)
    points = shapely.get_coordinates(layer.geometries[feature_indices[:1]])
    if not len(points):
        return f"{layer.source} has no polygons. Draw the labels in a polygon layer, and save its edits."
    x, y = points[0]
    footprint = _compute_footprint(layer, grid)
    left, bottom, right, top = footprint.bounds
    location = "is outside the area of that system"
    if not footprint.is_empty:
        location = f"covers x={left:.8g} to {right:.8g}, y={bottom:.8g} to {top:.8g}"
    advice = "Check that the labels belong to this map, and assign the coordinate system they were drawn in."
    if footprint.envelope.contains(shapely.Point(y, x)):
        advice = "Their x and y are swapped: run 'Swap X and Y coordinates' in QGIS."
    system = f"in {layer.crs.to_string()[:80]}" if layer.crs else "without a coordinate system"
    return (
        f"No polygon lies on {grid.path}. {layer.describe_feature(feature_indices[0])} is at x={x:.8g}, "
        f"y={y:.8g} {system}, but the map {location}. {advice}"
    )


def _subdivide_polygon(polygon: shapely.Polygon, extent: shapely.Polygon) -> Iterator[shapely.Polygon]:
    """Yield pieces that cover a polygon within ``extent``. They are cut between pixels, so without seams."""
    if shapely.get_num_coordinates(polygon) <= _MAX_PIECE_VERTICES:
        yield polygon
        return
    bounds = np.array(shapely.intersection(polygon.envelope, extent).bounds)
    start = np.floor(bounds[:2])
    stop = np.ceil(bounds[2:])
    axis = (stop - start).argmax()
    if stop[axis] - start[axis] <= _MAX_PIECE_SIZE:
        yield polygon
        return
    is_cut_axis = np.arange(2) == axis
    middle = (start + stop) // 2
    halves = [
        shapely.box(*start, *np.where(is_cut_axis, middle, stop)),
        shapely.box(*np.where(is_cut_axis, middle, start), *stop),
    ]
    pieces = shapely.get_parts(shapely.intersection(shapely.make_valid(polygon, method="structure"), halves))
    for piece in pieces[shapely.area(pieces) > 0]:
        yield from _subdivide_polygon(piece, extent)
