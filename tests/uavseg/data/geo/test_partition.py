import numpy as np
import pytest

from uavseg.data.geo.partition import partition_cells


def partition_counts(counts, fractions, seed=0):
    names = [f"{seed}/{index}" for index in range(len(counts))]
    return partition_cells(names, np.stack([counts, counts], axis=1), fractions)


@pytest.mark.parametrize("seed", range(10))
def test_partition_cells_puts_rare_classes_in_both_splits(seed):
    generator = np.random.default_rng(seed)
    counts = np.zeros((60, 7), np.int64)
    counts[:, 0] = 1000
    for class_id in range(1, 6):
        counts[generator.choice(59, 2, replace=False), class_id] = generator.integers(1, 100, 2)
    counts[59, 6] = 5
    is_val = partition_counts(counts, [0.2, 0.8], seed) == 0
    assert counts[~is_val].any(axis=0).all()
    assert counts[is_val].any(axis=0)[:6].all()
    assert 9 <= is_val.sum() <= 15


def test_partition_cells_prefers_val_pixels_beyond_the_gap():
    for inner_cell in range(3):
        counts = np.zeros((10, 2, 2), np.int64)
        counts[..., 0] = 100
        counts[:3, 0, 1] = 10
        counts[inner_cell, 1, 1] = 10
        assert partition_cells(list("abcdefghij"), counts, [0.2, 0.8])[inner_cell] == 0


@pytest.mark.parametrize(("cell_count", "fractions"), [(2, [0.2, 0.8]), (2, [0.5] * 2), (30, [0.2] * 5)])
def test_partition_cells_gives_each_part_its_classes(cell_count, fractions):
    counts = np.zeros((cell_count, 2), np.int64)
    counts[:, 0] = 100
    counts[: len(fractions), 1] = 3
    parts = partition_counts(counts, fractions)
    assert sorted(parts[: len(fractions)]) == list(range(len(fractions)))
    assert np.ptp(np.bincount(parts)) <= 2
