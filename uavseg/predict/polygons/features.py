"""Converting a run-length encoded mask to Shapely polygons with attributes."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from uavseg.predict.polygons.regions import find_regions
from uavseg.predict.polygons.rings import Rings, trace_rings
from uavseg.predict.polygons.run_lengths import RunLengthMask
from uavseg.utils.concurrency import map_threads

BATCH_VERTICES = 2**18


class PolygonBatch(NamedTuple):
    """Polygons, and for each of them the attributes of its region."""

    polygons: np.ndarray
    class_ids: np.ndarray
    pixel_counts: np.ndarray
    confidences: np.ndarray


def polygonize_mask(
    mask: RunLengthMask, min_pixel_count: float, project: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Iterator[PolygonBatch]:
    """Return the polygons of a mask in at least one batch. Their exterior rings are counterclockwise.

    Args:
        mask: The runs.
        min_pixel_count: The size of the smallest region that is not merged into a neighbor.
        project: Converts N×2 float64 x and y in pixels to the output's coordinates.
    """
    run_regions, *attributes = find_regions(mask, min_pixel_count)
    rings = trace_rings(mask, run_regions)
    ring_order = np.argsort(rings.region_ids, kind="stable")
    region_ids, ring_counts = np.unique(rings.region_ids, return_counts=True)
    ring_offsets = np.cumulative_sum(ring_counts, include_initial=True)
    vertex_counts = np.bincount(rings.region_ids, np.diff(rings.offsets))[region_ids]
    batch_starts = 1 + np.flatnonzero(np.diff(vertex_counts.cumsum() // BATCH_VERTICES))

    def build_batch(bounds: tuple[int, int]) -> PolygonBatch:
        start, stop = bounds
        offsets = ring_offsets[start : stop + 1]
        vertices, vertex_offsets = _gather_vertices(rings, ring_order[offsets[0] : offsets[-1]])
        polygons = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, project(vertices), (vertex_offsets, offsets - offsets[0])
        )
        return PolygonBatch(
            shapely.orient_polygons(polygons), *(values[region_ids[start:stop]] for values in attributes)
        )

    return map_threads(build_batch, pairwise([0, *batch_starts, len(region_ids)]))


def _gather_vertices(rings: Rings, ring_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 vertices of the selected rings, and the offset of each ring among them."""
    starts = rings.offsets[ring_indices]
    counts = rings.offsets[ring_indices + 1] - starts
    offsets = np.cumulative_sum(counts, include_initial=True)
    indices = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(counts)
    return rings.vertices.take(indices, axis=0).astype(np.float64), offsets
