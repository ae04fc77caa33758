import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.io.raster import read_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


def make_thermal_frame():
    return np.random.default_rng(0).normal(29_500, 20, (120, 160)).astype(np.uint16)


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.bmp", "a.webp", "données (1).png"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_read_image_supports_common_formats(tmp_path, name, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), image.convert("RGB"))


@pytest.mark.parametrize(
    ("name", "mode"), [("a.tif", "CMYK"), ("a.png", "P"), ("a.png", "LA"), ("a.png", "1")]
)
def test_read_image_supports_other_modes(tmp_path, name, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), image.convert("RGB"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "RGB") for name in ("a.png", "a.jpg", "a.webp")),
        *(("a.tif", mode) for mode in ("RGB", "RGBA", "L", "P", "CMYK", "I;16")),
    ],
)
def test_read_image_applies_exif_rotation(tmp_path, name, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(make_thermal_frame()) if mode == "I;16" else Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name, exif=exif)
    image.save(tmp_path / f"plain-{name}")
    assert np.array_equal(read_image(tmp_path / name), np.rot90(read_image(tmp_path / f"plain-{name}"), -1))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_read_image_matches_16_bit_array_conversion(tmp_path, name, channels):
    frame = np.dstack([make_thermal_frame() + 9 * channel for channel in range(channels)])
    cv2.imwrite(str(tmp_path / name), frame[..., ::-1])
    image = read_image(tmp_path / name)
    assert np.array_equal(image, convert_to_rgb8(frame))
    assert image.std() > 30


@pytest.mark.parametrize("compress", ["none", "lzw"])
def test_read_image_reads_band_interleaved_16_bit_color(tmp_path, compress):
    options = {"dtype": "uint16", "photometric": "rgb", "interleave": "band", "compress": compress}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 160, 120, 3, **options) as file:
        file.write(np.stack([make_thermal_frame()] * 3))
    assert np.array_equal(read_image(tmp_path / "a.tif"), convert_to_rgb8(make_thermal_frame()))


def test_read_image_suppresses_exif_warnings(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x05\0")
    code = "import sys; from uavseg.io.raster import read_image; print(read_image(sys.argv[1]).shape)"
    process = subprocess.run([sys.executable, "-c", code, tmp_path / "a.jpg"], capture_output=True, text=True)
    assert (process.stdout.strip(), process.stderr) == ("(6, 9, 3)", "")


@pytest.mark.parametrize("name", ["part.png", "part.jpg", "part.tif", "part.webp", "part.bmp"])
@pytest.mark.parametrize("fraction", [0, 0.6])
def test_read_image_names_truncated_file(tmp_path, name, fraction):
    path = tmp_path / name
    Image.fromarray(np.tile(RGB, (20, 20, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(UserError, match=name):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [13_000, 100_000])
def test_read_image_rejects_oversized_header(tmp_path, size):
    path = tmp_path / "huge.png"
    Image.fromarray(RGB).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", size, size) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match="160,000,000 pixels"):
        read_image(path)
