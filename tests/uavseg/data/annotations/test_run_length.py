"""The run-length decoders, against pycocotools and an output of Label Studio's encoder."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from uavseg.data.annotations.run_length import decode_brush_mask, decode_coco_mask

BRUSH_RLE = bytes(
    [0, 0, 0, 96, 57, 27, 254, 27, 0, 143, 254, 48, 9, 255, 231, 0, 191, 255, 133, 192, 35, 7, 0]
)


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 0.999, 1])
@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[20:70, 30:90]])
def test_decode_coco_mask_inverts_pycocotools(density, region):
    expected = np.zeros((90, 130), bool)
    expected[region] = np.random.default_rng(0).random(expected[region].shape) < density
    counts = coco_mask.encode(np.asfortranarray(expected, np.uint8))["counts"]
    left, top, mask = decode_coco_mask(counts, 130, 90)
    assert np.array_equal(np.argwhere(mask) + np.array([top, left]), np.argwhere(expected))
    assert mask.size <= expected[region].size


def test_decode_brush_mask_inverts_label_studio():
    left, top, mask = decode_brush_mask(BRUSH_RLE, 6, 4)
    assert (left, top) == (1, 1)
    assert mask.tolist() == [[1, 0, 1, 1, 0], [1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("decode", "data", "cause"),
    [
        (decode_coco_mask, np.array([3, 4]), "sum to 7"),
        (decode_coco_mask, np.array([30, -6]), "do not cover"),
        (decode_coco_mask, b"1 2", "not a compressed"),
        (decode_brush_mask, BRUSH_RLE[:12], "truncated"),
        (decode_brush_mask, bytes(8), "has 0 values"),
    ],
)
def test_decoders_reject_malformed_data(decode, data, cause):
    with pytest.raises(ValueError, match=cause):
        decode(data, 6, 4)
