"""The options ``--bands`` and ``--gsd``, and the checks of options."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.uavseg.predict.helpers import (
    GEOREFERENCE,
    draw_scene,
    read_areas,
    write_geotiff,
    write_image,
    write_video,
)


def read_mask(name):
    return np.asarray(Image.open(f"out/masks/{name}"))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_bands_selects_channels_of_every_source_kind(run_predict):
    write_geotiff(draw_scene(), **GEOREFERENCE)
    write_geotiff(draw_scene(), "b.tif")
    write_image("c.png")
    write_video("d.mov", timestamps=[0])
    for option, square_id in (("", 0), ("--bands 3,2,1", 2)):
        assert run_predict(f". --out out {option}").exit_code == 0
        for name in ("a.tif", "b.png", "c.png", "d/000000.png"):
            assert read_mask(name)[[0, 24], 16].tolist() == [1, square_id]
    result = run_predict(". --out out --bands 4,2,1")
    assert "4 of 4" in str(result.exception)
    assert "band 4, but a.tif has 3" in result.output


def test_bands_overrides_alpha_interpretation(run_predict):
    write_geotiff(draw_scene()[..., [2, 1, 2, 0]], photometric="rgb", alpha="yes", **GEOREFERENCE)
    assert run_predict("a.tif --out out --bands 4,2,1").exit_code == 0
    assert read_mask("a.tif")[[0, 24], 16].tolist() == [1, 0]


def test_gsd_gives_areas_of_sources_without_georeference(run_predict):
    write_geotiff(draw_scene(), **GEOREFERENCE)
    write_image("b.png")
    write_video("c.mov", timestamps=[0])
    for gsd in (0.5, 2):
        assert "a.tif has its own resolution" in run_predict(f". --out out --gsd {gsd}").output
        pixel_areas = {
            row["source"]: float(row["square_metres"]) / int(row["pixels"])
            for row in read_areas()
            if row["class"] == "red"
        }
        assert pixel_areas == pytest.approx({"a.tif": 0.01, "b.png": gsd**2, "c.mov": gsd**2})


@pytest.mark.parametrize(
    ("arguments", "mask_name"),
    [("a.tif", "a.tif"), ("a.png --gsd 0.1", "a.png"), ("a.mov --gsd 0.1", "a/000000.png")],
)
def test_source_is_resampled_to_model_resolution(run_predict, engine, arguments, mask_name):
    write_geotiff(draw_scene(), **GEOREFERENCE)
    write_image("a.png")
    write_video("a.mov", timestamps=[0])
    assert run_predict(f"{arguments} --out out", gsd=0.025).exit_code == 0
    assert engine.tile_count > 1  # At its own resolution, the source is smaller than a tile.
    np.testing.assert_array_equal(read_mask(mask_name), draw_scene().argmax(axis=2))


def test_confidence_is_probability_of_predicted_class(run_predict):
    pixels = np.full((32, 64, 3), (100, 101, 99), np.uint8)
    write_geotiff(np.vstack([pixels, pixels]), **GEOREFERENCE)
    Image.fromarray(pixels).save("b.png")
    write_video("c.mov", timestamps=[0])
    for _ in range(2):
        assert run_predict(". --out out --confidence").exit_code == 0
    expected = 1 / np.exp([0, -0.9, -1.8]).sum()
    with rasterio.open("out/confidence/a.tif") as file:
        assert file.transform == GEOREFERENCE["transform"]
        np.testing.assert_allclose(file.read(1) * file.scales[0], expected, atol=0.003)
    np.testing.assert_allclose(np.asarray(Image.open("out/confidence/b.png")) / 255, expected, atol=0.003)
    assert Image.open("out/confidence/c/000000.png").getpixel((0, 0)) == 255
    assert len(read_areas()) == 3 * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.tif --min-area 1", "without --polygons"),
        ("a.tif --polygons gpkg --min-area nan", "--min-area is nan"),
        ("a.mov --polygons gpkg", "not a video"),
        ("a.mov --gsd 0", "--gsd is 0"),
        ("a.tif --gsd 1", "0.1 m for a.tif"),
        ("a.tif --bands 0,1,2", "--bands is '0,1,2'"),
        ("a.tif --bands 1,2", "--bands is '1,2'"),
    ],
)
def test_predict_rejects_invalid_or_unused_option(run_predict, arguments, message):
    write_geotiff(draw_scene(), **GEOREFERENCE)
    Path("a.mov").touch()
    assert message in str(run_predict(f"{arguments} --out out").exception)
    assert not Path("out").exists()
