"""Which files decode differently than in released versions."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.datasets import DatasetWriter, open_layout
from uavseg.runs.reader_changes import has_media_decoding_changed, has_sample_decoding_changed

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(1, 256, (24, 32, 3), np.uint8)
RGB16 = RGB * np.uint16(50)
VALID_MASK = np.broadcast_to(np.arange(32) >= 8, (24, 32))[..., None]


@pytest.fixture
def dataset_root(tmp_path):
    return DatasetWriter().write_folder(tmp_path / "data")


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "cache"


def write_image(path, pixels, **options):
    if path.suffix != ".tif":
        return Image.fromarray(pixels).save(path)
    with rasterio.open(path, "w", "GTiff", 32, 24, pixels.shape[2], dtype=pixels.dtype, **options) as file:
        return file.write(pixels.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("suffix", "pixels", "options", "are_pixels_changed", "is_sample_changed"),
    [
        (".jpg", RGB, {}, False, False),
        (".png", np.dstack([RGB, RGB[..., :1]]), {}, False, False),
        (".png", np.dstack([RGB, VALID_MASK * np.uint8(255)]), {}, False, True),
        (".tif", RGB, {}, False, False),
        (".tif", RGB, {"nodata": 0}, False, False),
        (".tif", RGB * VALID_MASK, {"nodata": 0}, False, True),
        (".tif", RGB16, {"photometric": "rgb"}, False, False),
        (".tif", RGB16[..., :1] * VALID_MASK, {"nodata": 0}, True, True),
        (".tif", RGB16, {"interleave": "band"}, True, True),
    ],
)
def test_decoding_checks_report_only_real_differences(
    dataset_root, cache_dir, suffix, pixels, options, are_pixels_changed, is_sample_changed
):
    (dataset_root / "val/images/3.png").unlink()
    path = dataset_root / f"val/images/3{suffix}"
    write_image(path, pixels, **options)
    assert has_media_decoding_changed([path]) == are_pixels_changed
    assert has_sample_decoding_changed(open_layout("folder", dataset_root), cache_dir) == is_sample_changed


def test_sample_decoding_excludes_previously_ignored_pixels(dataset_root, cache_dir, monkeypatch):
    write_image(dataset_root / "val/images/3.png", np.dstack([RGB, VALID_MASK * np.uint8(255)]))
    (dataset_root / "val/masks/3.png").unlink()
    write_image(dataset_root / "val/masks/3.tif", np.where(VALID_MASK, np.uint8([200, 0, 0]), np.uint8(9)))
    assert not has_sample_decoding_changed(open_layout("folder", dataset_root), cache_dir)
    monkeypatch.setattr("uavseg.runs.reader_changes._is_sample_different", lambda *_: True)
    assert not has_sample_decoding_changed(open_layout("folder", dataset_root), cache_dir), (
        "The result is cached"
    )
