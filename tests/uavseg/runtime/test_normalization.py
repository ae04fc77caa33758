"""Input normalization."""

import numpy as np
import torch

from tests.uavseg.runtime.helpers import (
    INFO,
    compute_reference_input,
    make_random_image,
)
from uavseg.runtime.normalization import normalize_images


def test_normalize_images_returns_channels_last():
    image = make_random_image(np.random.default_rng(0), 32, 64)
    inputs = normalize_images(torch.tensor(image)[None], INFO)
    torch.testing.assert_close(inputs, compute_reference_input(image))
    assert inputs.is_contiguous(memory_format=torch.channels_last)
