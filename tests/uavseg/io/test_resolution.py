"""The ground resolution of a raster, in each kind of coordinate system."""

import math

import pytest
import rasterio
from PIL import Image

from uavseg.io.resolution import read_gsd

EQUATORIAL_RADIUS = 6_378_137
MERCATOR_Y_AT_60_DEGREES = EQUATORIAL_RADIUS * math.log(math.tan(math.radians(75)))


@pytest.mark.parametrize(
    ("crs", "x", "y", "pixel_size", "expected"),
    [
        ("EPSG:32633", 500_000, 5_000_000, 0.05, 0.05),
        ("EPSG:2263", 1_000_000, 200_000, 0.5, 0.5 * 1200 / 3937),
        ("EPSG:3857", 0, MERCATOR_Y_AT_60_DEGREES, 0.2, 0.1),
        # At a latitude of 60°, a degree is 111,412 m to the north and 55,800 m to the east.
        ("EPSG:4326", 15, 60, 1e-6, 1e-6 * math.sqrt(111_412 * 55_800)),
        (None, 0, 0, 0.05, None),
    ],
)
def test_read_gsd_gives_meters_on_ground(tmp_path, crs, x, y, pixel_size, expected):
    transform = rasterio.Affine(pixel_size, 0, x, 0, -pixel_size, y)
    rasterio.open(tmp_path / "map.tif", "w", "GTiff", 8, 8, 1, crs, transform, "uint8").close()
    assert read_gsd(tmp_path / "map.tif") == (expected and pytest.approx(expected, rel=0.003))


def test_read_gsd_of_photo_is_unknown(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.jpg")
    assert read_gsd(tmp_path / "photo.jpg") is None
