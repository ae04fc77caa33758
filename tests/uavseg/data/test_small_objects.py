"""Eq. 19 of MEKD-UAVSeg, compared with a SciPy implementation."""

from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from tests.datasets import open_layout
from uavseg.data.preparation import prepare_dataset
from uavseg.data.small_objects import compute_area_threshold, compute_small_object_mask, count_component_areas
from uavseg.structures import IGNORE_INDEX


def compute_reference_areas(labels):
    """Return each pixel's component area (infinite where ignored), and the list of all areas."""
    area_map = np.full(labels.shape, np.inf)
    areas = []
    for label in set(labels.ravel().tolist()) - {IGNORE_INDEX}:
        component_ids, count = ndimage.label(labels == label, np.ones((3, 3)))
        for component_id in range(1, count + 1):
            areas.append((component_ids == component_id).sum())
            area_map[component_ids == component_id] = areas[-1]
    return area_map, areas


@pytest.mark.parametrize("quantile", [0, 0.3, 0.5, 1])
def test_small_object_mask_matches_reference(quantile):
    generator = np.random.default_rng(0)
    labels = generator.choice(np.uint8([0, 1, 2, 3, IGNORE_INDEX]), (20, 25)).repeat(2, 0).repeat(2, 1)
    area_map, areas = compute_reference_areas(labels)
    threshold = compute_area_threshold(count_component_areas(labels), quantile)
    assert threshold == pytest.approx(np.quantile([area for area in areas if area >= 16], quantile))
    assert np.array_equal(compute_small_object_mask(labels, threshold), area_map < threshold)


def test_small_object_mask_is_empty_without_components():
    labels = np.full((8, 8), IGNORE_INDEX, np.uint8)
    assert count_component_areas(labels) == Counter()
    assert compute_area_threshold(Counter(), 0.5) == 0
    assert not compute_small_object_mask(labels, 1000).any()


def test_small_object_statistics_cover_only_train_split(scene_root, cache_dir):
    for quantile in (0.5, 0.9):
        data = prepare_dataset(open_layout("folder", scene_root), cache_dir, small_quantile=quantile)
        labels = np.stack([frame.labels for frame in data.splits["train"]])
        area_map, areas = zip(*map(compute_reference_areas, labels), strict=True)
        small = np.stack(area_map) < data.small_area
        assert data.small_area == pytest.approx(np.quantile(np.concatenate(areas), quantile))
        assert np.array_equal([frame.small for frame in data.splits["train"]], small)
        assert data.class_pixels.tolist() == np.bincount(labels.ravel()).tolist()
        assert data.small_fractions == pytest.approx([small[labels == label].mean() for label in range(3)])
