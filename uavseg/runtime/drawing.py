"""Rendering of masks, boxes, captions and zones as RGB images."""

from collections.abc import Sequence

import cv2
import numpy as np

from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.zones import NO_ZONES, IgnoredZones
from uavseg.structures import IGNORE_INDEX, Box, Classes, Color, TaskType, get_box_window

UNTRACKED_COLOR = (255, 255, 255)
_ZONE_COLOR = (190, 190, 190)
_OUTLINE_COLOR = (0, 0, 0)
_BOX_MARGIN = 3
"""The distance between a detection and its rectangle, in line widths."""
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def build_palette(classes: Classes) -> np.ndarray:
    """Build the 256×3 uint8 color of each id. Ids without a class, including ``IGNORE``, are black."""
    colors = np.zeros((256, 3), np.uint8)
    colors[: len(classes.colors)] = classes.colors
    return colors


def colorize_mask(mask: np.ndarray, classes: Classes) -> np.ndarray:
    """Convert class ids to an H×W×3 uint8 RGB image.

    Args:
        mask: H×W class ids.
        classes: The source of the colors.
    """
    return cv2.applyColorMap(mask.astype(np.uint8, copy=False), build_palette(classes)[:, None])


def overlay_mask(image: np.ndarray, mask: np.ndarray, classes: Classes) -> np.ndarray:
    """Blend an image with its class colors at 50% opacity.

    Args:
        image: H×W×3 uint8 RGB.
        mask: H×W class ids. Pixels with ``IGNORE`` keep the image's color.
        classes: The source of the colors.
    """
    colors = colorize_mask(mask, classes)
    cv2.copyTo(image, (mask == IGNORE_INDEX).view(np.uint8), colors)
    return cv2.addWeighted(image, 0.5, colors, 0.5, 0, dst=colors)


def draw_prediction(
    image: np.ndarray, mask: np.ndarray, boxes: list[Box], info: ModelInfo, zones: IgnoredZones = NO_ZONES
) -> np.ndarray:
    """Draw a prediction on a copy of its image.

    Segmentation gives a full overlay. Detection leaves the background unchanged, and gives each box an
    overlay, a rectangle and a caption with its score.

    Args:
        image: H×W×3 uint8 RGB.
        mask: H×W class ids.
        boxes: The detections.
        info: The model's task and classes.
        zones: The zones to outline.
    """
    if info.task is TaskType.SEGMENTATION:
        return overlay_mask(image, mask, info.classes)
    canvas = image.copy()
    draw_zones(canvas, zones)
    color = info.classes.colors[1]
    for box in reversed(boxes):
        window = get_box_window(box)
        foreground = np.where(mask[window], mask[window], IGNORE_INDEX)
        canvas[window] = overlay_mask(canvas[window], foreground, info.classes)
        draw_box(canvas, box, color)
        draw_caption(canvas, box, f"{box[4]:.2f}", color)
    return canvas


def draw_polyline(
    canvas: np.ndarray, points: Sequence[tuple[float, float]], color: Color, *, is_closed: bool = False
) -> None:
    """Draw a line with a black outline, which is visible on bright and dark backgrounds.

    Args:
        canvas: H×W×3 uint8 RGB, modified in place. Its size determines the line width.
        points: The x and y of each vertex.
        color: The color inside the outline.
        is_closed: Whether to join the last vertex to the first.
    """
    vertices = [np.rint(points).astype(np.int32)]
    line_width = _compute_line_width(canvas)
    cv2.polylines(canvas, vertices, is_closed, _OUTLINE_COLOR, line_width + 2)
    cv2.polylines(canvas, vertices, is_closed, color, line_width)


def draw_zones(canvas: np.ndarray, zones: IgnoredZones) -> None:
    """Outline ``zones`` in gray on ``canvas``, which is H×W×3 uint8 RGB."""
    for polygon in zones.polygons:
        draw_polyline(canvas, polygon, _ZONE_COLOR, is_closed=True)


def draw_box(canvas: np.ndarray, box: Box, color: Color, *, interior: np.ndarray | None = None) -> None:
    """Draw a rectangle around a box, with a margin that leaves the object visible.

    Args:
        canvas: H×W×3 uint8 RGB, modified in place.
        box: The detection.
        color: The color of the rectangle.
        interior: An image of the same shape, from which the inside of the rectangle is restored first.
    """
    rows, columns = get_box_window(box, _BOX_MARGIN * _compute_line_width(canvas))
    if interior is not None:
        canvas[rows, columns] = interior[rows, columns]
    left, top, right, bottom = columns.start, rows.start, columns.stop - 1, rows.stop - 1
    draw_polyline(canvas, [(left, top), (right, top), (right, bottom), (left, bottom)], color, is_closed=True)


def draw_caption(canvas: np.ndarray, box: Box, text: str, color: Color, *, is_filled: bool = True) -> None:
    """Draw text on an opaque background above a box's rectangle, or below it at the top of the image.

    Args:
        canvas: H×W×3 uint8 RGB, modified in place. Its size determines that of the text.
        box: The detection.
        text: One line.
        color: The color of the background or of the text. The other is black.
        is_filled: Whether ``color`` is the background.
    """
    line_width = _compute_line_width(canvas)
    font_scale = max(0.4, min(canvas.shape[:2]) / 1200)
    (text_width, text_height), _ = cv2.getTextSize(text, _FONT, font_scale, 1)
    padding = line_width + 1
    width = text_width + 2 * padding
    height = text_height + 2 * padding
    rows, columns = get_box_window(box, (_BOX_MARGIN + 1) * line_width)
    left = max(min(columns.start, canvas.shape[1] - width), 0)
    top = rows.start - height if rows.start >= height else max(min(rows.stop, len(canvas) - height), 0)
    background, foreground = (color, _OUTLINE_COLOR) if is_filled else (_OUTLINE_COLOR, color)
    cv2.rectangle(canvas, (left, top, width, height), background, cv2.FILLED)
    origin = (left + padding, top + text_height)
    cv2.putText(canvas, text, origin, _FONT, font_scale, foreground, 1, cv2.LINE_AA)


def _compute_line_width(canvas: np.ndarray) -> int:
    return max(2, round(min(canvas.shape[:2]) / 360))
