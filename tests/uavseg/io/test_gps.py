"""The GPS position in EXIF tags."""

import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from uavseg.io.gps import read_gps_position

TAGS = {1: "S", 2: (33, 51, 36), 3: "E", 4: (151, 12, 54)}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (TAGS, (-33.86, 151.215)),
        (TAGS | {1: "N", 3: "W"}, (33.86, -151.215)),
        (TAGS | {9: "V"}, None),
        (TAGS | {2: (0, 0, 0), 4: (0, 0, 0)}, None),
        (TAGS | {2: (IFDRational(0, 0),) * 3}, None),
        (TAGS | {1: ""}, None),
        ({0: b"\2\3\0\0"}, None),
    ],
)
def test_read_gps_position_converts_only_valid_tags(tmp_path, suffix, tags, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = tags
    Image.new("RGB", (4, 4)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert read_gps_position(tmp_path / f"a.{suffix}") == pytest.approx(expected)
