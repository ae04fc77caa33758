"""Files whose declared size exceeds a limit are rejected before memory is allocated for them."""

import struct
import subprocess
import sys

import pytest
import rasterio
from PIL import Image

READER_SCRIPT = """
import resource, sys
from pathlib import Path
from uavseg.data.class_table import read_class_table
from uavseg.data.labels import LabelCoding, read_labels
from uavseg.errors import UserError
from uavseg.io.raster import read_image
from uavseg.io.tiff import TiffReader

used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 128 * 2**20,) * 2)
readers = {
    "image": read_image, "mask": lambda path: read_labels(path, LabelCoding()),
    "tiff": TiffReader, "classes": read_class_table,
}
for path in Path(sys.argv[1]).iterdir():
    try:
        readers[path.stem.partition("-")[0]](path)
    except UserError as error:
        print(error)
"""


def write_sparse_tiff(path, size, **layout):
    with rasterio.open(path, "w", "GTiff", size, size, 3, dtype="uint8", sparse_ok=True, **layout):
        pass


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS and /proc")
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_readers_reject_oversized_files_within_memory_limit(tmp_path):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "mask.png")
    Image.new("RGB", (8, 8)).save(tmp_path / "image.jpg")
    jpeg = (tmp_path / "image.jpg").read_bytes()
    (tmp_path / "image.jpg").write_bytes(
        jpeg.replace(b"\x08\0\x08\0\x08", struct.pack(">BHH", 8, 65000, 65000))
    )
    write_sparse_tiff(tmp_path / "image.tif", 13_000, tiled=True)
    write_sparse_tiff(tmp_path / "tiff-size.tif", 1_000_001, tiled=True, blockxsize=8192, blockysize=8192)
    write_sparse_tiff(tmp_path / "tiff-block.tif", 40_000, tiled=True, blockxsize=16384, blockysize=16384)
    (tmp_path / "classes-many.csv").write_text(
        "name,id\n" + "".join(f"c{index},{index}\n" for index in range(20_000))
    )
    with (tmp_path / "classes-huge.csv").open("wb") as file:
        file.truncate(200 * 2**20)

    process = subprocess.run([sys.executable, "-c", READER_SCRIPT, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    expected_messages = {
        **dict.fromkeys(("mask.png", "image.jpg", "image.tif"), "160,000,000 pixels"),
        "tiff-size.tif": "1,000,000 pixels",
        "tiff-block.tif": "TILED=YES",
        "classes-many.csv": "from 2 to 254",
        "classes-huge.csv": "4,000,000 bytes",
    }
    for name, message in expected_messages.items():
        assert any(name in line and message in line for line in process.stdout.splitlines()), name
