"""Numba kernels that transform 3×3 filters to the points of ``winograd_kernels``, and gradients back.

Taps are 3×3×C_in×C_out. A task is one vector of output channels.
"""

from typing import Any

import numpy as np

from uavseg.ops.host import compile_kernel
from uavseg.ops.simd import LANES, compile_inline, load, store, zeros
from uavseg.ops.winograd_kernels import PATCH_SIZE


@compile_inline
def _transform_taps(g0: Any, g1: Any, g2: Any) -> Any:
    """Compute G g along one axis."""
    even1 = (g0 + g2) * (-1 / 6)
    odd1 = g1 * (-1 / 6)
    even2 = g0 * (1 / 24) + g2 * (1 / 6)
    odd2 = g1 * (1 / 12)
    return g0 * 0.25, even1 + odd1, even1 - odd1, even2 + odd2, even2 - odd2, g2


@compile_inline
def _transform_points(points: Any) -> Any:
    """Compute Gᵀ m along one axis, for m in the 6×``LANES`` array ``points``."""
    sum12 = load(points, 1) + load(points, 2)
    sum34 = load(points, 3) + load(points, 4)
    return (
        load(points, 0) * 0.25 - sum12 * (1 / 6) + sum34 * (1 / 24),
        (load(points, 2) - load(points, 1)) * (1 / 6) + (load(points, 3) - load(points, 4)) * (1 / 12),
        (sum34 - sum12) * (1 / 6) + load(points, 5),
    )


@compile_kernel(4, 4)
def transform_filters(tasks: Any, taps: Any, filters: Any) -> None:
    """Compute G g Gᵀ for each filter g.

    Args:
        tasks: The task indices.
        taps: The weights.
        filters: POINT_COUNT × (C_out / LANES) × C_in × LANES, written in place.
    """
    intermediate = np.empty((PATCH_SIZE, 3, LANES), np.float32)
    for task in tasks:
        for channel in range(taps.shape[2]):
            for column in range(3):
                vectors = _transform_taps(
                    load(taps, (0, column, channel, task * LANES)),
                    load(taps, (1, column, channel, task * LANES)),
                    load(taps, (2, column, channel, task * LANES)),
                )
                for row in range(PATCH_SIZE):
                    store(intermediate, (row, column), vectors[row])
            for row in range(PATCH_SIZE):
                vectors = _transform_taps(
                    load(intermediate, (row, 0)), load(intermediate, (row, 1)), load(intermediate, (row, 2))
                )
                for column in range(PATCH_SIZE):
                    store(filters, (row * PATCH_SIZE + column, task, channel), vectors[column])


@compile_kernel(5, 4)
def transform_filter_gradient(tasks: Any, sums: Any, taps: Any) -> None:
    """Sum the shards of each gradient m, and compute Gᵀ m G.

    Args:
        tasks: The task indices.
        sums: From ``accumulate_filter_gradient``.
        taps: The gradient of the weights, written in place.
    """
    in_channels = taps.shape[2]
    points = np.empty((PATCH_SIZE, LANES), np.float32)
    intermediate = np.empty((in_channels, 3, PATCH_SIZE, LANES), np.float32)
    for task in tasks:
        # One row of points at a time, because the prefetcher cannot follow 36 streams.
        for row in range(PATCH_SIZE):
            for channel in range(in_channels):
                for column in range(PATCH_SIZE):
                    total = zeros()
                    for shard in range(len(sums)):
                        total += load(sums, (shard, row * PATCH_SIZE + column, task, channel))
                    store(points, column, total)
                vectors = _transform_points(points)
                for column in range(3):
                    store(intermediate, (channel, column, row), vectors[column])
        for channel in range(in_channels):
            for column in range(3):
                vectors = _transform_points(intermediate[channel, column])
                for row in range(3):
                    store(taps, (row, column, channel, task * LANES), vectors[row])
