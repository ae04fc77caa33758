"""Grouping runs into 4-connected regions of one class, and merging small regions into their neighbors."""

from typing import NamedTuple

import numpy as np
from numba import njit

from uavseg.predict.polygons.run_lengths import RunLengthMask
from uavseg.structures import IGNORE_INDEX

NO_REGION = 0
"""The region id of all runs without data, including the padding."""


class Regions(NamedTuple):
    """The regions of a mask. All arrays but the first are indexed by region id.

    Attributes:
        run_regions: int32, the region id of each run. Ids ascend with a region's first pixel.
        class_ids: The class.
        pixel_counts: The number of pixels, including those of merged regions.
        confidences: The mean confidence of the pixels that the mask assigns to the region's class.
    """

    run_regions: np.ndarray
    class_ids: np.ndarray
    pixel_counts: np.ndarray
    confidences: np.ndarray


def find_regions(mask: RunLengthMask, min_pixel_count: float) -> Regions:
    """Find the regions of a mask.

    Args:
        mask: The runs.
        min_pixel_count: A smaller region takes the class of its largest neighbor. If it has no neighbor with
            data, it is removed.
    """
    lengths = np.diff(mask.starts, append=np.int32(0))
    lengths[mask.class_ids == IGNORE_INDEX] = 0
    run_classes = mask.class_ids
    while True:
        run_regions = np.empty(len(lengths), np.int32)
        region_count = _label_runs(mask.row_offsets, mask.starts, run_classes, run_regions)
        class_ids = np.empty(region_count, np.uint8)
        class_ids[run_regions] = run_classes
        pixel_counts = np.bincount(run_regions, lengths).astype(np.int64)
        is_small = pixel_counts < min_pixel_count
        is_small[NO_REGION] = False
        if not is_small.any():
            break
        run_classes = class_ids[_find_merge_targets(mask, run_regions, pixel_counts, is_small)][run_regions]
    pixel_counts[NO_REGION] = 0
    is_unchanged = run_classes == mask.class_ids
    confidence_sums = np.bincount(run_regions, mask.confidence_sums * is_unchanged)
    confidences = confidence_sums / np.bincount(run_regions, lengths * is_unchanged).clip(min=1)
    return Regions(run_regions, class_ids, pixel_counts, confidences)


def _find_merge_targets(
    mask: RunLengthMask, run_regions: np.ndarray, pixel_counts: np.ndarray, is_small: np.ndarray
) -> np.ndarray:
    """Return the id of the region whose class each region takes.

    A region merges only into one of a higher rank, so there are no cycles. One that outranks all of its
    neighbors is unchanged until they have merged.
    """
    region_ids = np.arange(len(pixel_counts))
    sort_keys = np.where(region_ids == NO_REGION, -1, pixel_counts)
    regions_by_rank = np.argsort(sort_keys, kind="stable")
    ranks = np.argsort(regions_by_rank)
    neighbor_ranks = np.zeros_like(ranks)
    _find_max_neighbor_ranks(mask.row_offsets, mask.starts, run_regions, ranks, neighbor_ranks)
    is_merged = is_small & ((neighbor_ranks > ranks) | (neighbor_ranks == ranks[NO_REGION]))
    targets = np.where(is_merged, regions_by_rank[neighbor_ranks], region_ids)
    while not np.array_equal(final_targets := targets[targets], targets):
        targets = final_targets
    return targets


@njit(cache=True, nogil=True)
def _label_runs(
    row_offsets: np.ndarray, starts: np.ndarray, class_ids: np.ndarray, run_regions: np.ndarray
) -> int:
    """Fill ``run_regions`` by union-find, and return the number of regions, including ``NO_REGION``."""
    parents = run_regions  # A run's parent never follows it, so the last loop can relabel in place.
    for run in range(len(starts)):
        parents[run] = 0 if class_ids[run] == IGNORE_INDEX else run
    for row in range(1, len(row_offsets) - 2):
        above = row_offsets[row - 1]
        run = row_offsets[row]
        while run < row_offsets[row + 1] - 1:
            for neighbor in (above, run - 1):
                if class_ids[neighbor] == class_ids[run]:
                    first_root = _find_root(parents, neighbor)
                    second_root = _find_root(parents, run)
                    parents[max(first_root, second_root)] = min(first_root, second_root)
            above, run = _advance_overlap(starts, above, run)
    region_count = 0
    for run in range(len(starts)):
        if parents[run] == run:
            run_regions[run] = region_count
            region_count += 1
        else:
            run_regions[run] = run_regions[parents[run]]
    return region_count


@njit(cache=True, nogil=True)
def _find_max_neighbor_ranks(
    row_offsets: np.ndarray,
    starts: np.ndarray,
    run_regions: np.ndarray,
    ranks: np.ndarray,
    neighbor_ranks: np.ndarray,
) -> None:
    """Raise each region's element of ``neighbor_ranks`` to the highest rank among its neighbors."""
    for row in range(1, len(row_offsets) - 2):
        above = row_offsets[row - 1]
        run = row_offsets[row]
        while run < row_offsets[row + 1] - 1:
            region = run_regions[run]
            for neighbor in (run_regions[above], run_regions[run - 1]):
                if neighbor != region:
                    neighbor_ranks[region] = max(neighbor_ranks[region], ranks[neighbor])
                    neighbor_ranks[neighbor] = max(neighbor_ranks[neighbor], ranks[region])
            above, run = _advance_overlap(starts, above, run)


@njit(inline="always")
def _advance_overlap(starts: np.ndarray, above: int, run: int) -> tuple[int, int]:
    """Return the next pair of runs that overlap in two consecutive rows."""
    difference = starts[above + 1] - starts[run + 1]
    return above + (difference <= 0), run + (difference >= 0)


@njit(inline="always")
def _find_root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
