"""Argmax decoding and connected components."""

import numpy as np
import pytest
import torch
from scipy import ndimage, special

from tests.uavseg.runtime.helpers import (
    assert_is_argmax,
)
from uavseg.runtime.postprocess import find_blobs, upsample_argmax


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 8, 32])
def test_upsample_argmax_matches_interpolate(stride):
    generator = np.random.default_rng(stride)
    logits = generator.normal(size=(12, 17, 6)).repeat(2, 0).repeat(2, 1).astype("f4")
    ids = upsample_argmax(logits, stride)
    assert ids.shape == (24 * stride, 34 * stride)
    assert_is_argmax(ids, torch.tensor(logits).permute(2, 0, 1)[None], stride)


@pytest.mark.parametrize("seed", range(5))
def test_find_blobs_matches_scipy(seed):
    logits = np.random.default_rng(seed).normal(size=(30, 40)).astype("f4")
    labels, _ = ndimage.label(logits > 1.2, np.ones((3, 3)))
    expected = [
        [x.start, y.start, x.stop - x.start, y.stop - y.start, special.expit(logits[labels == blob].max())]
        for blob, (y, x) in enumerate(ndimage.find_objects(labels), start=1)
    ]
    boxes = find_blobs(logits > 1.2, logits)
    np.testing.assert_allclose(sorted(boxes), sorted(expected), atol=1e-4)
    assert [box[4] for box in boxes] == sorted((box[4] for box in boxes), reverse=True)


def test_find_blobs_handles_empty_and_full_masks():
    assert find_blobs(np.zeros((3, 4), np.uint8)) == []
    assert find_blobs(np.ones((3, 4), np.uint8)) == [[0, 0, 4, 3, 1]]
