"""Builds SAM2's inputs from a frame and its boxes.

A *view* is a window of the frame, resized to a square cell. The paper's view is the whole frame in a cell
of SAM2's input size. The default view is an upsampled crop around one box, and up to 64 share one input.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.labeling.geometry import crop_with_padding, get_centered_window
from uavseg.labeling.tightening import tighten_box

_CELLS_PER_ROW_BY_WINDOW_SIZE = ((48, 8), (192, 4), (512, 2))
"""A window of up to 48 pixels gets 1/8 of the input size, and so on. A larger one gets the whole input."""
_MIN_CONTEXT = 4
_TYPICAL_CONTEXT = 32


@dataclass(frozen=True)
class PromptView:
    """A resized window of a frame with its box prompts. Coordinates are x0, y0, x1, y1 in frame pixels.

    Attributes:
        cell: (S, S, 3) uint8 RGB content of the window.
        window: (4,) the part of the frame that ``cell`` shows. It may extend beyond the frame.
        boxes: (N, 4) the annotated boxes, which limit the masks.
        prompts: (N, 4) the boxes that SAM2 receives.
    """

    cell: np.ndarray
    window: np.ndarray
    boxes: np.ndarray
    prompts: np.ndarray


def build_crop_views(image: np.ndarray, boxes: np.ndarray, input_size: int) -> list[PromptView]:
    """Build one view for each box, around its tightened prompt.

    The context on each edge equals the object's size from 4 to 32 pixels, and is 32 pixels or a quarter of
    the size for larger objects.

    Args:
        image: (H, W, 3) uint8 RGB.
        boxes: (N, 4) integer corners inside the image.
        input_size: The edge length of SAM2's input.
    """
    views = []
    for box in boxes:
        prompt = tighten_box(image, box)
        object_size = int((prompt[2:] - prompt[:2]).max())
        max_context = max(_TYPICAL_CONTEXT, object_size // 4)
        context = min(max(object_size, _MIN_CONTEXT), max_context)
        window_size = object_size + 2 * context
        window = get_centered_window(prompt, window_size)
        cells_per_row = next(
            (count for max_size, count in _CELLS_PER_ROW_BY_WINDOW_SIZE if window_size <= max_size), 1
        )
        cell = _resize_to_cell(crop_with_padding(image, window), input_size // cells_per_row)
        views.append(PromptView(cell, window, box[None], prompt[None]))
    return views


def build_frame_views(image: np.ndarray, boxes: np.ndarray, input_size: int) -> list[PromptView]:
    """Build the view of Section 3.2 of the ThinDyUNet paper: the whole frame with the unmodified boxes.

    Args:
        image: (H, W, 3) uint8 RGB.
        boxes: (N, 4) integer corners inside the image.
        input_size: The edge length of SAM2's input.

    Returns:
        One view, or none if there are no boxes.
    """
    if not len(boxes):
        return []
    window = np.array([0, 0, image.shape[1], image.shape[0]])
    return [PromptView(_resize_to_cell(image, input_size), window, boxes, boxes)]


VIEW_BUILDERS: dict[str, Callable[[np.ndarray, np.ndarray, int], list[PromptView]]] = {
    "crops": build_crop_views,
    "frame": build_frame_views,
}
"""The view builder for each value of ``--prompt``."""


def _resize_to_cell(image: np.ndarray, cell_size: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if max(image.shape[:2]) > cell_size else cv2.INTER_CUBIC
    return cv2.resize(image, (cell_size, cell_size), interpolation=interpolation)
