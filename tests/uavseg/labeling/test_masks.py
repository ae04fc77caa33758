import numpy as np
import pytest

from tests.uavseg.data.annotations.reader_helpers import draw_image
from uavseg.labeling.geometry import round_boxes_outward
from uavseg.labeling.masks import merge_masks, pack_cells, segment_views
from uavseg.labeling.prompts import VIEW_BUILDERS

INPUT_SIZE = 1024


def segment_boxes(predictor, image, boxes, prompt="crops"):
    views = VIEW_BUILDERS[prompt](image, boxes, INPUT_SIZE)
    return [box_mask for view_masks in segment_views(predictor, views) for box_mask in view_masks]


def test_pack_cells_fills_mosaics_without_overlap():
    cell_sizes = np.random.default_rng(0).choice([1, 2, 4, 8], 200, p=[0.6, 0.3, 0.08, 0.02]).tolist()
    mosaics = list(pack_cells(cell_sizes, 8))
    assert sorted(index for placements in mosaics for index, _, _ in placements) == list(range(200))
    assert len(mosaics) == np.ceil(np.square(cell_sizes).sum() / 64)
    for placements in mosaics:
        coverage = np.zeros((8, 8), int)
        for index, x, y in placements:
            coverage[y : y + cell_sizes[index], x : x + cell_sizes[index]] += 1
        assert np.count_nonzero(coverage) == sum(cell_sizes[index] ** 2 for index, _, _ in placements)


@pytest.mark.parametrize("prompt", VIEW_BUILDERS)
def test_segment_views_aligns_masks_with_frame(predictor, prompt):
    image = draw_image((0, 0, 7, 5), (30, 20, 20, 8), (30, 28, 6, 9), (72, 51, 8, 9))
    boxes = np.array([[0, 0, 7, 5], [22, 12, 60, 45], [72, 51, 80, 60]])
    mask = merge_masks(segment_boxes(predictor, image, boxes, prompt), image.shape)
    assert np.count_nonzero(mask != (image[..., 0] > 140)) <= 2
    assert predictor.pass_count == 1


def test_segment_views_batches_64_small_targets(predictor):
    boxes = np.tile([20, 10, 60, 40], (64, 1))
    box_masks = segment_boxes(predictor, draw_image((30, 20, 8, 6)), boxes)
    assert {int(box_mask.mask.sum()) for box_mask in box_masks} == {48}
    assert predictor.pass_count == 1


def test_segment_views_gives_nonempty_mask_inside_any_box(predictor):
    generator = np.random.default_rng(0)
    for width, height in [(1, 1), (2, 300), (1500, 3), (1300, 1100), *generator.integers(1, 200, (8, 2))]:
        image = generator.integers(0, 256, (height, width, 3), dtype=np.uint8)
        corners = np.sort(generator.uniform(0, 1, (3, 2, 2)), axis=1).reshape(3, 4) * ([width, height] * 2)
        boxes = round_boxes_outward(np.vstack([corners, [0, 0, width, height]]))
        for (x0, y0, x1, y1), box_mask in zip(boxes, segment_boxes(predictor, image, boxes), strict=True):
            mask = merge_masks([box_mask], image.shape)
            assert 0 < mask.sum() == mask[y0:y1, x0:x1].sum()
            assert 0 <= box_mask.uncertainty <= 1


def test_segment_views_ranks_empty_and_full_masks_uncertain(predictor):
    image = draw_image((5, 5, 8, 8), (40, 30, 8, 8))
    boxes = np.array([[36, 26, 52, 42], [5, 5, 13, 13], [60, 5, 70, 12]])
    partial, full, empty = segment_boxes(predictor, image, boxes)
    assert partial.uncertainty < full.uncertainty < empty.uncertainty == 1
    assert empty.mask.all()
