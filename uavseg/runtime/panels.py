"""Reading a GeoTIFF as the windows and tiles that predicting it in bounded memory needs.

The raster is divided into vertical panels. Each panel is read once from top to bottom, one window at a time.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uavseg.io.geotiff import BLOCK_SIZE
from uavseg.io.raster import Raster
from uavseg.io.tiff import TiffReader
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.resampling import Resampler
from uavseg.runtime.tiling import (
    TileGrid,
    TileOrigin,
    compute_relative_window,
    intersect_windows,
    preprocess_image,
    round_up_to_multiple,
)
from uavseg.structures import Window

WINDOW_WIDTH = 16 * BLOCK_SIZE
STRIPED_PANEL_WINDOWS = 8
"""A striped file's rows are decoded once for each panel, so its panels are this many windows wide."""
_PANEL_TILE_SIZE = 1024
"""The largest tile, in source pixels, for which a panel is one window wide."""
_RESAMPLED_CHUNK_PIXELS = 2**22


class WindowInputs(NamedTuple):
    """An output window, and the data that is read for it.

    Attributes:
        window: The source's rows and columns to write.
        context: The window on the network's pixel grid, with a margin, because a pixel is interpolated from
            the logits around it.
        tiles: The preprocessed tiles that overlap the context, have data, and are new in this panel.
        valid_mask: H×W, False on the window's pixels without data.
        image: The window's H×W×3 pixels, if an overlay needs them.
        is_panel_start: Whether this is the first window of its panel.
    """

    window: Window
    context: Window
    tiles: dict[TileOrigin, np.ndarray]
    valid_mask: np.ndarray
    image: np.ndarray | None
    is_panel_start: bool


class _RowBuffer:
    """The rows of a range of columns. Each of ``chunks`` is consumed once, from top to bottom."""

    def __init__(self, chunks: Iterator[tuple[Window, Raster]]) -> None:
        self._unread_chunks = chunks
        self._chunks: deque[tuple[Window, Raster]] = deque()
        self._next_row = 0

    def read_window(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the H×W×3 pixels and the H×W validity mask."""
        while self._next_row < window[0].stop:
            chunk_window, chunk = next(self._unread_chunks)
            self._chunks.append((chunk_window, chunk))
            self._next_row = chunk_window[0].stop
        size = [span.stop - span.start for span in window]
        pixels = np.empty((*size, 3), np.uint8)
        valid_mask = np.ones(size, bool)
        for chunk_window, chunk in self._chunks:
            overlap = intersect_windows(chunk_window, window)
            if overlap[0].start < overlap[0].stop:
                source = compute_relative_window(overlap, chunk_window)
                destination = compute_relative_window(overlap, window)
                pixels[destination] = chunk.pixels[source]
                if chunk.valid is not None:
                    valid_mask[destination] = chunk.valid[source]
        return pixels, valid_mask

    def discard_rows_above(self, row: int) -> None:
        while self._chunks:
            (chunk_rows, _), _ = self._chunks[0]
            if chunk_rows.stop > row:
                break
            self._chunks.popleft()


def list_panels(
    reader: TiffReader, scale: float = 1, tile_size: int = _PANEL_TILE_SIZE
) -> list[list[Window]]:
    """Return the source's windows for each panel, in row-major order.

    Args:
        reader: The open GeoTIFF.
        scale: The segmenter's scale. Upsampling narrows the windows, which bounds their memory.
        tile_size: The model's ``tile_limit``. Tiles that cover more of the source widen the panels, which
            bounds the fraction of tiles that two panels share.
    """
    height, width = reader.size
    window_width = min(WINDOW_WIDTH, round_up_to_multiple(math.ceil(WINDOW_WIDTH / scale), BLOCK_SIZE))
    relative_tile_size = tile_size / _PANEL_TILE_SIZE / min(scale, 1)
    window_count = STRIPED_PANEL_WINDOWS if reader.is_striped else math.ceil(relative_tile_size)
    panel_width = window_width * min(window_count, STRIPED_PANEL_WINDOWS)
    return [
        [
            (slice(top, min(top + BLOCK_SIZE, height)), slice(left, min(left + window_width, width)))
            for top in range(0, height, BLOCK_SIZE)
            for left in range(panel_left, min(panel_left + panel_width, width), window_width)
        ]
        for panel_left in range(0, width, panel_width)
    ]


def read_panel(
    reader: TiffReader, resampler: Resampler, windows: list[Window], info: ModelInfo, *, include_images: bool
) -> Iterator[WindowInputs]:
    """Yield the inputs of each window of a panel.

    Args:
        reader: The open GeoTIFF.
        resampler: The conversion of the whole raster to the network's pixel grid.
        windows: One element of :func:`list_panels`.
        info: The model's metadata, which determines the tiles, the preprocessing and the margin.
        include_images: Whether to set ``WindowInputs.image``.
    """
    grid = TileGrid(resampler.size, info)
    contexts = [_add_margin(resampler.scale_window(window), grid, info.size_multiple) for window in windows]
    _, first_tile_left = grid.list_tile_origins(contexts[0])[0]
    _, last_tile_left = grid.list_tile_origins(contexts[-1])[-1]
    columns = slice(first_tile_left, min(last_tile_left + grid.tile_shape[1], resampler.size[1]))
    if resampler.size == reader.size:
        source_buffer = tile_buffer = _RowBuffer(_read_chunks(reader, columns))
    else:
        # The source is read twice, because a row of tiles can span any number of its rows.
        source_buffer = _RowBuffer(_read_chunks(reader, slice(windows[0][1].start, windows[-1][1].stop)))
        tile_buffer = _RowBuffer(_read_resampled_chunks(reader, resampler, columns))
    visited_origins: set[TileOrigin] = set()
    for window, context in zip(windows, contexts, strict=True):
        source_buffer.discard_rows_above(window[0].start)
        tile_buffer.discard_rows_above(resampler.scale_window(window)[0].start)
        tiles = {}
        for origin in grid.list_tile_origins(context):
            if origin not in visited_origins:
                visited_origins.add(origin)
                pixels, valid_mask = tile_buffer.read_window(
                    intersect_windows(grid.get_tile_window(origin), resampler.extent)
                )
                if valid_mask.any():
                    tiles[origin] = preprocess_image(pixels, info)
        pixels, valid_mask = source_buffer.read_window(window)
        image = pixels if include_images else None
        yield WindowInputs(window, context, tiles, valid_mask, image, is_panel_start=window is windows[0])


def _read_chunks(reader: TiffReader, columns: slice) -> Iterator[tuple[Window, Raster]]:
    for window in reader.split_window((reader.extent[0], columns)):
        yield window, reader.read_window(window)


def _read_resampled_chunks(
    reader: TiffReader, resampler: Resampler, columns: slice
) -> Iterator[tuple[Window, Raster]]:
    """Yield a range of the resampled raster's columns, in chunks of rows."""
    height = resampler.size[0]
    _, source_columns = resampler.get_source_window((resampler.extent[0], columns))
    buffer = _RowBuffer(_read_chunks(reader, source_columns))
    row_pixels = (columns.stop - columns.start) * max(1, reader.size[0] / height) ** 2
    row_count = math.ceil(_RESAMPLED_CHUNK_PIXELS / row_pixels)
    for top in range(0, height, row_count):
        window = (slice(top, min(top + row_count, height)), columns)
        source_window = resampler.get_source_window(window)
        buffer.discard_rows_above(source_window[0].start)
        pixels, valid_mask = buffer.read_window(source_window)
        source = Raster(pixels, None if valid_mask.all() else valid_mask)
        yield window, resampler.resample_window(source, window)


def _add_margin(window: Window, grid: TileGrid, margin: int) -> Window:
    """Round a window outwards to multiples of ``margin``, extend it by ``margin``, and clip it."""
    spans = []
    for span, length in zip(window, grid.size, strict=True):
        start = max(0, span.start // margin - 1) * margin
        stop = min(length, round_up_to_multiple(span.stop, margin) + margin)
        spans.append(slice(start, stop))
    return tuple(spans)
