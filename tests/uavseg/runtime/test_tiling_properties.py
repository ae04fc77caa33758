"""Property tests of tiling, for any image and tile size."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import DETERMINISTIC
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tiling import TileGrid, compute_blend_weights, compute_tile_starts
from uavseg.structures import Classes

CLASSES = Classes(("a", "b", "c"), ((255, 0, 0), (0, 255, 0), (0, 0, 255)))


@DETERMINISTIC
@given(st.integers(1, 64), st.integers(0, 300), st.data())
def test_blend_weights_cover_axis_and_sum_to_one(tile, overhang, data):
    starts = compute_tile_starts(tile + overhang, tile, data.draw(st.integers(1, tile)))
    assert starts == sorted(set(starts))
    assert (starts[0], starts[-1]) == (0, overhang)
    total = np.zeros(tile + overhang)
    for start, weights in zip(starts, compute_blend_weights(starts, tile), strict=True):
        assert (weights > 0).all()
        total[start : start + tile] += weights
    np.testing.assert_allclose(total, 1, atol=1e-5)


@DETERMINISTIC
@given(st.integers(1, 64), st.integers(1, 30_000), st.data())
def test_fitted_tiles_are_fewest_and_smallest_that_keep_overlap(tile_steps, length, data):
    max_tile = 32 * tile_steps
    overlap = 32 * data.draw(st.integers(0, tile_steps - 1))
    grid = TileGrid(
        (length, 1), ModelInfo("unused", {}, CLASSES, "folder", max_tile=max_tile, min_overlap=overlap)
    )
    starts = grid.starts[0]
    tile = grid.tile_shape[0]
    assert tile <= max_tile
    assert (starts[0], starts[-1] + tile) == (0, grid.size[0])
    assert all(step % 32 == 0 and 0 < step <= tile - overlap for step in np.diff(starts))
    if len(starts) > 1:
        assert (len(starts) - 1) * (max_tile - overlap) + overlap < grid.size[0]
        assert len(starts) * (tile - 32 - overlap) + overlap < grid.size[0]


class LocalEngine:
    """Each logit is a channel's mean over one stride×stride cell, so it is independent of the tile size."""

    precision = "float32"

    def __init__(self, stride, batch_pixels):
        self.stride = stride
        self.batch_pixels = batch_pixels
        self.batch_shapes = []

    def __call__(self, tiles):
        self.batch_shapes.append(tiles.shape[:3])
        count, height, width, _ = tiles.shape
        cells = tiles.reshape(count, height // self.stride, self.stride, width // self.stride, self.stride, 3)
        return cells.mean((2, 4), dtype=np.float32).transpose(0, 3, 1, 2)


@DETERMINISTIC
@given(
    size=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    steps=st.lists(st.integers(1, 4), min_size=2, max_size=2).map(sorted),
    stride=st.sampled_from([1, 4, 8, 32]),
    batch_pixels=st.integers(1, 40_000),
    is_fitted=st.booleans(),
)
def test_tiled_logits_match_whole_image_for_local_network(size, steps, stride, batch_pixels, is_fitted):
    image = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    info = ModelInfo("unused", {}, CLASSES, "folder", tile=32 * steps[1], tile_stride=32 * steps[0])
    if is_fitted:
        info = replace(info, max_tile=info.tile, min_overlap=info.tile - info.tile_stride)
    engine = LocalEngine(stride, batch_pixels)
    tiled = Segmenter(engine, info)
    whole = Segmenter(LocalEngine(stride, batch_pixels), replace(info, feed="whole"))
    np.testing.assert_allclose(tiled.compute_logits(image), whole.compute_logits(image), atol=1e-3)
    mask = tiled(image)
    assert mask.shape == size
    if stride == 1:
        assert np.array_equal(np.take_along_axis(image, mask[..., None], 2)[..., 0], image.max(axis=2))
    for count, height, width in engine.batch_shapes:
        assert height % 32 == width % 32 == 0
        assert max(height, width) <= info.tile
        assert count == 1 or count * height * width <= batch_pixels
