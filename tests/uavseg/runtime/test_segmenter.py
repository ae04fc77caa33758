"""``Segmenter`` with a segmentation model."""

import subprocess
import sys

import numpy as np
import torch
from torch import nn

from tests.uavseg.runtime.helpers import (
    assert_is_argmax,
    make_random_image,
    make_segmenter,
)


def test_segmenter_decodes_channel_slice():
    image = make_random_image(np.random.default_rng(0), 70, 150)
    segmenter = make_segmenter(nn.Conv2d(3, 6, 4, 4))
    head = segmenter.compute_logits(image)[..., 2:5]
    assert_is_argmax(segmenter.decode_mask(head, (70, 150)), torch.tensor(head).permute(2, 0, 1)[None], 4)


def test_segmenter_accepts_gray_16_bit_and_strided_images():
    image = make_random_image(np.random.default_rng(0), 32, 64)
    segmenter = make_segmenter(nn.Conv2d(3, 2, 4, 4))
    np.testing.assert_array_equal(segmenter(image[..., 0]), segmenter(image[..., [0, 0, 0]]))
    for view in (image[::-1, :, ::-1], image.transpose(1, 0, 2), np.asfortranarray(image)):
        np.testing.assert_array_equal(segmenter.compute_logits(view), segmenter.compute_logits(view.copy()))
    assert segmenter(image[..., 0].astype(np.uint16) * 200).shape == (32, 64)


def test_prediction_modules_import_without_torch():
    modules = "sys, uavseg.predict.command, uavseg.cli.predict, uavseg.cli.evaluate"
    check = f"import {modules}; assert not {{'torch', 'hydra'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
