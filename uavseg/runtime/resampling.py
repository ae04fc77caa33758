"""Resampling a source to a model's ground resolution. Any window equals that part of the whole result."""

import math

import numpy as np
from PIL import Image

from uavseg.errors import UserError
from uavseg.io.raster import Raster
from uavseg.structures import Window

GSD_TOLERANCE = 1.1
"""Two ground resolutions within this factor count as equal."""
MAX_UPSAMPLING = 8
MAX_DOWNSAMPLING = 100


def compute_scale(source_gsd: float | None, model_gsd: float | None, source_name: object) -> float:
    """Compute the number of network pixels for each source pixel, along one axis.

    Args:
        source_gsd: The source's meters per pixel, or None if unknown.
        model_gsd: The training data's meters per pixel, or None if unknown.
        source_name: The source, for error messages.

    Returns:
        Exactly 1 if a resolution is unknown, or if they are within ``GSD_TOLERANCE``.

    Raises:
        UserError: ``source_gsd`` is not positive, or too far from ``model_gsd``.
    """
    if source_gsd is not None and not 0 < source_gsd < math.inf:
        raise UserError(f"gsd={source_gsd} must be a positive number of meters per pixel, such as 0.05.")
    if source_gsd is None or model_gsd is None:
        return 1
    scale = source_gsd / model_gsd
    if not 1 / MAX_DOWNSAMPLING <= scale <= MAX_UPSAMPLING:
        raise UserError(
            f"{source_name} has a ground resolution of {source_gsd:.3g} m per pixel, but the model was "
            f"trained at {model_gsd:.3g} m. It accepts {model_gsd / MAX_DOWNSAMPLING:.3g} to "
            f"{model_gsd * MAX_UPSAMPLING:.3g} m. Check the coordinate system, pass the true resolution "
            "in meters as gsd, or train a model at this resolution."
        )
    return 1 if 1 / GSD_TOLERANCE <= scale <= GSD_TOLERANCE else scale


class Resampler:
    """Converts between a source's pixel grid and the network's. Both cover the same ground.

    Args:
        source_size: The source's height and width.
        scale: The result of :func:`compute_scale`.

    Attributes:
        size: The height and width of the resampled image.
        extent: The window of the whole resampled image.
    """

    def __init__(self, source_size: tuple[int, ...], scale: float) -> None:
        self.source_size = source_size
        self.size = tuple(max(1, round(length * scale)) for length in source_size)
        self.extent = tuple(slice(0, length) for length in self.size)
        self._scales = [new / old for new, old in zip(self.size, source_size, strict=True)]

    def scale_window(self, source_window: Window) -> Window:
        """Return the smallest window of the resampled image that covers a window of the source."""
        return tuple(
            slice(math.floor(span.start * scale), min(math.ceil(span.stop * scale), length))
            for span, scale, length in zip(source_window, self._scales, self.size, strict=True)
        )

    def locate_pixel_centers(self, source_window: Window) -> list[np.ndarray]:
        """Return the distances of a source window's rows and columns from the resampled image's corner."""
        return [
            (np.arange(span.start, span.stop) + 0.5) * scale
            for span, scale in zip(source_window, self._scales, strict=True)
        ]

    def get_source_window(self, window: Window) -> Window:
        """Return the source pixels that the filter reads for a window of the resampled image."""
        spans = []
        for span, scale, length in zip(window, self._scales, self.source_size, strict=True):
            radius = max(1, 1 / scale)
            start = math.floor(span.start / scale - radius)
            stop = math.ceil(span.stop / scale + radius)
            spans.append(slice(max(start, 0), min(stop, length)))
        return tuple(spans)

    def resample_window(self, source: Raster, window: Window) -> Raster:
        """Compute a window of the resampled image, with an antialiased bilinear filter.

        Args:
            source: The part of the source that :meth:`get_source_window` names.
            window: The rows and columns to compute.

        Returns:
            The window. A pixel has data if any source pixel in it has.
        """
        rows, columns = (
            np.minimum(np.arange(span.start, span.stop + 1) / scale, source_span.stop) - source_span.start
            for span, scale, source_span in zip(
                window, self._scales, self.get_source_window(window), strict=True
            )
        )
        image = Image.fromarray(source.pixels).resize(
            (len(columns) - 1, len(rows) - 1),
            Image.Resampling.BILINEAR,
            box=(columns[0], rows[0], columns[-1], rows[-1]),
        )
        valid_mask = source.valid
        if valid_mask is not None:
            for edges in (rows, columns):
                valid_mask = np.logical_or.reduceat(
                    valid_mask[: math.ceil(edges[-1])], edges[:-1].astype(np.intp)
                ).T
        return Raster(np.array(image), valid_mask)
