"""A generated orthomosaic with polygon labels, written by window so that memory does not limit its size."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyogrio.raw
import rasterio
import shapely
from rasterio.transform import Affine
from rasterio.windows import Window

CLASS_NAMES = ("building", "tree", "pond")
"""The values of the ``class`` field. The ground between the objects has no polygon."""
CRS = "EPSG:32633"
ORIGIN = (500_000.0, 5_200_000.0)
"""The default easting and northing of the top left corner, in meters."""
PIXELS_PER_OBJECT = 9000

_CLASS_PROBABILITIES = (0.45, 0.4, 0.15)
_CLASS_COLORS = np.array([(170, 85, 70), (45, 95, 45), (55, 90, 140)])
_GROUND_COLOR = (150, 140, 110)
_COLOR_DEVIATION = 8
_NOISE_LEVELS = 16
_OUTLINE_VERTEX_COUNT = 16
_WINDOW_SIZE = 1024
_SUBPIXEL_BITS = 4


class GeneratedMap(NamedTuple):
    """The paths of a GeoTIFF, and of the polygons that have the same stem."""

    image_path: Path
    label_path: Path


def write_map(
    path: Path,
    size: int,
    *,
    object_count: int | None = None,
    gsd: float = 0.1,
    origin: tuple[float, float] = ORIGIN,
    label_suffix: str = ".gpkg",
    seed: int = 0,
) -> GeneratedMap:
    """Write a tiled, JPEG-compressed GeoTIFF of disjoint objects, and a polygon for each of them.

    Args:
        path: The GeoTIFF to create, with any missing directories.
        size: Its height and width in pixels.
        object_count: The number of polygons. By default, one for every ``PIXELS_PER_OBJECT`` pixels.
        gsd: The ground resolution in meters per pixel.
        origin: The easting and northing of the top left corner in ``CRS``.
        label_suffix: ``.gpkg``, ``.geojson`` or ``.shp``.
        seed: The seed of the objects and the texture.
    """
    generator = np.random.default_rng(seed)
    outlines, class_ids = _sample_objects(
        size, object_count or max(1, size**2 // PIXELS_PER_OBJECT), generator
    )
    colors = generator.normal(_CLASS_COLORS[class_ids], _COLOR_DEVIATION)
    transform = Affine(gsd, 0, origin[0], 0, -gsd, origin[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_image(path, size, transform, outlines, colors, generator)

    label_path = path.with_suffix(label_suffix)
    label_path.unlink(missing_ok=True)
    polygons = shapely.transform(outlines, lambda points: points * (gsd, -gsd) + origin)
    class_names = np.array(CLASS_NAMES, object)[class_ids]
    pyogrio.raw.write(
        label_path, shapely.to_wkb(polygons), [class_names], ["class"], geometry_type="Polygon", crs=CRS
    )
    return GeneratedMap(path, label_path)


def _sample_objects(size: int, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return polygons in pixel coordinates and their class ids. Each is inside its own cell of a grid."""
    cells_per_row = math.ceil(math.sqrt(count))
    cell_size = size / cells_per_row
    cells = np.column_stack(np.divmod(generator.permutation(cells_per_row**2)[:count], cells_per_row))
    radii = generator.uniform(0.2, 0.42, (count, 1)) * cell_size
    centers = (cells + 0.5) * cell_size + generator.uniform(-1, 1, (count, 2)) * (0.48 * cell_size - radii)
    class_ids = generator.choice(len(CLASS_NAMES), count, p=_CLASS_PROBABILITIES)

    def build_polygons(angles: np.ndarray, distances: np.ndarray) -> np.ndarray:
        directions = np.stack([np.cos(angles), np.sin(angles)], axis=2)
        return shapely.polygons(centers[:, None] + distances[..., None] * directions)

    rotations = generator.uniform(0, 2 * np.pi, (count, 1))
    diagonal_angles = generator.uniform(0.3, 0.5, (count, 1)) * np.pi
    rectangles = build_polygons(
        rotations + np.pi * np.array([0, 0, 1, 1]) + diagonal_angles * [0, 1, 0, 1], radii
    )
    angles = rotations + np.linspace(0, 2 * np.pi, _OUTLINE_VERTEX_COUNT, endpoint=False)
    disks = build_polygons(angles, radii * generator.uniform(0.8, 1, angles.shape))
    return np.where(class_ids == CLASS_NAMES.index("building"), rectangles, disks), class_ids


def _write_image(
    path: Path,
    size: int,
    transform: Affine,
    outlines: np.ndarray,
    colors: np.ndarray,
    generator: np.random.Generator,
) -> None:
    window_size = min(size, _WINDOW_SIZE)
    ground = np.full((window_size, window_size, 3), _GROUND_COLOR, np.uint8)
    noise = generator.integers(_NOISE_LEVELS, size=(window_size, window_size), dtype=np.uint8)
    texture = cv2.cvtColor(cv2.blur(noise, (2, 2)), cv2.COLOR_GRAY2RGB)
    tree = shapely.STRtree(outlines)
    points, outline_indices = shapely.get_coordinates(outlines, return_index=True)
    # OpenCV has pixel centers at whole coordinates.
    fixed_points = ((points - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    rings = np.split(fixed_points, np.flatnonzero(np.diff(outline_indices)) + 1)
    profile = {"driver": "GTiff", "count": 3, "dtype": "uint8", "crs": CRS, "transform": transform}
    options = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "bigtiff": "if_safer"}
    with (
        rasterio.Env(GDAL_CACHEMAX=2**26),
        rasterio.open(path.absolute(), "w", width=size, height=size, **profile, **options) as dataset,
    ):
        for top in range(0, size, window_size):
            for left in range(0, size, window_size):
                pixels = ground.copy()
                offset = (-left << _SUBPIXEL_BITS, -top << _SUBPIXEL_BITS)
                for index in tree.query(shapely.box(left, top, left + window_size, top + window_size)):
                    color = colors[index].tolist()
                    cv2.fillPoly(pixels, [rings[index]], color, shift=_SUBPIXEL_BITS, offset=offset)
                textured = cv2.add(pixels, texture)[: size - top, : size - left]
                window = Window(left, top, textured.shape[1], textured.shape[0])
                dataset.write(np.stack(cv2.split(textured)), window=window)
