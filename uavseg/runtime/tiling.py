"""Splitting an image into overlapping tiles, and blending their logits at the network's stride."""

import math
from collections.abc import Iterable, Iterator
from itertools import batched, product

import cv2
import numpy as np

from uavseg.io.resize import resize_to_square
from uavseg.runtime.backends.base import Engine
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import Window

BLENDING_METHOD = "linear ramp"

TileOrigin = tuple[int, ...]
"""A tile's top row and left column."""


def round_up_to_multiple(length: int, multiple: int) -> int:
    """Return the smallest multiple of ``multiple`` that is at least ``length``.

    Args:
        length: The value to round.
        multiple: A positive integer.
    """
    return -(-length // multiple) * multiple


def compute_tile_starts(length: int, tile_size: int, stride: int) -> list[int]:
    """Compute the start of each tile along one axis. The last tile ends at the image's edge.

    Args:
        length: The image's length along the axis, in pixels.
        tile_size: The length of a tile.
        stride: The distance between tiles. The last two can be closer.
    """
    last_start = max(length - tile_size, 0)
    return [*range(0, last_start, stride), last_start]


def fit_tiles(length: int, info: ModelInfo) -> tuple[int, list[int]]:
    """Cover one axis with the fewest tiles, and make them as short as their overlap allows.

    Args:
        length: The padded image's length along the axis, in pixels.
        info: The source of ``max_tile``, ``min_overlap`` and ``size_multiple``.

    Returns:
        The length of a tile, and the evenly spaced starts.
    """
    if length <= info.tile_limit:
        return length, [0]
    multiple = info.size_multiple
    overlap = info.min_overlap
    tile_count = math.ceil((length - overlap) / (info.tile_limit - overlap))
    tile_size = round_up_to_multiple(overlap + math.ceil((length - overlap) / tile_count), multiple)
    last_start = (length - tile_size) // multiple
    return tile_size, [index * last_start // (tile_count - 1) * multiple for index in range(tile_count)]


def compute_blend_weights(starts: list[int], tile_size: int) -> np.ndarray:
    """Compute the blending weights of the tiles along one axis.

    Args:
        starts: The start of each tile, in ascending order.
        tile_size: The length of a tile.

    Returns:
        len(starts)×tile_size weights, which decrease toward a tile's edges and sum to 1 at each position.
    """
    centers = np.arange(tile_size, dtype=np.float32) + 0.5
    ramp = np.minimum(centers, centers[::-1])
    total = np.zeros(starts[-1] + tile_size, np.float32)
    for start in starts:
        total[start : start + tile_size] += ramp
    return np.stack([ramp / total[start : start + tile_size] for start in starts])


def preprocess_image(image: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Resize or pad an image to a size that the network accepts.

    Args:
        image: H×W or H×W×3 uint8.
        info: ``feed="stretched"`` resizes to ``tile``×``tile``. Otherwise the bottom and right are padded by
            reflection to a multiple of ``size_multiple``.
    """
    if info.feed == "stretched":
        return resize_to_square(image, info.tile)
    bottom, right = (round_up_to_multiple(length, info.size_multiple) - length for length in image.shape[:2])
    if not bottom and not right:
        return image
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REFLECT_101)


def compute_tiled_logits(engine: Engine, image: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Run an engine on an image, in tiles if ``info.feed`` and the image's size require them.

    Args:
        engine: The network.
        image: H×W×3 uint8 RGB.
        info: The tiling settings.

    Returns:
        h×w×C blended logits, which cover the output of :func:`preprocess_image`.
    """
    image = preprocess_image(image, info)
    if info.feed != "tiled" or max(image.shape[:2]) <= info.tile_limit:
        return engine(np.ascontiguousarray(image[None]))[0].transpose(1, 2, 0)
    grid = TileGrid(image.shape[:2], info)
    full_window = tuple(slice(0, length) for length in grid.size)
    origins = grid.list_tile_origins(full_window)
    logits = run_tiles(engine, [image[grid.get_tile_window(origin)] for origin in origins])
    return grid.blend_logits(zip(origins, logits, strict=True), full_window)


def run_tiles(engine: Engine, tiles: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the C×h×w logits of each tile.

    Args:
        engine: The network. Its ``batch_pixels`` determines the batch size.
        tiles: H×W×3 uint8 RGB tiles of one size.
    """
    if not tiles:
        return
    for batch in batched(tiles, compute_batch_size(engine, tiles[0].shape), strict=False):
        yield from engine(np.stack(batch))


def compute_batch_size(engine: Engine, tile_shape: tuple[int, ...]) -> int:
    """Return the number of tiles in one call of an engine.

    Args:
        engine: The network.
        tile_shape: Begins with the height and width of a tile.
    """
    return max(1, engine.batch_pixels // math.prod(tile_shape[:2]))


class TileGrid:
    """The tiles that cover a padded image. All coordinates are in its pixels.

    Args:
        size: The image's height and width before padding.
        info: The tiling settings.

    Attributes:
        size: The padded height and width.
        tile_shape: The height and width of a tile, limited to ``size``.
        starts: The tiles' top rows, and their left columns.
    """

    def __init__(self, size: tuple[int, ...], info: ModelInfo) -> None:
        self.size = tuple(round_up_to_multiple(length, info.size_multiple) for length in size)
        if info.max_tile:
            self.tile_shape, self.starts = zip(
                *(fit_tiles(length, info) for length in self.size), strict=True
            )
        else:
            self.tile_shape = tuple(min(info.tile, length) for length in self.size)
            self.starts = tuple(
                compute_tile_starts(length, info.tile, info.tile_stride) for length in self.size
            )

    @property
    def pixel_count(self) -> int:
        """The total area of the tiles, to which the network's work is proportional."""
        return math.prod(self.tile_shape) * math.prod(map(len, self.starts))

    def get_tile_window(self, origin: TileOrigin) -> Window:
        """Return the window of the tile at ``origin``."""
        return tuple(
            slice(start, start + length) for start, length in zip(origin, self.tile_shape, strict=True)
        )

    def list_tile_origins(self, window: Window) -> list[TileOrigin]:
        """Return the origins of the tiles that intersect ``window``, in row-major order."""
        starts_by_axis = (
            [start for start in starts if span.start - tile_size < start < span.stop]
            for starts, tile_size, span in zip(self.starts, self.tile_shape, window, strict=True)
        )
        return list(product(*starts_by_axis))

    def blend_logits(self, tiles: Iterable[tuple[TileOrigin, np.ndarray]], window: Window) -> np.ndarray:
        """Compute the weighted sum of tiles' logits inside a window.

        Args:
            tiles: The origin and the C×h×w logits of at least one tile.
            window: The region to blend. Its bounds must be multiples of the network's stride.

        Returns:
            The window's logits, with the channels last.
        """
        blended = None
        for origin, logits in tiles:
            if blended is None:
                stride = self.infer_stride(logits.shape)
                row_weights, column_weights = (
                    dict(zip(starts, self.compute_weights(axis, stride), strict=True))
                    for axis, starts in enumerate(self.starts)
                )
                shape = ((span.stop - span.start) // stride for span in window)
                blended = np.zeros((len(logits), *shape), np.float32)
            top, left = origin
            tile_window = self.get_tile_window(origin)
            overlap = intersect_windows(tile_window, window)
            rows, columns = compute_relative_window(overlap, tile_window, stride)
            weights = np.outer(row_weights[top][rows], column_weights[left][columns])
            destination = compute_relative_window(overlap, window, stride)
            blended[:, *destination] += logits[:, rows, columns] * weights
        assert blended is not None
        return blended.transpose(1, 2, 0)

    def infer_stride(self, logits_shape: tuple[int, ...]) -> int:
        """Return the network's stride, from the shape of a tile's C×h×w logits."""
        _, height, width = logits_shape
        stride = self.tile_shape[0] // height
        if (height * stride, width * stride) != self.tile_shape:
            raise ValueError(
                f"Logits of size {height}×{width} have no integer stride for tiles of size {self.tile_shape}."
            )
        return stride

    def compute_weights(self, axis: int, stride: int) -> np.ndarray:
        """Return one row of blending weights for each tile start along an axis.

        Args:
            axis: 0 for the rows, or 1 for the columns.
            stride: The network's stride, at which the weights are sampled.
        """
        starts = [start // stride for start in self.starts[axis]]
        return compute_blend_weights(starts, self.tile_shape[axis] // stride)


def compute_relative_window(inner: Window, outer: Window, stride: int = 1) -> Window:
    """Convert a window to indices of an array that covers another window.

    Args:
        inner: The window to convert.
        outer: The window that the array covers. It contains ``inner``.
        stride: The number of pixels for each array element, along each axis.
    """
    return tuple(
        slice((span.start - bounds.start) // stride, (span.stop - bounds.start) // stride)
        for span, bounds in zip(inner, outer, strict=True)
    )


def intersect_windows(first: Window, second: Window) -> Window:
    """Return the region that two windows have in common.

    Args:
        first: A window.
        second: A window in the same coordinates.
    """
    return tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)
    )
