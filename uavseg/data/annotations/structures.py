"""The boxes, shapes and frames that every annotation reader returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from uavseg.data.annotations.shapes import Shape
from uavseg.structures import Color


class AnnotatedBox(NamedTuple):
    """An axis-aligned box with its class. Coordinates start at 0, and ``x1`` and ``y1`` are exclusive."""

    x0: float
    y0: float
    x1: float
    y1: float
    class_name: str = "drone"

    @classmethod
    def from_size(
        cls, x: float, y: float, width: float, height: float, class_name: str = "drone"
    ) -> AnnotatedBox:
        """Create a box from its top-left corner and size.

        Args:
            x: The left edge.
            y: The top edge.
            width: The extent along x.
            height: The extent along y.
            class_name: The class as the annotation file spells it.
        """
        return cls(x, y, x + width, y + height, class_name)

    @classmethod
    def from_vertices(cls, coordinates: Sequence[float], class_name: str = "drone") -> AnnotatedBox:
        """Create the bounding box of a polygon.

        Args:
            coordinates: The vertices as x, y, x, y, ...
            class_name: The class as the annotation file spells it.
        """
        xs = coordinates[::2]
        ys = coordinates[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys), class_name)

    @classmethod
    def create_invalid(cls, class_name: str = "drone") -> AnnotatedBox:
        """Mark an object of unknown location. Its frame is neither a positive nor a negative sample."""
        return cls(0, 0, 0, 0, class_name)

    @property
    def is_valid(self) -> bool:
        """Whether the width and the height are positive and finite."""
        return 0 < self.x1 - self.x0 < math.inf and 0 < self.y1 - self.y0 < math.inf

    def compute_rotated_bounds(self, degrees: float) -> AnnotatedBox:
        """Return the axis-aligned bounds of this box after a rotation about its center."""
        if not degrees or not self.is_valid:
            return self
        # Rounding keeps quarter turns exact, so that the bounds gain no pixel when rounded outwards.
        cosine = round(abs(math.cos(math.radians(degrees))), 12)
        sine = round(abs(math.sin(math.radians(degrees))), 12)
        width = (self.x1 - self.x0) * cosine + (self.y1 - self.y0) * sine
        height = (self.x1 - self.x0) * sine + (self.y1 - self.y0) * cosine
        x = (self.x0 + self.x1 - width) / 2
        y = (self.y0 + self.y1 - height) / 2
        return AnnotatedBox.from_size(x, y, width, height, self.class_name)


@dataclass(slots=True)
class FrameAnnotation:
    """One image or video frame with its boxes.

    Attributes:
        source: An image file, or a video file if ``frame_index`` is set.
        boxes: All annotated objects. An empty list marks a negative sample.
        sequence: The name of the frame's directory below its split in a labeled data set.
        clip: A name shared by the frames that were recorded without interruption.
        position: The index of the frame in its sequence.
        frame_index: The index of the frame in its video, or None for an image file.
        split: ``train``, ``val`` or ``test``, or None if the source declares none.
        modality: ``infrared`` or ``visible``, or None if the source declares none.
        declared_size: The image width and height that the annotation file states.
        is_normalized: Whether the boxes are in fractions of the image size instead of pixels.
        clip_origin: The origin of ``clip``: a tracking sequence, a directory of still images, a nested data
            set with split directories, or the prefix of a file stem.
        is_background: Whether the frame is from a directory of negatives, which is not a recording.
        moved_from: The source's split, if the frame was moved to the split of its recording.
        shapes: The annotated regions in drawing order, if the frame is part of a :class:`ShapeExport`.
        annotation_file: The file that describes a still image.
    """

    source: Path
    boxes: list[AnnotatedBox]
    sequence: str
    clip: str
    position: int = 0
    frame_index: int | None = None
    split: str | None = None
    modality: str | None = None
    declared_size: tuple[float, float] | None = None
    is_normalized: bool = False
    clip_origin: Literal["sequence", "directory", "dataset", "prefix"] = "sequence"
    is_background: bool = False
    moved_from: str | None = None
    shapes: list[Shape] = field(default_factory=list)
    annotation_file: Path | None = None

    def __str__(self) -> str:
        return str(self.source) if self.frame_index is None else f"{self.source}, frame {self.frame_index}"

    @property
    def stem(self) -> str:
        """The stem of the image file, or the six-digit index of a video frame."""
        return self.source.stem if self.frame_index is None else f"{self.frame_index:06d}"

    def compute_corners(self, width: int, height: int) -> np.ndarray:
        """Return the boxes as (N, 4) x0, y0, x1, y1 in pixels, clipped to the image.

        Args:
            width: The width of the decoded image.
            height: The height of the decoded image.
        """
        limits = np.array([width, height, width, height])
        corners = np.array([box[:4] for box in self.boxes], float).reshape(-1, 4)
        if self.is_normalized:
            corners = corners * limits
        return np.clip(corners, 0, limits)


class ShapeExport(NamedTuple):
    """The result of a reader of shapes.

    Attributes:
        frames: The annotated images, with ``shapes`` instead of ``boxes``.
        class_colors: The classes that the files declare, in their order, with a display color or None.
    """

    frames: list[FrameAnnotation]
    class_colors: dict[str, Color | None]
