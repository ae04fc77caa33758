"""Writing the outputs of a GeoTIFF that is predicted by window."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import rasterio

from uavseg.io.geotiff import CloudOptimizedWriter, GeoTiffWriter
from uavseg.io.tiff import TiffReader
from uavseg.predict.jobs import PolygonFormat
from uavseg.predict.previews import MapSampler
from uavseg.runtime.drawing import overlay_mask
from uavseg.runtime.panels import list_panels
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.streaming import WindowPrediction, predict_windows
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.arrays import count_labels
from uavseg.utils.concurrency import write_behind
from uavseg.utils.console import show_progress

if TYPE_CHECKING:
    from uavseg.predict.polygons.writer import PolygonWriter

_GDAL_CACHE_BYTES = 128 * 2**20
_CONFIDENCE_STEP = 5
"""Coprime with the networks' strides, so that samples fall evenly between the logits."""


def predict_geotiff(
    segmenter: Segmenter,
    reader: TiffReader,
    mask_path: Path | None = None,
    overlay_path: Path | None = None,
    confidence_path: Path | None = None,
    *,
    polygon_writer: PolygonWriter | None = None,
    polygon_paths: Mapping[PolygonFormat, Path] | None = None,
    sampler: MapSampler | None = None,
) -> np.ndarray:
    """Segment a TIFF in bounded memory, write the outputs, and verify them by reading them back.

    Args:
        segmenter: A segmentation model that is fed tiles.
        reader: The source.
        mask_path: The mask to write. Its class names go into a ``.aux.xml`` file next to it.
        overlay_path: The overlay to write.
        confidence_path: The confidence raster to write.
        polygon_writer: Converts the mask to polygons.
        polygon_paths: The files that it writes.
        sampler: Collects the pixels of a preview.

    Returns:
        The number of pixels of each of the 256 ids.

    Raises:
        UserError: The source cannot be read.
        OSError: An output cannot be written, or reads back differently.
    """
    classes = segmenter.info.classes
    pixel_counts = np.zeros(256, np.int64)
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), ExitStack() as writers:
        mask_writer = mask_path and writers.enter_context(
            CloudOptimizedWriter(mask_path, reader, classes=classes, nodata=IGNORE_INDEX)
        )
        confidence_writer = confidence_path and writers.enter_context(
            CloudOptimizedWriter(confidence_path, reader, scale=1 / 255, nodata=0)
        )
        overlay_writer = overlay_path and writers.enter_context(
            GeoTiffWriter(overlay_path, reader, count=4, photometric="rgb", alpha="yes", predictor=2)
        )

        def write_outputs(prediction: WindowPrediction) -> None:
            window = prediction.window
            mask = prediction.decode_mask()
            pixel_counts[:] += count_labels(mask)
            if mask_writer:
                mask_writer.write_window(window, mask)
            if confidence_writer:
                confidence_writer.write_window(window, prediction.decode_confidence(mask))
            if polygon_writer:
                confidence = _estimate_confidence(prediction)
                polygon_writer.encoder.add_window(window[0].start, window[1].start, mask, confidence)
            if overlay_writer and prediction.image is not None:
                colors = overlay_mask(prediction.image, mask, classes)
                overlay_writer.write_window(
                    window, np.dstack([colors, prediction.valid_mask * np.uint8(255)])
                )
            if sampler and prediction.image is not None:
                sampler.add_window(window, prediction.image, mask)

        panels = list_panels(reader, segmenter.scale, segmenter.info.tile_limit)
        predictions = predict_windows(segmenter, reader, panels, include_images=bool(overlay_path or sampler))
        with closing(predictions), write_behind() as submit:
            for prediction in show_progress(predictions, reader.path.name, sum(map(len, panels))):
                submit(write_outputs, prediction)
        # Closing a raster builds its overviews, which takes about as long as tracing the polygons.
        with write_behind() as submit:
            if polygon_writer:
                submit(polygon_writer.write_files, polygon_paths)
            writers.close()
    return pixel_counts


def _estimate_confidence(prediction: WindowPrediction) -> np.ndarray:
    """Return H×W uint8 from sparse samples. Exact values would cost more than the polygons themselves."""
    height, width = prediction.valid_mask.shape
    samples = prediction.sample_confidence(_CONFIDENCE_STEP)
    return samples.repeat(_CONFIDENCE_STEP, axis=1)[:, :width].repeat(_CONFIDENCE_STEP, axis=0)[:height]
