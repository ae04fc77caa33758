"""Tiling and blending."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.uavseg.runtime.helpers import (
    INFO,
    assert_is_argmax,
    compute_reference_input,
    make_random_image,
    make_segmenter,
)
from uavseg.runtime.segmenter import Segmenter


def compute_reference_logits(network, image, info, stride):
    inputs = compute_reference_input(image)
    height, width = inputs.shape[2:]
    total = torch.zeros_like(network(inputs))
    weight = torch.zeros_like(total)
    for top in {min(y, max(height - info.tile, 0)) for y in range(0, height, info.tile_stride)}:
        for left in {min(x, max(width - info.tile, 0)) for x in range(0, width, info.tile_stride)}:
            logits = network(inputs[..., top : top + info.tile, left : left + info.tile])
            rows, columns = logits.shape[2:]
            ramps = [torch.tensor([min(i, n - 1 - i) + 0.5 for i in range(n)]) for n in (rows, columns)]
            window = np.s_[..., top // stride :, left // stride :]
            total[window][..., :rows, :columns] += logits * torch.outer(*ramps)
            weight[window][..., :rows, :columns] += torch.outer(*ramps)
    return total / weight


@pytest.mark.parametrize("seed", range(24))
@torch.no_grad()
def test_tiling_matches_reference(seed):
    generator = np.random.default_rng(seed)
    torch.manual_seed(seed)
    stride = int(generator.choice([1, 4, 8]))
    channels = int(generator.integers(1, 12))
    network = nn.Conv2d(3, channels, 5, stride, padding=2)
    info = INFO.replace_tile_size(32 * int(generator.integers(1, 6)))
    size = [(1, 1), (1, 200), (129, 2)][seed] if seed < 3 else tuple(generator.integers(1, 300, 2))
    image = make_random_image(generator, *size)

    segmenter = make_segmenter(network, info)
    expected = compute_reference_logits(network, image, info, stride)
    np.testing.assert_allclose(segmenter.compute_logits(image), expected[0].permute(1, 2, 0), atol=1e-5)
    mask = segmenter(image)
    assert (mask.shape, mask.dtype) == (size, np.uint8)
    assert_is_argmax(mask, expected, stride)


class MeanEngine:
    """Returns each tile's mean value as all of its logits, so that adjacent tiles disagree."""

    precision = "float32"
    batch_pixels = 3 * 128**2

    def __init__(self):
        self.batches = []

    def __call__(self, tiles):
        batch_size, height, width, _ = tiles.shape
        self.batches.append((batch_size, height, width))
        return np.ones((batch_size, 1, height // 4, width // 4), "f4") * tiles.mean((1, 2, 3), keepdims=True)


def test_blending_leaves_no_seam():
    image = np.zeros((32, 224, 3), np.uint8)
    image[:, 128:] = 100
    row = Segmenter(MeanEngine(), INFO).compute_logits(image)[0, :, 0]
    assert (row[0], row[-1]) == (0, 75)
    assert np.abs(np.diff(row)).max() == pytest.approx(75 / 8)


@pytest.mark.parametrize(
    ("size", "batches"), [((40, 70), [(1, 64, 96)]), ((224, 224), [(3, 128, 128), (1, 128, 128)])]
)
def test_tiling_batch_shapes(size, batches):
    engine = MeanEngine()
    Segmenter(engine, INFO).compute_logits(np.zeros((*size, 3), np.uint8))
    assert engine.batches == batches
