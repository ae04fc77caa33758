"""Small maps and label files, and the reassembly of a map from its blocks."""

import numpy as np
import pyogrio.raw
import rasterio
import rasterio.warp
import shapely
from rasterio.transform import Affine

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.layouts import build_dataset_index
from uavseg.structures import IGNORE_INDEX

CRS = "EPSG:32633"
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 5_200_000)
SIZE = 96
FEATURES = [
    (shapely.box(4, 4, 90, 40), "field"),
    (shapely.Polygon([(10.237, 50.311), (85.153, 55.719), (40.471, 92.137)]), "roof"),
]
"""Pairs of a geometry in pixel coordinates and its class."""


def make_pixels(size=SIZE, count=3, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(1, np.iinfo(dtype).max, (count, size, size), dtype)


def write_raster(path, planes=None, *, crs=CRS, transform=TRANSFORM, **options):
    planes = make_pixels() if planes is None else planes
    count, height, width = planes.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, planes.dtype, **options
    ) as dataset:
        dataset.write(planes)
    return path


def write_features(path, features=FEATURES, *, crs=CRS, transform=TRANSFORM, field="class", **options):
    """Write features, given in the pixels of ``transform``, in the coordinate system ``crs``."""

    def convert_points(points):
        xs, ys = transform @ tuple(points.T)
        return np.transpose(rasterio.warp.transform(CRS, crs or CRS, xs, ys))

    geometries, values = zip(*features, strict=True)
    wkb = shapely.to_wkb(shapely.transform(geometries, convert_points))
    column = np.array(values, object if any(isinstance(value, str) for value in values) else float)
    options.setdefault("geometry_type", "Unknown")
    pyogrio.raw.write(path, wkb, [column], [field], crs=crs, **options)
    return path


def write_site(root, features=FEATURES, name="site", **options):
    write_raster(root / f"{name}.tif", **options)
    write_features(root / f"{name}.geojson", features, transform=options.get("transform", TRANSFORM))


def open_maps(root, **options):
    """Index ``root`` in blocks of 32 pixels without a gap, unless ``options`` override that."""
    values = {"_target_": "uavseg.data.layouts.geo.Geo", "name": "geo", "root": str(root)}
    values |= {"block_size": 32, "gap": 0} | options
    return build_dataset_index(parse_settings(DatasetSettings, values, "dataset"), root.parent / "cache")


def assemble_map(index, size=SIZE, *, name="site", splits=("train", "val")):
    """Return the image of a map, and the class name of each pixel, which is empty where it is ignored."""
    image = np.zeros((size, size, 3), np.uint8)
    labels = np.full((size, size), IGNORE_INDEX, np.uint8)
    for sample in (sample for split in splits for sample in index.splits[split]):
        if sample.name.startswith(f"{name}/"):
            window = sample.label_source.window
            image[window], labels[window] = index.read_sample(sample)
    return image, np.array([*index.classes.names, *[""] * 256])[labels]


def draw_expected_names(features=FEATURES, size=SIZE, background=""):
    """Paint the features in order, with a point-in-polygon test of each pixel's center."""
    ys, xs = np.mgrid[:size, :size] + 0.5
    names = np.full((size, size), background, "U32")
    for geometry, name in features:
        names[shapely.contains_xy(geometry, xs, ys)] = name
    return names
