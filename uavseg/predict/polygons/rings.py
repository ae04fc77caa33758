"""Tracing the boundaries of regions, and simplifying them without changing their topology.

A boundary is a path along pixel edges. Nodes, the pixel corners where three or four edges meet, divide it
into arcs. Both regions of an arc simplify it in the same direction, so they get the same vertices.

Each edge has a portal: the segment between the centers of the two pixels that it separates. A simplified arc
crosses the portals of its edges in order, so it stays within the unit squares around its own corners. Arcs
share such a square only at a node, which they leave in straight lines. Therefore no arcs intersect, and no
pixel center changes its region, without any test between arcs.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from uavseg.predict.polygons.regions import NO_REGION
from uavseg.predict.polygons.run_lengths import RunLengthMask

MAX_SEGMENT_EDGES = 256
"""Limits a segment's length, so that it is still straight in another coordinate system."""
MAX_MEAN_OFFSET = 0.05
"""The area that an arc may move from one side to the other, in pixels for each of its edges."""
_PORTAL_RADIUS = 63 / 128
"""Less than half a pixel, which leaves a clearance between arcs for the rounding of coordinates."""
_SHARP_CORNER_EDGES = 3
"""A corner between two straight sections of this length is always a vertex."""
_RIGHT, _DOWN, _LEFT, _UP = range(4)
# The priorities of vertex candidates, above the default of 0.
_PREFERRED = 1
_REQUIRED = 2

type _Point = tuple[int, int]


class Rings(NamedTuple):
    """Closed rings. A region's exterior ring precedes its holes.

    Attributes:
        vertices: N×2 float32 x and y, in pixels from the mask's top left corner.
        offsets: The index of each ring's first vertex, and then N.
        region_ids: The region of each ring.
    """

    vertices: np.ndarray
    offsets: np.ndarray
    region_ids: np.ndarray


def trace_rings(mask: RunLengthMask, run_regions: np.ndarray) -> Rings:
    """Return the simplified rings of all regions.

    Args:
        mask: The runs.
        run_regions: The region id of each run.
    """
    is_traced = np.zeros((len(run_regions), 2), bool)
    coordinates, offsets, region_ids = _trace_rings(mask.row_offsets, mask.starts, run_regions, is_traced)
    return Rings(coordinates.reshape(-1, 2), offsets, region_ids)


@njit(cache=True, nogil=True)
def _trace_rings(
    row_offsets: np.ndarray, starts: np.ndarray, run_regions: np.ndarray, is_traced: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Start a ring at each left or right edge of a run that ``is_traced`` does not have yet."""
    coordinates = [np.float32(0)] * 0  # Numba infers the element type from this.
    offsets = [0]
    region_ids = []
    for y in range(len(row_offsets) - 3):
        for run in range(row_offsets[y + 1], row_offsets[y + 2]):
            for side in range(2):
                region = run_regions[run - side]
                is_boundary = run_regions[run] != run_regions[run - 1]
                if is_boundary and region != NO_REGION and not is_traced[run, side]:
                    path, nodes = _trace_path(row_offsets, starts, run_regions, is_traced, y, run, side)
                    _simplify_ring(path, nodes, coordinates)
                    offsets.append(len(coordinates) // 2)
                    region_ids.append(region)
    return np.array(coordinates), np.array(offsets), np.array(region_ids)


@njit
def _trace_path(
    row_offsets: np.ndarray,
    starts: np.ndarray,
    run_regions: np.ndarray,
    is_traced: np.ndarray,
    top: int,
    run: int,
    side: int,
) -> tuple[list[_Point], list[int]]:
    """Follow a boundary from the top of a run's first edge, with the region on the left as displayed.

    Where a region touches itself diagonally, the path turns right. That gives two rings that touch, as
    valid polygons require, in place of one that touches itself.

    Returns:
        The corners, without repeating the first, and the indices of the nodes among them. The corners of the
        mask count as nodes.
    """
    height = len(row_offsets) - 3
    width = starts[-1]
    region = run_regions[run - side]
    x: int = np.int64(starts[run])  # type: ignore[assignment]
    y = top
    # These runs contain the pixels to the upper right and the lower right of the corner.
    upper = _find_run(row_offsets, starts, y - 1, x)
    lower = run
    direction = _UP if side else _DOWN
    path = [(x, y)]
    nodes = []
    while True:
        # The regions around the corner, each to the front left of the direction that is its index.
        around = (
            run_regions[upper],
            run_regions[lower],
            run_regions[lower - (starts[lower] == x)],
            run_regions[upper - (starts[upper] == x)],
        )
        edge_count = 0
        for index in range(4):
            edge_count += around[index] != around[(index + 1) & 3]
        if edge_count > 2 or ((x == 0 or x == width) and (y == 0 or y == height)):
            nodes.append(len(path) - 1)
        if around[(direction + 1) & 3] == region:
            direction = (direction + 1) & 3
        elif around[direction] != region:
            direction = (direction + 3) & 3
        if direction == _RIGHT:
            x += 1
            upper += starts[upper + 1] == x
            lower += starts[lower + 1] == x
        elif direction == _LEFT:
            upper -= starts[upper] == x
            lower -= starts[lower] == x
            x -= 1
        elif direction == _DOWN:
            is_traced[lower, 0] = True
            y += 1
            upper = lower
            lower = _find_run(row_offsets, starts, y, x)
        else:
            is_traced[upper, 1] = True
            y -= 1
            lower = upper
            upper = _find_run(row_offsets, starts, y - 1, x)
        if (x, y) == path[0]:
            return path, nodes
        path.append((x, y))


@njit(inline="always")
def _find_run(row_offsets: np.ndarray, starts: np.ndarray, y: int, x: int) -> int:
    """Return the run that contains a pixel, by binary search."""
    run = row_offsets[y + 1]
    count = row_offsets[y + 2] - run
    while count > 1:
        half = count >> 1
        run += half * (starts[run + half] <= x)
        count -= half
    return run


@njit
def _simplify_ring(path: list[_Point], nodes: list[int], coordinates: list[np.float32]) -> None:
    """Append the x and y of a ring's vertices to ``coordinates``.

    A ring without nodes starts at its top left corner, as the ring on its other side does.
    """
    corner_count = len(path)
    if not nodes:
        nodes.append(0)
    for index in range(nodes[0] + 1):
        path.append(path[index])
    nodes.append(nodes[0] + corner_count)
    coordinates.append(np.float32(path[nodes[0]][0]))
    coordinates.append(np.float32(path[nodes[0]][1]))
    for index in range(len(nodes) - 1):
        first = nodes[index]
        last = nodes[index + 1]
        is_forward = _compute_midpoint(path, first, 1) < _compute_midpoint(path, last, -1)
        step = 1 if is_forward else -1
        vertices = _simplify_arc(path, first if is_forward else last, step, last - first)
        for number in range(1, len(vertices)):
            x, y = vertices[number if is_forward else -1 - number]
            coordinates.append(np.float32(x))
            coordinates.append(np.float32(y))


@njit
def _simplify_arc(path: list[_Point], first: int, step: int, edge_count: int) -> list[tuple[float, float]]:
    """Return the vertices of the arc whose corners are ``path[first + step * i]``, including both ends.

    The candidates for a vertex are the corners and edge midpoints that the previous one reaches through all
    portals, within the limit on the area. The farthest of those with the highest priority is selected.
    """
    vertices = [(float(path[first][0]), float(path[first][1]))]
    priorities = _rank_candidates(path, first, step, edge_count)
    position = 0  # Of the latest vertex, in half edges from the start of the arc.
    area_error = 0.0
    while position < 2 * edge_count:
        origin_x, origin_y = vertices[-1]
        vertex = vertices[-1]
        first_edge = position // 2
        starts_at_midpoint = position % 2 == 1
        swept_area = area_error
        vertex_priority = 0
        # The directions between these two vectors cross all portals so far. Zero vectors are no constraint.
        low_x = low_y = high_x = high_y = 0.0
        for edge in range(first_edge, min(first_edge + MAX_SEGMENT_EDGES, edge_count)):
            index = first + step * edge
            dx = path[index + step][0] - path[index][0]
            dy = path[index + step][1] - path[index][1]
            x = path[index][0] + dx / 2 - origin_x
            y = path[index][1] + dy / 2 - origin_y
            if edge > first_edge or not starts_at_midpoint:
                if x * dx + y * dy <= 0:  # The path has turned back.
                    break
                offset_x = -dy * _PORTAL_RADIUS
                offset_y = dx * _PORTAL_RADIUS
                if low_x * (y - offset_y) - low_y * (x - offset_x) >= 0:
                    low_x = x - offset_x
                    low_y = y - offset_y
                if high_x * (y + offset_y) - high_y * (x + offset_x) <= 0:
                    high_x = x + offset_x
                    high_y = y + offset_y
                if low_x * high_y - low_y * high_x < 0:
                    break
            for candidate in range(2 * edge + 1, 2 * edge + 3):  # The edge's midpoint, and then its end.
                swept_area += (x * dy - y * dx) / 4
                if priorities[candidate] >= vertex_priority and candidate > position:
                    is_visible = low_x * y - low_y * x >= 0 and high_x * y - high_y * x <= 0
                    if is_visible and abs(swept_area) <= MAX_MEAN_OFFSET * (edge + 1):
                        vertex = (origin_x + x, origin_y + y)
                        vertex_priority = priorities[candidate]
                        position = candidate
                        area_error = swept_area
                x += dx / 2
                y += dy / 2
            if priorities[2 * edge + 2] == _REQUIRED:
                break
        vertices.append(vertex)
    return vertices


@njit(inline="always")
def _compute_midpoint(path: list[_Point], index: int, step: int) -> tuple[float, float]:
    return (path[index][0] + path[index + step][0]) / 2, (path[index][1] + path[index + step][1]) / 2


@njit
def _rank_candidates(path: list[_Point], first: int, step: int, edge_count: int) -> list[int]:
    """Return the priority of each point of an arc, at intervals of half an edge.

    The centers of straight sections are closest to the smooth outline that the pixels sample.
    """
    priorities = [0] * (2 * edge_count + 1)
    section_start = previous_length = 0
    for corner in range(1, edge_count + 1):
        index = first + step * corner
        is_straight = corner < edge_count and (
            path[index - 1][0] == path[index + 1][0] or path[index - 1][1] == path[index + 1][1]
        )
        if not is_straight:
            priorities[section_start + corner] = _PREFERRED
            if min(previous_length, corner - section_start) >= _SHARP_CORNER_EDGES:
                priorities[2 * section_start] = _REQUIRED
            previous_length = corner - section_start
            section_start = corner
    priorities[-1] = _REQUIRED
    return priorities
