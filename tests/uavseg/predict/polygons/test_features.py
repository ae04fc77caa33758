"""Polygons of masks, checked with GDAL's polygonizer and rasterizer and with GEOS."""

from itertools import product

import cv2
import numpy as np
import pytest
import shapely
from rasterio.features import rasterize, shapes

from uavseg.predict.polygons.features import PolygonBatch, polygonize_mask
from uavseg.predict.polygons.rings import MAX_MEAN_OFFSET
from uavseg.predict.polygons.run_lengths import RunLengthEncoder


def draw_mask(seed):
    """Return noise, blocks or smooth shapes of up to four ids, one of which is no data."""
    generator = np.random.default_rng(seed)
    height, width = generator.integers(1, 40, 2)
    scale = generator.choice([1, 2, 4, 12])
    planes = generator.random((height // scale + 2, width // scale + 2, generator.integers(2, 5)))
    class_ids = cv2.resize(planes, (width, height), interpolation=seed % 3).argmax(axis=2)
    return np.uint8([0, 1, 255, 2])[class_ids]


def polygonize(mask, min_pixel_count=0, confidence=None, window_size=512):
    mask = np.uint8(mask)
    confidence = mask if confidence is None else np.uint8(confidence)
    encoder = RunLengthEncoder(mask.shape)
    for left, top in product(*(range(0, length, window_size) for length in mask.shape[::-1])):
        window = np.s_[top : top + window_size, left : left + window_size]
        encoder.add_window(top, left, mask[window], confidence[window])
    batches = polygonize_mask(encoder.build_mask(), min_pixel_count)
    return PolygonBatch(*map(np.concatenate, zip(*batches, strict=True)))


def rasterize_polygons(batch, size):
    return rasterize(zip(batch.polygons, batch.class_ids, strict=True), size, fill=255, dtype="uint8")


def test_polygonize_mask_gives_valid_coverage_of_gdal_regions():
    for seed in range(60):
        mask = draw_mask(seed)
        batch = polygonize(mask)
        assert shapely.is_valid(batch.polygons).all()
        assert shapely.coverage_is_valid(batch.polygons)
        assert shapely.is_ccw(shapely.get_exterior_ring(batch.polygons)).all()
        np.testing.assert_array_equal(rasterize_polygons(batch, mask.shape), mask)
        expected = [(value, shapely.geometry.shape(shape).area) for shape, value in shapes(mask, mask != 255)]
        assert sorted(zip(batch.class_ids, batch.pixel_counts, strict=True)) == sorted(expected)


def test_polygonize_mask_is_independent_of_windows_and_batches(monkeypatch):
    masks = [draw_mask(seed) for seed in range(8)]
    expected_batches = [polygonize(mask, 4) for mask in masks]
    monkeypatch.setattr("uavseg.predict.polygons.features.BATCH_VERTICES", 100)
    for mask, expected in zip(masks, expected_batches, strict=True):
        np.testing.assert_equal(polygonize(mask, 4, window_size=7), expected)


def test_polygonize_mask_merges_only_small_regions_and_leaves_no_gaps():
    for seed in range(30):
        mask = draw_mask(seed) % 255
        batch = polygonize(mask, min(9, mask.size))
        assert batch.pixel_counts.min() >= min(9, mask.size)
        assert shapely.coverage_is_valid(batch.polygons)
        assert shapely.coverage_union_all(batch.polygons).equals(shapely.box(0, 0, *mask.shape[::-1]))
        merged_mask = rasterize_polygons(batch, mask.shape)
        assert len(list(shapes(merged_mask))) == len(batch.polygons)
        for shape, value in shapes(mask):
            if shapely.geometry.shape(shape).area >= 9:
                assert (merged_mask[rasterize([shape], mask.shape) > 0] == value).all()


def test_polygonize_mask_merges_into_largest_neighbor_and_removes_isolated_regions():
    mask = [[0, 0, 0, 1, 2, 2, 2, 2, 255, 1, 0]]
    batch = polygonize(mask, 3, confidence=[[10, 20, 60, 99, 40, 40, 60, 60, 0, 99, 99]])
    assert batch.class_ids.tolist() == [0, 2]
    assert batch.pixel_counts.tolist() == [3, 5]
    assert batch.confidences.tolist() == [30, 50]


@pytest.mark.parametrize("radius", [10, 50, 400])
def test_polygonize_mask_simplifies_disk_and_preserves_area(radius):
    mask = cv2.circle(np.zeros((2 * radius + 9,) * 2, np.uint8), (radius + 4, radius + 4), radius, 1, -1)
    _, disk = polygonize(mask).polygons
    staircase = next(shapely.geometry.shape(shape) for shape, value in shapes(mask) if value)
    assert len(disk.exterior.coords) < len(staircase.exterior.coords) / (1 + radius**0.5 / 4)
    assert abs(disk.area - staircase.area) <= MAX_MEAN_OFFSET * staircase.length
    assert disk.hausdorff_distance(staircase) < 1


def test_polygonize_mask_preserves_rectangles():
    mask = np.full((40, 60), 255)
    mask[5:30, 10:50] = 1
    mask[35:38, 7:10] = 0
    expected = [shapely.box(10, 5, 50, 30), shapely.box(7, 35, 10, 38)]
    assert shapely.equals_exact(polygonize(mask).polygons, expected, normalize=True).all()
