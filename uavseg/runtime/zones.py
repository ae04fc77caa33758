"""Zones of the frame in which detections are ignored."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.runtime.detections import Detections
from uavseg.structures import Boxes, compute_box_center, get_box_window

logger = logging.getLogger(__name__)

type Polygon = tuple[tuple[int, int], ...]

_COORDINATE_PATTERN = re.compile(r"-?[0-9]{1,6}")
_SYNTAX_HINT = (
    "Give whole pixels from the top left corner: X,Y,WIDTH,HEIGHT for a rectangle, such as 0,400,640,112, "
    "or X1,Y1,X2,Y2,X3,Y3,... for a polygon."
)


@dataclass(frozen=True)
class IgnoredZones:
    """Polygons in the pixels of a frame. A box is ignored if its center is inside one, or on its edge."""

    polygons: tuple[Polygon, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.polygons)

    @classmethod
    def parse_options(cls, values: Iterable[str]) -> IgnoredZones:
        """Parse the values of ``--ignore``. Their order and repetitions have no effect.

        Raises:
            UserError: A value is not a rectangle or a polygon with an area.
        """
        return cls(tuple(sorted({_parse_polygon(value) for value in values})))

    def to_json(self) -> list[list[list[int]]]:
        """Return the x and y of each vertex of each polygon."""
        return [[list(vertex) for vertex in polygon] for polygon in self.polygons]

    def find_outside_indices(self, boxes: Boxes) -> list[int]:
        """Return the indices of the boxes that are not ignored."""
        contours = [np.array(polygon, np.int32) for polygon in self.polygons]
        return [
            index
            for index, box in enumerate(boxes)
            if all(cv2.pointPolygonTest(contour, compute_box_center(box), False) < 0 for contour in contours)
        ]

    def filter_detections(self, detections: Detections, mask: np.ndarray | None = None) -> Detections:
        """Return the detections that are not ignored.

        Args:
            detections: The detections of one frame.
            mask: The frame's H×W class ids. The pixels that only ignored boxes cover are set to 0 in place.
        """
        selected = detections.select_indices(self.find_outside_indices(detections.boxes))
        if mask is not None and len(selected.boxes) < len(detections.boxes):
            patches = [(window, mask[window].copy()) for window in map(get_box_window, selected.boxes)]
            for box in detections.boxes:
                mask[get_box_window(box)] = 0
            for window, patch in patches:
                mask[window] = patch
        return selected

    def warn_if_outside_frame(self, size: tuple[int, ...], source_name: object) -> None:
        """Log a warning for each zone whose bounds miss the frame, as one for another resolution may.

        Args:
            size: The frame's height and width. Further dimensions are ignored.
            source_name: The source to name in the warning.
        """
        height, width = size[:2]
        for polygon in self.polygons:
            left, top = np.min(polygon, axis=0)
            right, bottom = np.max(polygon, axis=0)
            if left >= width or top >= height or right <= 0 or bottom <= 0:
                logger.warning(
                    f"The --ignore zone from {left},{top} to {right},{bottom} is outside {source_name}, "
                    f"which has {width}×{height} pixels. Check its coordinates."
                )


NO_ZONES = IgnoredZones()


def _parse_polygon(text: str) -> Polygon:
    cells = re.split(r"\s*[,;]\s*|\s+", text.strip())
    if len(cells) < 4 or len(cells) % 2 or not all(map(_COORDINATE_PATTERN.fullmatch, cells)):
        raise UserError(f"--ignore is '{text}'. {_SYNTAX_HINT}")
    numbers = list(map(int, cells))
    if len(numbers) == 4:
        left, top, width, height = numbers
        right = left + max(width, 0)
        bottom = top + max(height, 0)
        numbers = [left, top, right, top, right, bottom, left, bottom]
    polygon = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    if not cv2.contourArea(np.array(polygon, np.int32)):
        raise UserError(f"--ignore is '{text}', which has no area or crosses itself. {_SYNTAX_HINT}")
    return polygon
