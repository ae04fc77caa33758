"""The small images of a source and its prediction that the report page embeds."""

import math

import cv2
import numpy as np

from uavseg.predict.encoding import encode_overlay
from uavseg.runtime.drawing import overlay_mask
from uavseg.structures import IGNORE_INDEX, Classes, Window

PREVIEW_KEY = "preview"
"""The key of a preview among the manifest's attachments."""
MAX_PREVIEWS = 12
PREVIEW_SIZE = 600
_GAP_WIDTH = 8


def encode_preview(image: np.ndarray, overlay: np.ndarray) -> bytes:
    """Return a JPEG of two images side by side, each reduced to at most ``PREVIEW_SIZE``.

    Args:
        image: H×W×3 uint8 RGB.
        overlay: The same with the prediction drawn on it.
    """
    scale = min(1, PREVIEW_SIZE / max(image.shape[:2]))
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    left, right = (
        cv2.resize(half, (width, height), interpolation=cv2.INTER_AREA) for half in (image, overlay)
    )
    return encode_overlay(
        np.hstack([left, np.full((height, _GAP_WIDTH, 3), 255, np.uint8), right]), quality=75
    )


class MapSampler:
    """Collects evenly spaced pixels of a map and its mask, window by window.

    Args:
        size: The map's height and width.
    """

    def __init__(self, size: tuple[int, ...]) -> None:
        self._step = math.ceil(max(size) / (3 * PREVIEW_SIZE))
        shape = [math.ceil(length / self._step) for length in size]
        self._image = np.zeros((*shape, 3), np.uint8)
        self._mask = np.zeros(shape, np.uint8)

    def add_window(self, window: Window, image: np.ndarray, mask: np.ndarray) -> None:
        """Sample a window.

        Args:
            window: Its rows and columns.
            image: Its H×W×3 uint8 pixels.
            mask: Its H×W class ids.
        """
        step = self._step
        source = tuple(slice(-span.start % step, None, step) for span in window)
        destination = tuple(
            slice(math.ceil(span.start / step), math.ceil(span.stop / step)) for span in window
        )
        self._image[destination] = image[source]
        self._mask[destination] = mask[source]

    def encode_preview(self, classes: Classes) -> bytes:
        """Return the map's preview in the colors of ``classes``. Pixels without data are white."""
        self._image[self._mask == IGNORE_INDEX] = 255
        return encode_preview(self._image, overlay_mask(self._image, self._mask, classes))
