"""Numba kernels for Winograd's F(4×4, 3×3) convolution (Lavin and Gray, CVPR 2016).

A 6×6 patch gives 4×4 outputs with 36 products for each pair of channels, instead of 144. Patches are
transformed, multiplied and transformed back a block at a time, so that only inputs and results leave the
cache. Feature maps are N×H×W×C, with C a multiple of ``LANES``.
"""

from typing import Any

import numpy as np

from uavseg.ops.host import compile_kernel
from uavseg.ops.simd import LANES, accumulate, compile_inline, load, store, zeros

TILE_SIZE = 4
PATCH_SIZE = 6
POINT_COUNT = PATCH_SIZE * PATCH_SIZE
REGISTER_ROWS = 6
"""The rows of a matrix product that are accumulated together. With AVX2 they fill 12 of the 16 registers."""
TILES_PER_BLOCK = 4 * REGISTER_ROWS
"""The number of tiles in one task."""


@compile_inline
def _transform_input(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Any:
    """Compute Bᵀ d along one axis."""
    even = d4 - 4.0 * d2
    odd = d3 - 4.0 * d1
    difference42 = d4 - d2
    difference31 = d3 - d1
    first = 4.0 * d0 - 5.0 * d2 + d4
    last = 4.0 * d1 - 5.0 * d3 + d5
    return (
        first,
        even + odd,
        even - odd,
        difference42 + 2.0 * difference31,
        difference42 - 2.0 * difference31,
        last,
    )


@compile_inline
def _transform_output(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> Any:
    """Compute Aᵀ m along one axis."""
    sum12 = m1 + m2
    difference12 = m1 - m2
    sum34 = m3 + m4
    difference34 = m3 - m4
    return (
        m0 + sum12 + sum34,
        difference12 + 2.0 * difference34,
        sum12 + 4.0 * sum34,
        difference12 + 8.0 * difference34 + m5,
    )


@compile_inline
def _transform_gradient(g0: Any, g1: Any, g2: Any, g3: Any) -> Any:
    """Compute A g along one axis."""
    even1 = g0 + g2
    odd1 = g1 + g3
    even2 = g0 + 4.0 * g2
    odd2 = 2.0 * g1 + 8.0 * g3
    return g0, even1 + odd1, even1 - odd1, even2 + odd2, even2 - odd2, g3


@compile_inline
def _load_padded(features: Any, image: int, row: int, column: int, channel: int) -> Any:
    """Load one vector of channels, or zeros outside the feature map."""
    if 0 <= row < features.shape[1] and 0 <= column < features.shape[2]:
        return load(features, (image, row, column, channel))
    return zeros()


@compile_inline
def _load4(buffer: Any, offset: int, stride: int) -> Any:
    return (
        load(buffer, offset),
        load(buffer, offset + stride),
        load(buffer, offset + 2 * stride),
        load(buffer, offset + 3 * stride),
    )


@compile_inline
def _load6(buffer: Any, offset: int, stride: int) -> Any:
    v0, v1, v2, v3 = _load4(buffer, offset, stride)
    return v0, v1, v2, v3, load(buffer, offset + 4 * stride), load(buffer, offset + 5 * stride)


@compile_inline
def _store4(buffer: Any, offset: int, stride: int, vectors: Any) -> None:
    store(buffer, offset, vectors[0])
    store(buffer, offset + stride, vectors[1])
    store(buffer, offset + 2 * stride, vectors[2])
    store(buffer, offset + 3 * stride, vectors[3])


@compile_inline
def _store6(buffer: Any, offset: int, stride: int, vectors: Any) -> None:
    _store4(buffer, offset, stride, vectors)
    store(buffer, offset + 4 * stride, vectors[4])
    store(buffer, offset + 5 * stride, vectors[5])


@compile_inline
def _count_tiles(features: Any) -> int:
    return features.shape[0] * -(-features.shape[1] // TILE_SIZE) * -(-features.shape[2] // TILE_SIZE)


@compile_inline
def _count_block_tiles(features: Any, block: int) -> int:
    """Return the number of tiles in a block. Only the last block can be partial."""
    return min(TILES_PER_BLOCK, _count_tiles(features) - block * TILES_PER_BLOCK)


@compile_inline
def _locate_tile(features: Any, tile: int) -> tuple[int, int, int]:
    """Return a tile's image, top and left. Tiles are indexed by image, then in row-major order."""
    row_count = -(-features.shape[1] // TILE_SIZE)
    column_count = -(-features.shape[2] // TILE_SIZE)
    return (
        tile // (row_count * column_count),
        tile // column_count % row_count * TILE_SIZE,
        tile % column_count * TILE_SIZE,
    )


@compile_inline
def _allocate_workspace(channels: int) -> tuple[np.ndarray, int, int]:
    """Return a flat POINT_COUNT×TILES_PER_BLOCK×channels buffer, its point stride and its tile stride.

    Padding keeps the strides from being powers of two, at which rows would evict each other from the cache.
    """
    tile_stride = channels + LANES
    point_stride = TILES_PER_BLOCK * tile_stride + LANES
    return np.zeros(POINT_COUNT * point_stride, np.float32), point_stride, tile_stride


@compile_inline
def _transform_block(features: Any, block: int, workspace: Any, intermediate: Any, is_gradient: bool) -> None:
    """Transform each 6×6 patch of an input, or each 4×4 tile of an output's gradient, to its 36 points."""
    points, point_stride, tile_stride = workspace
    for tile in range(_count_block_tiles(features, block)):
        image, top, left = _locate_tile(features, block * TILES_PER_BLOCK + tile)
        for channel in range(0, features.shape[3], LANES):
            for column in range(TILE_SIZE if is_gradient else PATCH_SIZE):
                x = left + column - (not is_gradient)
                d1 = _load_padded(features, image, top, x, channel)
                d2 = _load_padded(features, image, top + 1, x, channel)
                d3 = _load_padded(features, image, top + 2, x, channel)
                d4 = _load_padded(features, image, top + 3, x, channel)
                if is_gradient:
                    transformed = _transform_gradient(d1, d2, d3, d4)
                else:
                    d0 = _load_padded(features, image, top - 1, x, channel)
                    d5 = _load_padded(features, image, top + 4, x, channel)
                    transformed = _transform_input(d0, d1, d2, d3, d4, d5)
                _store6(intermediate, column * LANES, PATCH_SIZE * LANES, transformed)
            for row in range(PATCH_SIZE):
                if is_gradient:
                    transformed = _transform_gradient(*_load4(intermediate, row * PATCH_SIZE * LANES, LANES))
                else:
                    transformed = _transform_input(*_load6(intermediate, row * PATCH_SIZE * LANES, LANES))
                offset = row * PATCH_SIZE * point_stride + tile * tile_stride + channel
                _store6(points, offset, point_stride, transformed)


@compile_inline
def _multiply_rows(
    left: Any,
    offset: int,
    row_stride: int,
    stride: int,
    right: Any,
    right_offset: int,
    right_stride: int,
    term_count: int,
) -> Any:
    """Compute ``REGISTER_ROWS`` rows and ``LANES`` columns of the product of two flat matrices."""
    s0 = s1 = s2 = s3 = s4 = s5 = zeros()
    for term in range(term_count):
        factor = load(right, right_offset + term * right_stride)
        first = offset + term * stride
        # Unsigned indices avoid Numba's check for negative indices.
        s0 += factor * left[np.uint64(first)]
        s1 += factor * left[np.uint64(first + row_stride)]
        s2 += factor * left[np.uint64(first + 2 * row_stride)]
        s3 += factor * left[np.uint64(first + 3 * row_stride)]
        s4 += factor * left[np.uint64(first + 4 * row_stride)]
        s5 += factor * left[np.uint64(first + 5 * row_stride)]
    return s0, s1, s2, s3, s4, s5


@compile_kernel(4, 4, 1, 4)
def convolve(blocks: Any, inputs: Any, filters: Any, bias: Any, outputs: Any) -> None:
    """Compute some blocks of a convolution with a padding of 1.

    Args:
        blocks: The indices of the blocks.
        inputs: N×H×W×C_in.
        filters: The transformed weights, contiguous: POINT_COUNT × (C_out / LANES) × C_in × LANES.
        bias: C_out values.
        outputs: N×H×W×C_out, written in place.
    """
    in_channels = inputs.shape[3]
    out_channels = outputs.shape[3]
    workspace = _allocate_workspace(in_channels)
    intermediate = np.empty(POINT_COUNT * LANES, np.float32)
    transformed, in_point_stride, in_tile_stride = workspace
    products, out_point_stride, out_tile_stride = _allocate_workspace(out_channels)
    for block in blocks:
        tile_count = _count_block_tiles(inputs, block)
        _transform_block(inputs, block, workspace, intermediate, False)
        for point in range(POINT_COUNT):
            for channel in range(0, out_channels, LANES):
                panel = filters[point, channel // LANES, 0]
                for tile in range(0, tile_count, REGISTER_ROWS):
                    offset = point * in_point_stride + tile * in_tile_stride
                    sums = _multiply_rows(
                        transformed, offset, in_tile_stride, 1, panel, 0, LANES, in_channels
                    )
                    _store6(
                        products,
                        point * out_point_stride + tile * out_tile_stride + channel,
                        out_tile_stride,
                        sums,
                    )
        for tile in range(tile_count):
            image, top, left = _locate_tile(outputs, block * TILES_PER_BLOCK + tile)
            for channel in range(0, out_channels, LANES):
                for column in range(PATCH_SIZE):
                    offset = column * out_point_stride + tile * out_tile_stride + channel
                    output_vectors = _transform_output(
                        *_load6(products, offset, PATCH_SIZE * out_point_stride)
                    )
                    _store4(intermediate, column * LANES, PATCH_SIZE * LANES, output_vectors)
                bias_vector = load(bias, channel)
                for row in range(min(TILE_SIZE, outputs.shape[1] - top)):
                    output_vectors = _transform_output(*_load6(intermediate, row * PATCH_SIZE * LANES, LANES))
                    for column in range(TILE_SIZE):
                        if left + column < outputs.shape[2]:
                            output_index = (image, top + row, left + column, channel)
                            store(outputs, output_index, output_vectors[column] + bias_vector)


@compile_kernel(4, 4, 5)
def accumulate_filter_gradient(shards: Any, inputs: Any, gradients: Any, sums: Any) -> None:
    """Accumulate the gradient of the transformed filters, with a separate sum for each shard.

    Args:
        shards: The indices of the shards. Shard i has the blocks whose index is i modulo ``len(sums)``.
        inputs: N×H×W×C_in.
        gradients: The gradient of the output, N×H×W×C_out.
        sums: shards × POINT_COUNT × (C_out / LANES) × (C_in rounded up to ``REGISTER_ROWS``) × LANES.
    """
    in_channels = inputs.shape[3]
    out_channels = gradients.shape[3]
    in_workspace = _allocate_workspace(in_channels)
    out_workspace = _allocate_workspace(out_channels)
    transformed, in_point_stride, in_tile_stride = in_workspace
    transformed_gradients, out_point_stride, out_tile_stride = out_workspace
    intermediate = np.empty(POINT_COUNT * LANES, np.float32)
    for shard in shards:
        for block in range(shard, -(-_count_tiles(inputs) // TILES_PER_BLOCK), len(sums)):
            tile_count = _count_block_tiles(inputs, block)
            _transform_block(inputs, block, in_workspace, intermediate, False)
            _transform_block(gradients, block, out_workspace, intermediate, True)
            for point in range(POINT_COUNT):
                for channel in range(0, out_channels, LANES):
                    gradient_offset = point * out_point_stride + channel
                    for first in range(0, in_channels, REGISTER_ROWS):
                        offset = point * in_point_stride + first
                        rows = _multiply_rows(
                            transformed,
                            offset,
                            1,
                            in_tile_stride,
                            transformed_gradients,
                            gradient_offset,
                            out_tile_stride,
                            tile_count,
                        )
                        for row in range(REGISTER_ROWS):
                            accumulate(sums, (shard, point, channel // LANES, first + row), rows[row])
