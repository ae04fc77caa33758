"""The files of ``uavseg predict --polygons``."""

import json
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize
from rasterio.transform import Affine, from_origin
from rasterio.warp import transform_geom

from tests.uavseg.predict.helpers import (
    DRONE_MODEL,
    GEOREFERENCE,
    draw_scene,
    draw_terrain,
    list_files,
    read_areas,
    write_geotiff,
    write_image,
    write_video,
)

CLASS_NAMES = ["red", "green", "=blue"]


def read_polygons(name):
    """Return the geometries, the fields and the coordinate system."""
    metadata, _, geometries, fields = pyogrio.raw.read(f"out/polygons/{name}")
    return shapely.from_wkb(geometries), dict(zip(metadata["fields"], fields, strict=True)), metadata["crs"]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", from_origin(500_000, 5_000_000, 0.01, 0.01)),
        ("EPSG:2263", Affine.translation(1e6, 2e5) @ Affine.rotation(30)),
        ("EPSG:3857", from_origin(0, 8_399_738, 1, 1)),
        ("EPSG:4326", from_origin(-70, -60, 2e-6, 1e-6)),
    ],
)
def test_polygons_match_mask_and_areas_in_any_crs(run_predict, suffix, crs, transform):
    pixels = draw_terrain(560, 70)
    pixels[100:130, 20:] = 0
    write_geotiff(pixels, crs=crs, transform=transform, nodata=0)
    assert run_predict(f"a.tif --out out --polygons {suffix} --min-area 0").exit_code == 0
    polygons, fields, file_crs = read_polygons(f"a.{suffix}")
    assert list(fields) == ["class", "area_m2", "confidence"]
    assert file_crs == (crs if suffix == "gpkg" else "EPSG:4326")
    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)
    assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()
    with rasterio.open("out/masks/a.tif") as mask:
        features = zip(
            transform_geom(file_crs, crs, list(polygons)),
            map(CLASS_NAMES.index, fields["class"]),
            strict=True,
        )
        np.testing.assert_array_equal(rasterize(features, mask.shape, 255, transform=transform), mask.read(1))
    equal_area_polygons = map(shapely.geometry.shape, transform_geom(file_crs, "EPSG:6933", list(polygons)))
    true_areas = shapely.area(list(equal_area_polygons))
    for name, row in zip(CLASS_NAMES, read_areas(), strict=True):
        is_selected = fields["class"] == name
        assert fields["area_m2"][is_selected].sum() == pytest.approx(float(row["square_metres"]))
        assert true_areas[is_selected].sum() == pytest.approx(float(row["square_metres"]), rel=0.005)


def test_geojson_is_cut_at_antimeridian(run_predict):
    write_geotiff(draw_scene(), crs="EPSG:3832", transform=from_origin(3_339_584.7 - 40, -1_900_000, 1, 1))
    assert run_predict("a.tif --out out --polygons geojson").exit_code == 0
    assert set(json.loads(Path("out/polygons/a.geojson").read_text())) == {"type", "features"}
    (background, square), _, _ = read_polygons("a.geojson")
    assert shapely.is_valid(background)
    west, east = shapely.bounds(background.geoms)
    assert (west[2], east[0]) == (180, -180)
    assert 179.999 < west[0] < square.bounds[0] < 180


def test_geojson_warns_of_polygon_too_large_for_gdal(run_predict, monkeypatch):
    monkeypatch.setattr("uavseg.predict.polygons.formats.MAX_GEOJSON_VERTICES", 5)
    write_image("a.png")
    assert "OGR_GEOJSON_MAX_OBJ_SIZE" in run_predict("a.png --out out --polygons geojson").output


def test_polygons_follow_control_points(run_predict):
    corners = [(0, 0), (49, 0), (0, 75)]
    points = [GroundControlPoint(row, column, 500_000 + 2 * column, 100 - 2 * row) for row, column in corners]
    write_geotiff(draw_scene(), gcps=points, crs="EPSG:32633")
    assert run_predict("a.tif --out out --polygons gpkg").exit_code == 0
    (_, square), _, crs = read_polygons("a.gpkg")
    assert (crs, square.bounds) == ("EPSG:32633", pytest.approx((500_016, 36, 500_048, 68), abs=1e-3))


def test_polygons_of_map_are_georeferenced_without_tiling(run_predict):
    write_geotiff(draw_scene(), **GEOREFERENCE)
    assert run_predict("a.tif --out out --polygons gpkg", feed="whole").exit_code == 0
    (_, square), fields, _ = read_polygons("a.gpkg")
    assert square.bounds == pytest.approx((500_000.8, 4_999_996.8, 500_002.4, 4_999_998.4), abs=1e-6)
    assert fields["area_m2"].sum() == pytest.approx(49 * 75 * 0.01)


@pytest.mark.parametrize("crs", [None, 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_geojson_rejects_map_without_location(run_predict, engine, crs):
    write_geotiff(draw_scene(), crs=crs, transform=from_origin(100, 200, 1, 1))
    assert "Use --polygons gpkg" in run_predict("a.tif --out out --polygons geojson").output
    assert engine.tile_count == 0
    assert run_predict("a.tif --out out --polygons gpkg").exit_code == 0
    assert read_polygons("a.gpkg")[0][0].bounds == (100, 151, 175, 200)


@pytest.mark.parametrize("model", [{}, DRONE_MODEL])
def test_polygons_of_photo_are_in_pixels(run_predict, model):
    write_image("a.png")
    assert run_predict("a.png --out out --polygons geojson", **model).exit_code == 0
    background, square = json.loads(Path("out/polygons/a.geojson").read_text())["features"]
    assert shapely.geometry.shape(background["geometry"]).bounds == (0, 0, 75, 49)
    assert shapely.geometry.shape(square["geometry"]).bounds == (8, 16, 24, 32)
    assert square["properties"]["area_m2"] is None


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_polygon_file_of_source_without_data_is_empty(run_predict, suffix):
    write_geotiff(np.zeros((9, 9, 3), np.uint8), nodata=0, **GEOREFERENCE)
    assert run_predict(f"a.tif --out out --polygons {suffix}").exit_code == 0
    assert len(read_polygons(f"a.{suffix}")[0]) == 0


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_polygon_confidence_is_mean_of_raster(run_predict, name):
    pixels = np.full((128, 128, 3), 100, np.uint8)
    pixels[:64, :, 0] = 101
    pixels[64:, :, 1] = 103
    write_geotiff(pixels, **GEOREFERENCE)
    Image.fromarray(pixels).save("a.png")
    assert run_predict(f"{name} --out out --polygons gpkg --confidence").exit_code == 0
    confidence = np.asarray(Image.open(f"out/confidence/{name}")) / 255
    expected = [confidence[:64].mean(), confidence[64:].mean()]
    assert expected[1] - expected[0] > 0.2
    assert read_polygons("a.gpkg")[1]["confidence"] == pytest.approx(expected, abs=0.02)


def test_min_area_merges_smaller_polygons(run_predict):
    pixels = draw_scene()
    pixels[40:44, 60:64] = 0, 0, 250
    write_geotiff(pixels, **GEOREFERENCE)
    for option, expected_count in (("--min-area 0.1", 3), ("", 2), ("--min-area 3", 1)):
        assert run_predict(f"a.tif --out out --polygons gpkg {option}").exit_code == 0
        areas = read_polygons("a.gpkg")[1]["area_m2"]
        assert (len(areas), areas.sum()) == (expected_count, pytest.approx(49 * 75 * 0.01))


def test_min_area_requires_resolution(run_predict):
    write_image("a.png")
    assert "Pass --gsd" in run_predict("a.png --out out --polygons gpkg --min-area 3").output
    assert run_predict("a.png --out out --polygons gpkg --min-area 3 --gsd 0.1").exit_code == 0
    assert read_polygons("a.gpkg")[1]["area_m2"].tolist() == [36.75]


def test_rerun_keeps_polygons_and_protects_user_files(run_predict, engine):
    write_image("a.png")
    write_video("b.mov", timestamps=[0])
    for options in ("--polygons gpkg", "--polygons geojson", "--polygons gpkg", ""):
        assert run_predict(f"a.png b.mov --out out {options}").exit_code == 0
    assert (list_files("out/polygons"), engine.tile_count) == (["a.geojson", "a.gpkg"], 3)
    for name in ("a", "c"):
        Path(f"out/polygons/{name}.geojson").write_text("user")
    write_image("c.png")
    assert "a.geojson was edited" in run_predict("a.png --out out --tile 96").output
    assert "not written by uavseg" in str(run_predict("c.png --out out --polygons geojson").exception)
    assert {path.read_text() for path in Path("out/polygons").glob("*.geojson")} == {"user"}
