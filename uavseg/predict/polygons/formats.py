"""Encoding polygons as GeoJSON and as GeoPackage."""

import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from shapely.affinity import translate

from uavseg.utils.concurrency import map_threads

logger = logging.getLogger(__name__)

FIELD_NAMES = ("class", "area_m2", "confidence")
LAYER_NAME = "polygons"
MAX_GEOJSON_VERTICES = 1_000_000
"""Approximately the largest feature that GDAL reads with its default ``OGR_GEOJSON_MAX_OBJ_SIZE``."""
_BRACKETS = bytes.maketrans(b"() ", b"[],")


class FeatureBatch(NamedTuple):
    """Polygons, and an array for each of ``FIELD_NAMES``. An unknown area is NaN."""

    polygons: np.ndarray
    class_names: np.ndarray
    areas: np.ndarray
    confidences: np.ndarray


def encode_geojson(batches: Iterable[FeatureBatch], crs: str | None) -> Iterator[bytes]:
    """Yield the chunks of an RFC 7946 feature collection. GDAL's driver is ten times slower.

    Args:
        batches: The features.
        crs: None for pixels. Otherwise the coordinates are longitude and latitude.
    """
    yield b'{"type":"FeatureCollection","features":['
    separator = b"\n"
    for chunk in filter(None, map_threads(partial(_encode_features, is_geographic=bool(crs)), batches)):
        yield separator
        yield chunk
        separator = b",\n"
    yield b"\n]}\n"


def encode_geopackage(batches: Iterable[FeatureBatch], crs: str | None) -> Iterator[bytes]:
    """Yield a GeoPackage with one layer and a spatial index.

    Args:
        batches: The features, in at least one batch.
        crs: Their coordinate system, if they have one.
    """
    from pyogrio.raw import write

    columns = [(shapely.to_wkb(polygons), *fields) for polygons, *fields in batches]
    geometries, *fields = map(np.concatenate, zip(*columns, strict=True))
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        write(
            buffer,
            geometries,
            fields,
            FIELD_NAMES,
            layer=LAYER_NAME,
            driver="GPKG",
            geometry_type="Polygon",
            crs=crs,
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns about later versions.
        )
    yield buffer.getvalue()


def _encode_features(batch: FeatureBatch, *, is_geographic: bool) -> bytes:
    polygons = batch.polygons.copy()
    if is_geographic:
        for index in np.flatnonzero(shapely.bounds(polygons)[:, 2] > 180):
            polygons[index] = _cut_at_antimeridian(polygons[index])
    vertex_count = shapely.get_num_coordinates(polygons).max(initial=0)
    if vertex_count > MAX_GEOJSON_VERTICES:
        logger.warning(
            f"A polygon has {vertex_count:,} vertices, which exceeds the limit of QGIS and GDAL for GeoJSON. "
            "Use --polygons gpkg, or open the file with the environment variable OGR_GEOJSON_MAX_OBJ_SIZE=0."
        )
    areas = np.where(np.isnan(batch.areas), None, batch.areas)  # type: ignore[call-overload]
    rows = zip(batch.class_names, areas.tolist(), batch.confidences.tolist(), strict=True)
    properties = (json.dumps(dict(zip(FIELD_NAMES, row, strict=True))).encode() for row in rows)
    geometries = map(_convert_wkt_to_geojson, shapely.to_wkt(polygons, rounding_precision=-1))
    return b",\n".join(
        b'{"type":"Feature","properties":%b,"geometry":%b}' % pair
        for pair in zip(properties, geometries, strict=True)
    )


def _convert_wkt_to_geojson(wkt: str) -> bytes:
    """Convert a polygon or multipolygon. ``shapely.to_geojson`` needs several times the memory."""
    geometry_type = b"Polygon" if wkt.startswith("POLYGON") else b"MultiPolygon"
    coordinates = wkt[wkt.index("(") :].encode().replace(b", ", b"],[").translate(_BRACKETS)
    return b'{"type":"%b","coordinates":[%b]}' % (geometry_type, coordinates)


def _cut_at_antimeridian(polygon: shapely.Polygon) -> shapely.Geometry:
    """Move the part of a polygon beyond longitude 180 to negative longitudes."""
    west = polygon & shapely.box(-180, -90, 180, 90)
    east = translate(polygon & shapely.box(180, -90, 540, 90), -360)
    parts = [part for part in shapely.get_parts([west, east]) if part.area]
    return shapely.orient_polygons(parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts))
