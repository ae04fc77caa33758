"""Model descriptions and reference implementations that the runtime tests share."""

import numpy as np
import rasterio
import torch
from torch.nn import functional

from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes

CLASSES = Classes(("road", "tree"), ((200, 0, 0), (0, 100, 0)))
INFO = ModelInfo("unused", {}, CLASSES, "folder", tile=128, tile_stride=96)


def make_segmenter(network, info=INFO):
    return Segmenter(TorchEngine(network.eval(), info, "cpu", torch.float32), info)


def make_random_image(generator, height, width):
    return generator.integers(0, 256, (height, width, 3), dtype=np.uint8)


def write_map(path, image, gsd):
    height, width, _ = image.shape
    transform = rasterio.Affine(gsd, 0, 500_000, 0, -gsd, 5_000_000)
    options = {"crs": "EPSG:32633", "transform": transform, "nodata": 0, "tiled": True}
    with rasterio.open(path, "w", "GTiff", width, height, 3, dtype="uint8", **options) as dataset:
        dataset.write(image.transpose(2, 0, 1))
    return path


def compute_reference_input(image):
    padded = np.pad(image, [(0, -length % 32) for length in image.shape[:2]] + [(0, 0)], mode="reflect")
    return torch.tensor((padded / 255 - INFO.mean) / INFO.std).float().permute(2, 0, 1)[None]


def assert_is_argmax(ids, logits, stride):
    """Assert that each id is an argmax of the upsampled 1×C×h×w logits, within rounding error."""
    upsampled = functional.interpolate(logits, scale_factor=stride, mode="bilinear", align_corners=False)
    upsampled = upsampled[0, :, : ids.shape[0], : ids.shape[1]]
    selected_logits = upsampled.gather(0, torch.tensor(ids).long()[None])[0]
    torch.testing.assert_close(selected_logits, upsampled.amax(0), atol=1e-5, rtol=0)
