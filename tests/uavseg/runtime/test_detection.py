"""``Segmenter`` with a detection model."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage, special

from uavseg.errors import UserError
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.postprocess import find_blobs
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes, TaskType

CLASSES = Classes(("background", "drone"), ((0, 0, 0), (255, 0, 0)))
INFO = ModelInfo(
    "unused", {}, CLASSES, "drones", tile=64, tile_stride=32, task=TaskType.DETECTION, threshold=0.5
)


class BrightnessEngine:
    """Returns logits from -4 for black to 4 for white, at stride 2."""

    precision = "float32"
    batch_pixels = 1

    def __init__(self):
        self.shapes = set()

    def __call__(self, tiles):
        batch_size, height, width, _ = tiles.shape
        self.shapes.add((height, width))
        return (
            tiles.reshape(batch_size, 1, height // 2, 2, width // 2, 6).mean((3, 5), dtype="f4") / 255 * 8 - 4
        )


def make_sky_image():
    image = np.zeros((128, 250), np.uint8)
    image[16:48, 200:232] = 255
    image[80:96, 24:64] = 200
    return image


@pytest.mark.parametrize(
    ("feed", "shape", "tolerance"),
    [("tiled", (64, 64), 0), ("whole", (128, 256), 0), ("stretched", (64, 64), 4)],
)
def test_detect_returns_source_coordinates(feed, shape, tolerance):
    engine = BrightnessEngine()
    segmenter = Segmenter(engine, replace(INFO, feed=feed))
    boxes = np.array(segmenter.detect(make_sky_image()))
    np.testing.assert_allclose(boxes[:, :4], [[200, 16, 32, 32], [24, 80, 40, 16]], atol=tolerance)
    np.testing.assert_allclose(boxes[:, 4], special.expit([4, 200 / 255 * 8 - 4]), atol=0.01)
    assert engine.shapes == {shape}
    assert [box[:4] for box in find_blobs(segmenter(make_sky_image()))] == boxes[:, :4].tolist()


def test_detect_treats_threshold_as_probability():
    counts = [
        len(Segmenter(BrightnessEngine(), replace(INFO, threshold=threshold)).detect(make_sky_image()))
        for threshold in (0.9, 0.91, 0.99)
    ]
    assert counts == [2, 1, 0]


def test_outline_merges_parts_and_adds_no_detection():
    image = np.zeros((64, 128), np.uint8)
    image[16:32, 16:64] = image[40:56, 80:96] = 160
    image[20:28, 18:26] = image[20:28, 36:44] = 255
    strict_info = replace(INFO, feed="whole", threshold=0.95)
    assert len(Segmenter(BrightnessEngine(), strict_info).detect(image)) == 2
    (box,) = Segmenter(BrightnessEngine(), replace(strict_info, outline=0.5)).detect(image)
    np.testing.assert_allclose(box, [17, 17, 46, 14, special.expit(4)], atol=1e-4)
    assert ModelInfo.from_json(replace(strict_info, outline=0.5).to_json()).outline == 0.5


@pytest.mark.parametrize("outline", [None, 0.5, 0.999])
@pytest.mark.parametrize("stride", [1, 4, 8])
def test_windowed_upsampling_matches_full_upsampling(outline, stride):
    segmenter = Segmenter(BrightnessEngine(), replace(INFO, threshold=0.9, outline=outline))
    size = (45, 70)
    for seed in range(40):
        logits = np.random.default_rng(seed).normal(-4.5, 2.5, (64 // stride, 96 // stride, 1)).astype("f4")
        upsampled = cv2.resize(logits, (96, 64))[: size[0], : size[1]]
        strong_mask, weak_mask = (upsampled > special.logit(level) for level in (0.9, min(outline or 1, 0.9)))
        expected = ndimage.binary_propagation(strong_mask, np.ones((3, 3)), weak_mask)
        mask, boxes = segmenter.decode_mask_and_boxes(logits, size)
        np.testing.assert_array_equal(mask, expected)
        assert boxes == find_blobs(expected, upsampled)


def test_detection_rejects_invalid_threshold_and_task():
    with pytest.raises(UserError, match="between 0 and 1"):
        replace(INFO, threshold=50)
    with pytest.raises(UserError, match="requires a detection model"):
        Segmenter(BrightnessEngine(), replace(INFO, task=TaskType.SEGMENTATION, threshold=None)).detect(
            make_sky_image()
        )
