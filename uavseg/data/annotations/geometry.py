"""The geometries of annotated shapes. Each covers the same pixels as in the tool that defines it.

Coordinates are in pixels from the top left corner of the image, unless stated otherwise. A geometry that
is malformed or misses the image raises ``ValueError``, whose message is a clause about "it".
"""

import io
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, override

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from uavseg.data.annotations.run_length import (
    EMPTY_WINDOW,
    MaskWindow,
    decode_brush_mask,
    decode_coco_mask,
    decode_runs,
)

MIN_VERTEX_COUNT = 3
# In image sizes. The time and memory of pycocotools grow with the perimeter, also outside the image.
_MAX_COORDINATE = 16
_LABELME_LINE_WIDTH = 10
_LABELME_POINT_RADIUS = 5

type Bounds = tuple[float, float, float, float]
"""The left, top, right and bottom edges."""


class Geometry(ABC):
    """A region of an image. Subclasses are dataclasses, whose fields are hashed into run names."""

    @abstractmethod
    def rasterize(self, width: int, height: int) -> MaskWindow:
        """Return the covered pixels. The window may extend beyond the image.

        Args:
            width: The width of the image.
            height: Its height.
        """

    @abstractmethod
    def compute_bounds(self) -> Bounds:
        """Return the bounding box."""

    def list_polygons(self) -> tuple[np.ndarray, ...]:
        """Return the N×2 vertices of each polygon, if the geometry consists of polygons."""
        return ()


def parse_vertices(coordinates: Any) -> np.ndarray:
    """Convert pairs, or a flat list of x, y, x, y, ..., to N×2 float64."""
    values = np.array(coordinates, float)
    if values.size % 2 or values.shape[1:] not in ((), (2,)):
        raise ValueError(f"its {values.size} coordinates are not pairs of x and y")
    if not np.isfinite(values).all():
        raise ValueError("a coordinate is not a finite number")
    return values.reshape(-1, 2)


def rotate_vertices(vertices: np.ndarray, degrees: float, pivot: Any) -> np.ndarray:
    """Rotate vertices clockwise, as the image is displayed.

    Args:
        vertices: N×2.
        degrees: The angle.
        pivot: The x and y of the fixed point.
    """
    if not degrees:
        return vertices
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return parse_vertices((vertices - pivot) @ [[cosine, sine], [-sine, cosine]] + pivot)


def compute_box_vertices(bounds: Bounds, degrees: float = 0) -> np.ndarray:
    """Return the 4×2 corners of a box, clockwise from the top left.

    Args:
        bounds: The box before its rotation.
        degrees: The clockwise rotation about its center.
    """
    left, top, right, bottom = bounds
    vertices = parse_vertices([left, top, right, top, right, bottom, left, bottom])
    return rotate_vertices(vertices, degrees, vertices.mean(axis=0))


@dataclass(frozen=True, eq=False, slots=True)
class CocoPolygons(Geometry):
    """The union of polygons, filled by pycocotools as in CVAT's mask export.

    Attributes:
        polygons: The N×2 vertices of each.
        canvas_size: The width and height that the coordinates are scaled from, or None for no scaling.
    """

    polygons: tuple[np.ndarray, ...]
    canvas_size: tuple[float, float] | None = None

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        scale = np.divide((width, height), self.canvas_size or (width, height))
        polygons = [vertices * scale for vertices in self.polygons if len(vertices) >= MIN_VERTEX_COUNT]
        if not polygons:
            return EMPTY_WINDOW
        _check_bounds(_compute_vertex_bounds(np.concatenate(polygons)), width, height)
        parts = coco_mask.frPyObjects([vertices.ravel() for vertices in polygons], height, width)
        union = parts[0] if len(parts) == 1 else coco_mask.merge(parts)
        return decode_coco_mask(union["counts"], width, height)

    @override
    def compute_bounds(self) -> Bounds:
        return _compute_vertex_bounds(np.concatenate(self.polygons))

    @override
    def list_polygons(self) -> tuple[np.ndarray, ...]:
        return self.polygons


@dataclass(frozen=True, eq=False, slots=True)
class YoloPolygon(Geometry):
    """A polygon with its outline, filled by OpenCV from truncated float32 coordinates as in Ultralytics.

    Attributes:
        vertices: N×2, in fractions of the image size.
    """

    vertices: np.ndarray

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        vertices = self.vertices.astype(np.float32) * np.array([width, height], np.float32)
        left, top, canvas = _create_canvas(_compute_vertex_bounds(vertices), width, height)
        if canvas.size:
            cv2.fillPoly(canvas, [vertices.astype(np.int32)], 1, offset=(-left, -top))
        return MaskWindow(left, top, canvas.view(bool))

    @override
    def compute_bounds(self) -> Bounds:
        return _compute_vertex_bounds(self.vertices)

    @override
    def list_polygons(self) -> tuple[np.ndarray, ...]:
        return (self.vertices,)


@dataclass(frozen=True, eq=False, slots=True)
class LabelMeGeometry(Geometry):
    """A shape with its outline, drawn by Pillow as in LabelMe.

    Attributes:
        shape_type: ``polygon``, ``rectangle``, ``circle``, ``line``, ``linestrip`` or ``point``.
        points: N×2. A circle has its center and a point on its edge.
    """

    shape_type: str
    points: np.ndarray

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        if self.shape_type == "polygon" and len(self.points) < MIN_VERTEX_COUNT:
            return EMPTY_WINDOW
        bounds = self.compute_bounds()
        left, top, canvas = _create_canvas(bounds, width, height, margin=_LABELME_LINE_WIDTH)
        # Only y is shifted, because the rounding of Pillow's polygon edges depends on the magnitude of x.
        image = Image.new("L", (left + canvas.shape[1], canvas.shape[0]))
        draw = ImageDraw.Draw(image)
        points = (self.points - (0, top)).ravel().tolist()
        box = np.subtract(bounds, (0, top, 0, top))
        match self.shape_type:
            case "polygon":
                draw.polygon(points, fill=1, outline=1)
            case "rectangle":
                draw.rectangle(box.tolist(), fill=1)
            case "circle":
                draw.ellipse(box.tolist(), fill=1)
            case "point":
                draw.ellipse((box + np.array([-1, -1, 1, 1]) * _LABELME_POINT_RADIUS).tolist(), fill=1)
            case _:
                draw.line(points, fill=1, width=_LABELME_LINE_WIDTH, joint="curve")
        return MaskWindow(left, top, np.asarray(image.crop((left, 0, *image.size))).view(bool))

    @override
    def compute_bounds(self) -> Bounds:
        if self.shape_type != "circle":
            return _compute_vertex_bounds(self.points)
        center, edge_point = self.points
        radius = math.dist(center, edge_point)
        return _compute_vertex_bounds(np.array([center - radius, center + radius]))

    @override
    def list_polygons(self) -> tuple[np.ndarray, ...]:
        return (self.points,) if self.shape_type == "polygon" else ()


@dataclass(frozen=True, eq=False, slots=True)
class CvatEllipse(Geometry):
    """An ellipse, filled by OpenCV from rounded coordinates as in CVAT's mask export.

    Attributes:
        center: Its x and y.
        radii: The radii along x and y, before the rotation.
        degrees: The clockwise rotation.
    """

    center: np.ndarray
    radii: np.ndarray
    degrees: float

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        left, top, canvas = _create_canvas(self.compute_bounds(), width, height, margin=2)
        center = (self.center.round() - (left, top)).astype(int).tolist()
        cv2.ellipse(canvas, center, self.radii.round().astype(int).tolist(), self.degrees, 0, 360, 1, -1)
        return MaskWindow(left, top, canvas.view(bool))

    @override
    def compute_bounds(self) -> Bounds:
        extent = np.hypot(*rotate_vertices(np.diag(self.radii), self.degrees, 0))
        return _compute_vertex_bounds(np.array([self.center - extent, self.center + extent]))


class _StoredMask(Geometry):
    """A geometry whose pixels are stored, so that they do not depend on the size of the image."""

    @abstractmethod
    def decode_window(self) -> MaskWindow:
        """Return the stored pixels."""

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        window = self.decode_window()
        if window.mask.size:
            _check_bounds(_get_window_bounds(window), width, height)
        return window

    @override
    def compute_bounds(self) -> Bounds:
        return _get_window_bounds(self.decode_window())


@dataclass(frozen=True, eq=False, slots=True)
class CocoMask(_StoredMask):
    """A run-length encoded mask of a whole image.

    Attributes:
        counts: The run lengths, or their compressed text.
        size: The width and height.
    """

    counts: bytes | np.ndarray
    size: tuple[int, int]

    @override
    def rasterize(self, width: int, height: int) -> MaskWindow:
        if self.size != (width, height):
            raise ValueError(f"its mask is {self.size[0]}×{self.size[1]}, but the image is {width}×{height}")
        return self.decode_window()

    @override
    def decode_window(self) -> MaskWindow:
        return decode_coco_mask(self.counts, *self.size)


@dataclass(frozen=True, eq=False, slots=True)
class CvatMask(_StoredMask):
    """A run-length encoded mask of a box.

    Attributes:
        runs: The run lengths.
        origin: The x and y of the box.
        size: Its width and height.
    """

    runs: np.ndarray
    origin: tuple[int, int]
    size: tuple[int, int]

    @override
    def decode_window(self) -> MaskWindow:
        left, top, mask = decode_runs(self.runs, *self.size)
        return MaskWindow(left + self.origin[0], top + self.origin[1], mask)


@dataclass(frozen=True, eq=False, slots=True)
class BrushMask(_StoredMask):
    """A Label Studio brush mask of a whole image.

    Attributes:
        data: The bytes of ``rle``.
        size: The width and height.
    """

    data: bytes
    size: tuple[int, int]

    @override
    def decode_window(self) -> MaskWindow:
        return decode_brush_mask(self.data, *self.size)


@dataclass(frozen=True, eq=False, slots=True)
class PngMask(_StoredMask):
    """A mask whose foreground is where alpha, or else the gray level, is above 0.

    Attributes:
        data: The PNG file.
        origin: The x and y of its first pixel in the image.
    """

    data: bytes
    origin: tuple[int, int] = (0, 0)

    @override
    def decode_window(self) -> MaskWindow:
        try:
            with Image.open(io.BytesIO(self.data), formats=["PNG"]) as image:
                channel = image.getchannel("A") if "A" in image.getbands() else image.convert("L")
        except (Image.DecompressionBombError, OSError, SyntaxError) as error:
            raise ValueError("its mask is not a readable PNG image") from error
        box = channel.getbbox()
        if box is None:
            return EMPTY_WINDOW
        return MaskWindow(self.origin[0] + box[0], self.origin[1] + box[1], np.asarray(channel.crop(box)) > 0)


def _compute_vertex_bounds(vertices: np.ndarray) -> Bounds:
    left, top = vertices.min(axis=0).tolist()
    right, bottom = vertices.max(axis=0).tolist()
    return left, top, right, bottom


def _get_window_bounds(window: MaskWindow) -> Bounds:
    return window.left, window.top, window.left + window.mask.shape[1], window.top + window.mask.shape[0]


def _check_bounds(bounds: Bounds, width: int, height: int) -> None:
    """Reject a shape that does not touch the image, or that extends implausibly far beyond it."""
    left, top, right, bottom = bounds
    is_outside = left > width or top > height or right < 0 or bottom < 0
    if is_outside or max(map(abs, bounds)) > _MAX_COORDINATE * max(width, height):
        raise ValueError(
            f"it {'lies' if is_outside else 'extends far'} outside the {width}×{height} image, "
            f"from x={left:g}, y={top:g} to x={right:g}, y={bottom:g}"
        )


def _create_canvas(bounds: Bounds, width: int, height: int, margin: int = 0) -> MaskWindow:
    """Return uint8 zeros for the pixels of the image that are within ``margin`` of a shape's bounds."""
    _check_bounds(bounds, width, height)
    left = max(int(bounds[0]) - margin, 0)
    top = max(int(bounds[1]) - margin, 0)
    right = min(int(bounds[2]) + margin + 1, width)
    bottom = min(int(bounds[3]) + margin + 1, height)
    return MaskWindow(left, top, np.zeros((bottom - top, right - left), np.uint8))
