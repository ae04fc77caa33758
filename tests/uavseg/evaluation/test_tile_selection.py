"""Selecting a cheaper tiling, with engines whose dependence on the tile is known."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.uavseg.runtime.helpers import INFO
from uavseg.evaluation.tile_selection import list_candidates, read_tiled_frames, select_tiling
from uavseg.runs.composition import open_dataset
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tiling import TileGrid
from uavseg.structures import IGNORE_INDEX

RUN_INFO = replace(INFO, tile=256, tile_stride=64)


class BrightnessEngine:
    """Predicts class 1 on bright pixels. It predicts the wrong class on tiles larger than ``max_size``."""

    precision = "float32"
    batch_pixels = 1

    def __init__(self, max_size=10_000):
        self.max_size = max_size

    def __call__(self, tiles):
        brightness = tiles[:, ::4, ::4, 0].astype(np.float32) - 100
        sign = 1 if max(tiles.shape[1:3]) <= self.max_size else -1
        return sign * np.stack([-brightness, brightness], axis=1)


def write_dataset(root, sizes):
    for split, split_sizes in {"train": [(8, 8)], "val": sizes}.items():
        for index, size in enumerate(split_sizes):
            labels = (np.indices(size)[1] // 32 % 2).astype(np.uint8)
            for directory, pixels in {"images": labels * 200 + index, "masks": labels}.items():
                (root / split / directory).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / split / directory / f"{split}{index}.png")
    (root / "classes.csv").write_text("name,id\nroad,0\ntree,1\n")
    return open_dataset("folder", root)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), [(288, 320)] * 5)


def test_select_tiling_takes_cheapest_for_local_network(index):
    selected = select_tiling(Segmenter(BrightnessEngine(), RUN_INFO), index)
    assert selected == replace(RUN_INFO, max_tile=512, min_overlap=64)


def test_select_tiling_rejects_tile_size_that_changes_predictions(index):
    selected = select_tiling(Segmenter(BrightnessEngine(max_size=256), RUN_INFO), index)
    assert selected == replace(RUN_INFO, max_tile=256, min_overlap=64)


def test_select_tiling_keeps_tiles_if_no_candidate_passes(index):
    assert select_tiling(Segmenter(BrightnessEngine(), RUN_INFO), index, max_loss=-1) == RUN_INFO


@pytest.mark.parametrize("settings", [{"tile": 512}, {"feed": "whole"}])
def test_select_tiling_keeps_tiles_that_it_cannot_test(index, settings):
    info = replace(RUN_INFO, **settings)
    assert select_tiling(Segmenter(BrightnessEngine(), info), index) == info


def test_mosaics_align_labels_of_unequal_frames(tmp_path):
    index = write_dataset(tmp_path, [(260, 300), (270, 280), (280, 260), (265, 290)])
    (mosaic,) = read_tiled_frames(index, RUN_INFO)
    is_labeled = mosaic.labels != IGNORE_INDEX
    assert min(mosaic.labels.shape) > 512
    assert 0.8 < is_labeled.mean() < 1
    np.testing.assert_array_equal(mosaic.labels[is_labeled], mosaic.image[is_labeled][:, 0] // 200)
    assert set(np.unique(mosaic.image % 200)) == {0, 1, 2, 3}


def test_candidates_reduce_coverage_of_4k_frame():
    info = replace(INFO, tile=1024, tile_stride=768)
    coverages = [
        TileGrid((2160, 3840), item).pixel_count / (2160 * 3840) for item in [*list_candidates(info), info]
    ]
    assert coverages == pytest.approx([1.05, 1.14, 1.15, 1.35, 1.9], abs=0.01)
