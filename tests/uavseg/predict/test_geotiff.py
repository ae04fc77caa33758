"""Predicting GeoTIFFs by window."""

import os
import sys
from pathlib import Path
from xml.etree.ElementTree import parse

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.transform import from_origin

from tests.uavseg.predict.helpers import GEOREFERENCE, draw_terrain, list_files, read_areas, write_geotiff
from uavseg.io.raster import read_raster
from uavseg.io.tiff import TiffReader
from uavseg.predict.geotiff import predict_geotiff
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def read_mask():
    with rasterio.open("out/masks/a.tif") as file:
        return file.read(1)


def read_total_area():
    return sum(float(row["square_metres"]) for row in read_areas())


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("size", [(1101, 1230), (513, 30), (1, 1)])
def test_windowed_mask_matches_whole_image(run_predict, monkeypatch, size, tiled):
    monkeypatch.setattr("uavseg.runtime.panels.WINDOW_WIDTH", 512)
    monkeypatch.setattr("uavseg.runtime.panels.STRIPED_PANEL_WINDOWS", 2)
    monkeypatch.setattr("uavseg.io.tiff._CHUNK_PIXELS", 50_000)
    write_geotiff(draw_terrain(*size), bigtiff="yes", tiled=tiled, **GEOREFERENCE)
    Image.fromarray(draw_terrain(*size)).save("b.bmp")
    for _ in range(2):
        assert run_predict(". --out out --overlay").exit_code == 0
    np.testing.assert_array_equal(read_mask(), Image.open("out/masks/b.png"))
    for name in ("masks", "overlays"):
        assert len(list(Path("out", name).glob("*.???"))) == (3 if name == "masks" else 2)
        with rasterio.open(f"out/{name}/a.tif") as file:
            assert (file.crs, file.transform, file.shape) == (
                GEOREFERENCE["crs"],
                GEOREFERENCE["transform"],
                size,
            )
    with rasterio.open("out/masks/a.tif") as file:
        assert (file.nodata, file.colormap(1)[1]) == (255, (0, 255, 0, 255))


def test_mask_is_cloud_optimized_with_class_names(run_predict):
    write_geotiff(draw_terrain(1100, 40), **GEOREFERENCE)
    assert run_predict("a.tif --out out --confidence").exit_code == 0
    for name in ("masks", "confidence"):
        with rasterio.open(f"out/{name}/a.tif") as file:
            assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert file.overviews(1) == [2, 4]
    # rasterio has no accessor for class names, but GDAL copies those that it reads to a VRT file.
    rasterio.shutil.copy("out/masks/a.tif", "a.vrt", driver="VRT")
    assert [element.text for element in parse("a.vrt").iter("Category")] == ["red", "green", "=blue"]
    Path("out/masks/a.tif.aux.xml").unlink()
    rasterio.shutil.copy("out/masks/a.tif", "a.vrt", driver="VRT")
    assert [cell.text for cell in parse("a.vrt").findall(".//Row")[1]] == ["1", "green", "0", "255", "0"]


def test_rerun_replaces_sidecar_that_gis_rewrote(run_predict):
    write_geotiff(draw_terrain(20, 20), **GEOREFERENCE)
    assert run_predict("a.tif --out out").exit_code == 0
    sidecar = Path("out/masks/a.tif.aux.xml")
    original_content = sidecar.read_bytes()
    with rasterio.open("out/masks/a.tif") as file:
        file.stats()
    assert sidecar.read_bytes() != original_content
    assert run_predict("a.tif --out out --tile 96").exit_code == 0
    assert (list_files("out/masks"), sidecar.read_bytes()) == (["a.tif", sidecar.name], original_content)
    assert run_predict("a.tif --out out --no-masks").exit_code == 0
    assert not sidecar.exists()


def test_predict_runs_only_tiles_with_data_once(run_predict, engine):
    pixels = draw_terrain(1088, 224)
    pixels[:, 96:] = 0
    write_geotiff(pixels, nodata=0, **GEOREFERENCE)
    assert run_predict("a.tif --out out").exit_code == 0
    assert engine.tile_count == 11


@pytest.mark.parametrize("kind", ["value", "alpha", "mask"])
def test_predict_preserves_no_data(run_predict, kind):
    valid_mask = np.ones((700, 200), bool)
    valid_mask[300:] = False
    valid_mask[10:20, 33:77] = False
    pixels = draw_terrain(700, 200)
    pixels[~valid_mask] = 0
    pixels[5, 5, 0] = 0  # One channel at the no-data value does not invalidate a pixel.
    if kind == "alpha":
        write_geotiff(
            np.dstack([pixels, valid_mask * np.uint8(255)]), photometric="rgb", alpha="yes", **GEOREFERENCE
        )
    else:
        write_geotiff(pixels, nodata=0 if kind == "value" else None, **GEOREFERENCE)
    if kind == "mask":
        with rasterio.open("a.tif", "r+") as file:
            file.write_mask(valid_mask)
    assert run_predict("a.tif --out out --overlay").exit_code == 0
    np.testing.assert_array_equal(read_mask() != 255, valid_mask)
    with rasterio.open("out/overlays/a.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, valid_mask)
    assert read_total_area() == pytest.approx(valid_mask.sum() * 0.01)


@pytest.mark.parametrize(
    ("crs", "transform", "pixel_area"),
    [
        ("EPSG:2263", from_origin(1e6, 2e5, 1, 1), 0.3048**2),
        ("EPSG:3857", from_origin(0, 8_399_738, 1, 1), 0.5**2),
        ("EPSG:4326", from_origin(10, 60, 1e-5, 1e-5), 1.1141 * 0.558),
    ],
)
def test_areas_are_ground_areas_in_any_crs(run_predict, crs, transform, pixel_area):
    write_geotiff(draw_terrain(10, 10), crs=crs, transform=transform)
    assert run_predict("a.tif --out out").exit_code == 0
    assert read_total_area() == pytest.approx(100 * pixel_area, rel=0.005)


def test_16_bit_scaling_matches_whole_image(run_predict):
    pixels = draw_terrain(600, 100).astype(np.uint16) * 8 + 7000
    pixels[512:] //= 2
    write_geotiff(pixels, **GEOREFERENCE)
    cv2.imwrite("b.png", pixels[..., ::-1])
    assert run_predict("a.tif b.png --out out").exit_code == 0
    np.testing.assert_array_equal(read_mask(), Image.open("out/masks/b.png"))


def test_predict_keeps_control_points_and_world_files(run_predict):
    points = [GroundControlPoint(row, column, column, -row) for row, column in [(0, 0), (9, 0), (0, 9)]]
    write_geotiff(draw_terrain(10, 10)[..., :1], gcps=points, crs=GEOREFERENCE["crs"])
    for name in ("b.tif", "plain.tif"):
        Image.fromarray(draw_terrain(10, 10)).save(name)
    Path("b.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    assert run_predict(". --out out").exit_code == 0
    with rasterio.open("out/masks/a.tif") as gcp_mask, rasterio.open("out/masks/b.tif") as world_file_mask:
        assert [(point.x, point.y) for point in gcp_mask.gcps[0]] == [(0, 0), (0, -9), (9, 0)]
        assert world_file_mask.transform == from_origin(100, 200, 2, 2)
    assert Path("out/masks/plain.png").exists()


def test_predict_writes_nothing_for_unreadable_geotiffs(run_predict):
    write_geotiff(draw_terrain(700, 100), "truncated.tif", **GEOREFERENCE)
    Path("truncated.tif").write_bytes(Path("truncated.tif").read_bytes()[:-5000])
    write_geotiff(np.zeros((9, 9, 1), "c8"), "radar.tif", **GEOREFERENCE)
    write_geotiff(draw_terrain(9, 9), "intact.tif", **GEOREFERENCE)
    result = run_predict(". --out out")
    assert "2 of 3" in str(result.exception)
    assert "Cannot read truncated.tif" in result.output
    assert "radar.tif holds complex64" in result.output
    assert list_files("out/masks") == ["intact.tif", "intact.tif.aux.xml"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems store names as Unicode")
def test_predict_continues_after_non_utf8_name(run_predict):
    write_geotiff(draw_terrain(20, 20), **GEOREFERENCE)
    Path(os.fsdecode(b"\xe9.tif")).write_bytes(Path("a.tif").read_bytes())
    assert "1 of 2 sources" in str(run_predict(". --out out").exception)
    assert read_mask().shape == (20, 20)


@pytest.fixture
def segmenter(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classes = Classes(("red", "green", "blue"), ((255, 0, 0), (0, 255, 0), (0, 0, 255)))
    return Segmenter(engine, ModelInfo("unused", {}, classes, "folder", tile=128, tile_stride=96))


def predict_map(segmenter, *output_paths):
    with TiffReader(Path("a.tif")) as reader:
        return predict_geotiff(segmenter, reader, *output_paths)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_predict_geotiff_scales_contrast_like_read_raster(segmenter, dtype):
    pixels = draw_terrain(2100, 64).astype(dtype) * 8 + 7000
    pixels[::7] //= 2
    pixels[:, :3] = 0
    write_geotiff(pixels, nodata=0, **GEOREFERENCE)
    predict_map(segmenter, Path("out/masks/a.tif"))
    image, valid_mask = read_raster(Path("a.tif"))
    np.testing.assert_array_equal(read_mask(), np.where(valid_mask, segmenter(image), 255))


def test_predict_geotiff_reads_striped_rows_once(segmenter, monkeypatch):
    monkeypatch.setattr("uavseg.runtime.panels.WINDOW_WIDTH", 512)
    monkeypatch.setattr("uavseg.io.tiff._CHUNK_PIXELS", 100_000)
    write_geotiff(draw_terrain(700, 2100), nodata=0, **GEOREFERENCE)
    read_counts = np.zeros(700, int)

    def count_rows(reader, bands, window, read_bands=TiffReader.read_bands):
        read_counts[window[0]] += 1
        return read_bands(reader, bands, window)

    monkeypatch.setattr(TiffReader, "read_bands", count_rows)
    pixel_counts = predict_map(segmenter, Path("mask.tif"), Path("overlay.tif"))
    assert pixel_counts.sum() == 700 * 2100
    assert (read_counts == 1).all()
    assert segmenter.engine.tile_count == 7 * 22


@pytest.mark.parametrize("size_limit", [0, 300, 4096, 20_000])
def test_predict_geotiff_raises_on_write_failure(segmenter, size_limit):
    resource = pytest.importorskip("resource")
    write_geotiff(draw_terrain(600, 600), **GEOREFERENCE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match=r"not written completely.*mask\.tif|File too large"):
            predict_map(segmenter, Path("mask.tif"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_predict_geotiff_detects_lost_write(segmenter, monkeypatch):
    write_geotiff(draw_terrain(20, 20), **GEOREFERENCE)
    monkeypatch.setattr(rasterio.io.DatasetWriter, "write", lambda *_, **__: None)
    with pytest.raises(OSError, match="read back differently"):
        predict_map(segmenter, Path("mask.tif"))


@pytest.mark.parametrize(
    ("crs", "origin"),
    [
        ("EPSG:32633", (1e9, 1e9)),
        ("EPSG:4326", (500_000, 5_000_000)),
        ("IAU_2015:49900", (10, 10)),
        ('LOCAL_CS["site",UNIT["metre",1]]', (10, 10)),
    ],
)
def test_predict_omits_area_without_location(run_predict, crs, origin):
    write_geotiff(draw_terrain(20, 20), crs=crs, transform=from_origin(*origin, 0.1, 0.1))
    assert "PROJ cannot locate a.tif" in run_predict("a.tif --out out").output
    assert sum(int(row["pixels"]) for row in read_areas()) == 400
    assert {row["square_metres"] for row in read_areas()} == {""}


@pytest.mark.parametrize("options", [{"profile": "baseline"}, {"bigtiff": "yes", "endianness": "big"}])
def test_predict_keeps_sidecar_and_bigtiff_georeference(run_predict, options):
    write_geotiff(draw_terrain(20, 20), **GEOREFERENCE, **options)
    assert Path("a.tif.aux.xml").exists() == ("profile" in options)
    assert run_predict("a.tif --out out").exit_code == 0
    with rasterio.open("out/masks/a.tif") as file:
        assert (file.crs, file.transform) == (GEOREFERENCE["crs"], GEOREFERENCE["transform"])
