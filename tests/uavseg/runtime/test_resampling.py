"""Probabilities, confidence, and sources at another ground resolution, in memory and by window."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from tests.uavseg.runtime.helpers import (
    INFO,
    compute_reference_input,
    make_random_image,
    make_segmenter,
    write_map,
)
from uavseg.errors import UserError
from uavseg.io.tiff import TiffReader
from uavseg.runtime import panels
from uavseg.runtime.streaming import predict_windows
from uavseg.structures import IGNORE_INDEX, Classes, TaskType

CLASSES = Classes(("road", "tree", "roof"), ((200, 0, 0), (0, 100, 0), (0, 0, 200)))
MAP_INFO = replace(INFO, classes=CLASSES, gsd=0.1)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Conv2d(3, 3, 4, 4).requires_grad_(False)


def make_smooth_image(height, width):
    coarse = make_random_image(np.random.default_rng(0), height // 12, width // 12)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)).clip(1)


def test_predict_proba_is_softmax_of_upsampled_logits(network):
    image = make_random_image(np.random.default_rng(0), 70, 150)
    logits = functional.interpolate(network(compute_reference_input(image)), scale_factor=4, mode="bilinear")
    expected = logits[0, :, :70, :150].softmax(0).permute(1, 2, 0).numpy()
    segmenter = make_segmenter(network, MAP_INFO)
    np.testing.assert_allclose(segmenter.predict_proba(image), expected, atol=1e-5)
    confidence = segmenter.decode_confidence(segmenter.compute_logits(image), segmenter(image))
    np.testing.assert_allclose(confidence, 255 * expected.max(axis=2), atol=0.51)


@pytest.mark.parametrize("feed", ["tiled", "stretched"])
def test_detection_probabilities_are_sigmoid(feed):
    info = replace(INFO, task=TaskType.DETECTION, threshold=0.6, feed=feed)
    segmenter = make_segmenter(nn.Conv2d(3, 1, 4, 4), info)
    image = make_random_image(np.random.default_rng(0), 70, 150)
    logits = segmenter.compute_logits(image)
    drone = 1 / (1 + np.exp(-segmenter.upsample_logits(logits[..., 0], (70, 150))))
    np.testing.assert_allclose(segmenter.predict_proba(image), np.dstack([1 - drone, drone]), atol=1e-4)
    mask = segmenter(image)
    expected = 255 * np.where(mask, drone, 1 - drone)
    np.testing.assert_allclose(segmenter.decode_confidence(logits, mask), expected, atol=0.55)


@pytest.mark.parametrize(("gsd", "size"), [(0.04, (160, 240)), (0.16, (40, 60))])
def test_segmenter_resamples_to_model_gsd(network, gsd, size):
    image = make_smooth_image(*size)
    resized = np.array(Image.fromarray(image).resize((96, 64), Image.Resampling.BILINEAR))
    logits = functional.interpolate(network(compute_reference_input(resized)), size, mode="bilinear")
    expected = logits[0].softmax(0).permute(1, 2, 0).numpy()
    segmenter = make_segmenter(network, MAP_INFO)
    np.testing.assert_allclose(segmenter.predict_proba(image, gsd=gsd), expected, atol=1e-5)
    assert (segmenter(image, gsd=gsd) == expected.argmax(axis=2)).mean() > 0.999


def test_segmenter_reads_gsd_and_nodata_from_path(network, tmp_path):
    image = make_smooth_image(100, 120)
    image[:30, :40] = 0
    path = write_map(tmp_path / "map.tif", image, 0.05)
    segmenter = make_segmenter(network, MAP_INFO)
    for gsd, expected in ((None, segmenter(image, gsd=0.05)), (0.105, segmenter(image))):
        expected[:30, :40] = IGNORE_INDEX
        np.testing.assert_array_equal(segmenter(str(path), gsd=gsd), expected)
    np.testing.assert_allclose(segmenter.predict_proba(path).sum(axis=2), image[..., 0] > 0, atol=1e-6)


@pytest.mark.parametrize(
    ("model_gsd", "gsd", "message"),
    [
        (None, 0.1, "gsd=0.1 has no effect"),
        (0.1, 0, "gsd=0 must be a positive number"),
        (0.1, float("nan"), "gsd=nan must be a positive number"),
        (0.1, 5, "5 m per pixel, but the model was trained at 0.1 m"),
    ],
)
def test_segmenter_rejects_unusable_gsd(network, model_gsd, gsd, message):
    with pytest.raises(UserError, match=message):
        make_segmenter(network, replace(MAP_INFO, gsd=model_gsd))(np.zeros((8, 8), np.uint8), gsd=gsd)


@pytest.mark.parametrize(
    ("gsd", "max_tile"), [(0.1, None), (0.1, 160), (0.007, None), (0.037, 96), (0.17, None)]
)
def test_predict_windows_matches_whole_image(network, tmp_path, monkeypatch, gsd, max_tile):
    monkeypatch.setattr(panels, "BLOCK_SIZE", 64)
    monkeypatch.setattr(panels, "WINDOW_WIDTH", 128)
    monkeypatch.setattr(panels, "_RESAMPLED_CHUNK_PIXELS", 2**14)
    image = make_smooth_image(301, 523)
    image[:200, :280] = 0
    image[10, 10] = 99
    path = write_map(tmp_path / "map.tif", image, gsd)
    segmenter = make_segmenter(network, replace(MAP_INFO, max_tile=max_tile, min_overlap=32)).match_gsd(gsd)
    mask = np.full(image.shape[:2], 99, np.uint8)
    confidence = mask.copy()
    with TiffReader(path) as reader:
        for prediction in predict_windows(segmenter, reader, panels.list_panels(reader, segmenter.scale)):
            mask[prediction.window] = prediction.decode_mask()
            confidence[prediction.window] = prediction.decode_confidence(mask[prediction.window])
            samples = prediction.sample_confidence(3) * prediction.valid_mask[::3, ::3]
            np.testing.assert_allclose(samples, confidence[prediction.window][::3, ::3].astype(int), atol=1)
    assert (mask == segmenter(path)).mean() > 0.9995
    np.testing.assert_array_equal(mask == IGNORE_INDEX, image[..., 0] == 0)
    np.testing.assert_allclose(confidence, 255 * segmenter.predict_proba(path).max(axis=2), atol=1.5)
