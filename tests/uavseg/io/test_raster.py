import os
import struct
import sys

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp
from rasterio.transform import from_origin

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.io.raster import read_pixel_count, read_raster
from uavseg.io.tiff import TiffReader

pytestmark = [
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
    pytest.mark.filterwarnings("error::rasterio.errors.NodataShadowWarning", "error::RuntimeWarning"),
]

RGB = np.random.default_rng(0).integers(1, 255, (40, 56, 3), np.uint8)
RGB16 = np.random.default_rng(1).normal(20_000, 300, RGB.shape).astype(np.uint16)
VALID = np.broadcast_to(np.arange(56) >= 20, (40, 56))
GEOREFERENCE = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_000_000, 0.1, 0.1)}


@pytest.fixture
def write_tiff(tmp_path):
    def write_file(pixels, descriptions=None, interpretations=None, mask=None, **options):
        height, width, band_count = pixels.shape
        path = tmp_path / "a.tif"
        with rasterio.open(
            path, "w", "GTiff", width, height, band_count, dtype=pixels.dtype, **options
        ) as file:
            if interpretations:
                file.colorinterp = [ColorInterp[name] for name in interpretations]
            if descriptions:
                file.descriptions = descriptions
            file.write(pixels.transpose(2, 0, 1))
            if mask is not None:
                file.write_mask(mask)
        return path

    return write_file


def compute_reference_stretch(pixels, valid):
    """Apply ``DEPTH_RULE`` with ``np.quantile``, independently of the radix selection."""
    values = pixels[valid].astype(float)
    knots = [values.min(), *np.quantile(values, [0.01, 0.99], method="inverted_cdf"), values.max()]
    levels = np.interp(np.where(valid[..., None], pixels, 0), knots, [0, 16, 223, 255]).round()
    return np.broadcast_to(levels * valid[..., None], (*valid.shape, 3))


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("band_count", [3, 4, 7])
@pytest.mark.parametrize(
    "options", [{}, {"interleave": "band"}, {"bigtiff": "yes", "endianness": "big", "tiled": True}]
)
def test_read_raster_selects_first_three_bands(write_tiff, band_count, options):
    pixels, valid = read_raster(
        write_tiff(np.dstack([RGB16, RGB16 // 2, RGB16])[..., :band_count], **options)
    )
    np.testing.assert_array_equal(pixels, convert_to_rgb8(RGB16))
    assert valid is None


def test_read_raster_selects_named_and_alpha_bands(write_tiff):
    bands = np.dstack([RGB16[..., ::-1], RGB16[..., :1], VALID * np.uint16(255), RGB16[..., :1]])
    interpretations = ["gray", *["undefined"] * 3, "alpha", "undefined"]
    raster = read_raster(write_tiff(bands, ["Blue", "Green", "Red", "NIR", "", ""], interpretations))
    np.testing.assert_array_equal(raster.valid, VALID)
    np.testing.assert_array_equal(raster.pixels, compute_reference_stretch(RGB16, VALID))


def test_read_raster_combines_alpha_nodata_and_mask(write_tiff):
    pixels = np.dstack([RGB, VALID * np.uint8(3)])
    pixels[0, :, :3] = 0
    pixels[5, 30, 0] = 0
    mask = np.ones(VALID.shape, bool)
    mask[1] = False
    raster = read_raster(write_tiff(pixels, mask=mask, nodata=0, photometric="rgb", alpha="yes"))
    np.testing.assert_array_equal(raster.valid, VALID & (np.arange(40) > 1)[:, None])
    np.testing.assert_array_equal(raster.pixels, pixels[..., :3])


@pytest.mark.parametrize("band_count", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "fill_value", "nodata"),
    [
        ("u2", 1, 0, 0, 0),
        ("u2", 1, 0, 65535, 65535),
        ("i1", 0.05, -1000, -128, -128),
        ("i2", 1, -20_000, -9999, -9999),
        ("i4", 1, -(2**30), 0, 0),
        ("u4", 1, 2**31, 0, 0),
        ("f4", 0.01, -200, np.nan, None),
        ("f4", 0.01, -200, np.nan, np.nan),
        ("f4", 1e-5, 0, -np.inf, None),
        ("f4", 1e-5, 0, np.finfo("f4").min, float(np.finfo("f4").min)),
        ("f8", 1e-9, 300, -9999, -9999),
    ],
)
def test_read_raster_excludes_nodata_from_stretch(
    write_tiff, band_count, dtype, scale, offset, fill_value, nodata
):
    pixels = (RGB16[..., :band_count].astype(float) * scale + offset).astype(dtype)
    pixels[~VALID] = fill_value
    raster = read_raster(write_tiff(pixels, nodata=nodata))
    np.testing.assert_array_equal(raster.valid, VALID)
    np.testing.assert_array_equal(raster.pixels, compute_reference_stretch(pixels, VALID))


def test_read_raster_preserves_outlier_on_constant_background(write_tiff):
    pixels = np.zeros((40, 56, 1), np.float32)
    assert np.unique(read_raster(write_tiff(pixels)).pixels).tolist() == [16]
    pixels[3, 3] = 0.001
    assert np.unique(read_raster(write_tiff(pixels)).pixels).tolist() == [16, 223]


def test_read_raster_accepts_all_nodata(write_tiff):
    pixels, valid = read_raster(write_tiff(np.full((4, 4, 1), np.nan, np.float32)))
    assert not pixels.any()
    assert not valid.any()


@pytest.mark.parametrize("options", [{}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_read_window_matches_read_raster(write_tiff, monkeypatch, options):
    path = write_tiff(np.where(VALID[..., None], RGB16 / 7, np.nan), **options)
    expected = read_raster(path)
    monkeypatch.setattr("uavseg.io.tiff._CHUNK_PIXELS", 256)
    window = np.s_[7:30, 11:50]
    with TiffReader(path) as reader:
        pixels, valid = reader.read_window(window)
    np.testing.assert_array_equal(pixels, expected.pixels[window])
    np.testing.assert_array_equal(valid, expected.valid[window])


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.webp", "RGBA")])
def test_read_raster_rotates_validity_mask(tmp_path, name, mode):
    image = Image.fromarray(np.dstack([RGB, VALID * np.uint8(9)])).convert(mode)
    image.save(tmp_path / name, exif=make_exif(6), lossless=True)
    np.testing.assert_array_equal(read_raster(tmp_path / name).valid, np.rot90(VALID, -1))


@pytest.mark.parametrize(("mode", "transparent_color"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_read_raster_treats_transparent_color_as_nodata(tmp_path, mode, transparent_color):
    Image.fromarray(VALID * np.uint8(200)).convert(mode).save(
        tmp_path / "a.png", transparency=transparent_color
    )
    np.testing.assert_array_equal(read_raster(tmp_path / "a.png").valid, VALID)


def test_read_raster_excludes_transparent_pixels_from_stretch(tmp_path):
    pixels = RGB16 * VALID[..., None]
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([pixels[..., ::-1], VALID * np.uint16(65535)]))
    np.testing.assert_array_equal(
        read_raster(tmp_path / "a.png").pixels, compute_reference_stretch(pixels, VALID)
    )


@pytest.mark.parametrize("mode", ["RGB", "P", "1", "CMYK", "YCbCr"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_raster_matches_pillow_orientation(tmp_path, mode, orientation):
    path = tmp_path / "a.tif"
    Image.fromarray(RGB).convert(mode).save(path, exif=make_exif(orientation), compression="tiff_lzw")
    with path.open("rb") as file, Image.open(file) as image:
        np.testing.assert_array_equal(read_raster(path).pixels, ImageOps.exif_transpose(image).convert("RGB"))


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (RGB, {"photometric": "ycbcr", "compress": "jpeg"}),
        (RGB[..., :1], {"photometric": "miniswhite"}),
        (RGB[..., :1] >> 4, {"nbits": 4}),
        (np.dstack([RGB, RGB.max(axis=2)]), {"photometric": "rgb", "alpha": "premultiplied"}),
    ],
)
def test_read_raster_matches_pillow_color_conversion(write_tiff, pixels, options):
    path = write_tiff(pixels, **GEOREFERENCE, **options)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_raster(path).pixels, image.convert("RGB"))


def test_read_raster_does_not_rotate_georeferenced_tiff(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif", exif=make_exif(6))
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    np.testing.assert_array_equal(read_raster(tmp_path / "a.tif").pixels, RGB)


def test_read_raster_rotates_despite_malformed_exif_tag(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    assert read_raster(tmp_path / "a.jpg").pixels.shape == (56, 40, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems restrict file names")
@pytest.mark.parametrize("name", ["tiff.png", "zip:a#b?c!d.tif", os.fsdecode(b"\xe9.tif")], ids=ascii)
def test_read_raster_accepts_any_file_name(write_tiff, tmp_path, name):
    path = write_tiff(RGB16).rename(tmp_path / name)
    np.testing.assert_array_equal(read_raster(path).pixels, convert_to_rgb8(RGB16))
    assert read_pixel_count(path) == 40 * 56


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("byte_count", [4, 7, 20, 100, 3000])
@pytest.mark.parametrize("bigtiff", ["yes", "no"])
def test_read_raster_names_truncated_tiff(write_tiff, capfd, byte_count, bigtiff):
    path = write_tiff(RGB16, bigtiff=bigtiff, compress="deflate", **GEOREFERENCE)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=r"Cannot read .*a\.tif"):
        read_raster(path)
    assert not capfd.readouterr().err


def test_read_raster_finds_alpha_after_hundreds_of_bands(write_tiff):
    bands = np.dstack([np.tile(RGB, 200), VALID * np.uint8(255)])
    raster = read_raster(write_tiff(bands, interpretations=["gray", *["undefined"] * 599, "alpha"]))
    np.testing.assert_array_equal(raster.pixels, RGB)
    np.testing.assert_array_equal(raster.valid, VALID)
