"""Segmenting a GeoTIFF of any size in bounded memory.

The tiles are those that the whole image would have, so the mask is the same. A tile's logits are cached
until the windows have passed it, and only the tiles on the border between two panels are computed twice.
"""

from collections.abc import Generator
from contextlib import closing
from functools import cached_property

import numpy as np

from uavseg.io.tiff import TiffReader
from uavseg.runtime.interpolation import LogitInterpolator
from uavseg.runtime.panels import WindowInputs, read_panel
from uavseg.runtime.resampling import Resampler
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tiling import TileGrid, TileOrigin, compute_relative_window, run_tiles
from uavseg.structures import IGNORE_INDEX, Window
from uavseg.utils.concurrency import read_ahead


class WindowPrediction:
    """The network's output for a window. Decoding does not run the network, so any thread can do it.

    Args:
        segmenter: The model.
        resampler: The conversion of the whole raster to the network's pixel grid.
        inputs: The window and its data.
        tile_logits: The C×h×w logits of each tile in the window's context that has data.

    Attributes:
        window: The source's rows and columns.
        valid_mask: H×W, False on pixels without data.
        image: The H×W×3 pixels, if they were requested.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        resampler: Resampler,
        inputs: WindowInputs,
        tile_logits: dict[TileOrigin, np.ndarray],
    ) -> None:
        self.window = inputs.window
        self.valid_mask = inputs.valid_mask
        self.image = inputs.image
        self._context = inputs.context
        self._segmenter = segmenter
        self._resampler = resampler
        self._tile_logits = tile_logits

    def decode_mask(self) -> np.ndarray:
        """Return H×W uint8 class ids, with ``IGNORE_INDEX`` on pixels without data."""
        mask = np.full(self.valid_mask.shape, IGNORE_INDEX, np.uint8)
        if not self.valid_mask.any():
            return mask
        if self._segmenter.scale == 1:
            context_size = tuple(span.stop - span.start for span in self._context)
            class_ids = self._segmenter.decode_mask(self._logits, context_size)
            class_ids = class_ids[compute_relative_window(self.window, self._context)]
        else:
            class_ids = self._create_interpolator().compute_mask()
        np.copyto(mask, class_ids, where=self.valid_mask)
        return mask

    def decode_confidence(self, mask: np.ndarray) -> np.ndarray:
        """Return H×W uint8, 255 times the probability of each pixel's id in ``mask``, or 0 without data."""
        if not self.valid_mask.any():
            return np.zeros_like(mask)
        return self._create_interpolator().compute_confidence(mask)

    def sample_confidence(self, step: int) -> np.ndarray:
        """Return uint8, 255 times the highest probability in every ``step``-th row and column.

        Pixels without data have arbitrary values.
        """
        if not self.valid_mask.any():
            return np.zeros_like(self.valid_mask[::step, ::step], np.uint8)
        interpolator = self._create_interpolator(step)
        return interpolator.compute_confidence(interpolator.compute_mask())

    @cached_property
    def _logits(self) -> np.ndarray:
        grid = TileGrid(self._resampler.size, self._segmenter.info)
        return grid.blend_logits(self._tile_logits.items(), self._context)

    def _create_interpolator(self, step: int = 1) -> LogitInterpolator:
        context_rows, context_columns = self._context
        stride = (context_rows.stop - context_rows.start) // len(self._logits)
        rows, columns = (centers[::step] for centers in self._resampler.locate_pixel_centers(self.window))
        return LogitInterpolator(
            self._logits, (rows - context_rows.start) / stride, (columns - context_columns.start) / stride
        )


def predict_windows(
    segmenter: Segmenter, reader: TiffReader, panels: list[list[Window]], *, include_images: bool = False
) -> Generator[WindowPrediction]:
    """Yield the prediction for each window. Close the generator before ``reader``, which a thread reads.

    Args:
        segmenter: A segmentation model that is fed tiles, from ``match_gsd`` to resample the raster.
        reader: The open GeoTIFF.
        panels: The result of ``list_panels``.
        include_images: Whether to set ``WindowPrediction.image``.
    """
    resampler = Resampler(reader.size, segmenter.scale)
    grid = TileGrid(resampler.size, segmenter.info)
    window_inputs = (
        inputs
        for windows in panels
        for inputs in read_panel(reader, resampler, windows, segmenter.info, include_images=include_images)
    )
    cache: dict[TileOrigin, np.ndarray] = {}
    with closing(read_ahead(window_inputs)) as prefetched_inputs:
        for inputs in prefetched_inputs:
            if inputs.is_panel_start:
                cache.clear()
            top = inputs.context[0].start
            cache = {origin: cache[origin] for origin in cache if origin[0] + grid.tile_shape[0] > top}
            new_logits = run_tiles(segmenter.tile_engine, list(inputs.tiles.values()))
            cache |= zip(inputs.tiles, new_logits, strict=True)
            origins = grid.list_tile_origins(inputs.context)
            tile_logits = {origin: cache[origin] for origin in origins if origin in cache}
            yield WindowPrediction(segmenter, resampler, inputs, tile_logits)
