"""The shapes of an image, and their rasterization to class ids on demand."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uavseg.data.annotations.geometry import Geometry
from uavseg.data.annotations.run_length import EMPTY_WINDOW, MaskWindow
from uavseg.errors import UserError
from uavseg.io.raster import apply_orientation, check_pixel_count, get_orientation, is_tiff, open_image

BACKGROUND_LABEL = 0


class Shape(NamedTuple):
    """An annotated region.

    Attributes:
        name: How to find it in its annotation file, such as ``annotation 17``.
        class_name: The class as that file spells it.
        geometry: The region, or None for a point or a line that the tool does not draw into masks.
        is_box: Whether it is a bounding box, not an outline.
    """

    name: str
    class_name: str
    geometry: Geometry | None
    is_box: bool = False


@dataclass(frozen=True, eq=False)
class ShapeLabels:
    """A ``LabelSource`` that draws shapes onto the background.

    Attributes:
        image: The image file.
        annotation_file: The file that has the shapes, for messages.
        shapes: Each shape with its class id. A later shape covers an earlier one.
        declared_size: The image width and height that the annotation file states.
        draws_largest_first: Whether a smaller shape covers a larger one instead.
    """

    image: Path
    annotation_file: Path
    shapes: tuple[tuple[Shape, int], ...]
    declared_size: tuple[float, float] | None = None
    draws_largest_first: bool = False

    def compute_digest(self, cache_dir: Path) -> str:
        """Hash the geometries and class ids, independently of how the annotation file formats them."""
        digest = hashlib.sha256(repr((self.declared_size, self.draws_largest_first)).encode())
        for shape, label in self.shapes:
            geometry: Any = shape.geometry
            if geometry is not None:
                values = tuple(getattr(geometry, field.name) for field in fields(geometry))
                digest.update(_serialize_value((label, type(geometry).__name__, values)))
        return digest.hexdigest()

    def read_labels(self) -> np.ndarray:
        """Return H×W uint8 class ids, aligned with the upright image.

        Raises:
            UserError: The image has another size than declared, or a shape is malformed or outside it.
        """
        width, height, orientation = self._select_canvas()
        windows = ((self._rasterize_shape(shape, width, height), label) for shape, label in self.shapes)
        if self.draws_largest_first:
            windows = (item for item in sorted(windows, key=lambda item: -np.count_nonzero(item[0].mask)))
        labels = np.full((height, width), BACKGROUND_LABEL, np.uint8)
        for (left, top, mask), label in windows:
            clipped_mask = mask[max(-top, 0) : height - top, max(-left, 0) : width - left]
            region = labels[max(top, 0) :, max(left, 0) :][: clipped_mask.shape[0], : clipped_mask.shape[1]]
            np.copyto(region, label, where=clipped_mask)
        return apply_orientation(labels, orientation)

    def _select_canvas(self) -> tuple[int, int, Hashable]:
        """Return the width and height that the shapes refer to, and the EXIF orientation that remains."""
        stored_width, stored_height, orientation = _read_image_header(self.image)
        is_transposed = apply_orientation(np.zeros((1, 2), np.uint8), orientation).shape == (2, 1)
        width, height = (stored_height, stored_width) if is_transposed else (stored_width, stored_height)
        if self.declared_size is None or self.declared_size == (width, height):
            return width, height, None
        if self.declared_size == (stored_width, stored_height):
            return stored_width, stored_height, orientation
        raise UserError(
            f"{self.annotation_file} describes an image of {self.declared_size[0]:g}×"
            f"{self.declared_size[1]:g}, but {self.image} is {width}×{height}. Use the image that was "
            "annotated, without resizing or rotating it."
        )

    def _rasterize_shape(self, shape: Shape, width: int, height: int) -> MaskWindow:
        try:
            return EMPTY_WINDOW if shape.geometry is None else shape.geometry.rasterize(width, height)
        except ValueError as error:
            raise UserError(
                f"Cannot draw {shape.name} ('{shape.class_name}') of {self.annotation_file} on {self.image}: "
                f"{error}. Correct or remove that shape."
            ) from error


def _read_image_header(path: Path) -> tuple[int, int, Hashable]:
    """Return the stored width and height, and the orientation that ``read_raster`` applies."""
    if is_tiff(path):
        from uavseg.io.tiff import TiffReader

        with TiffReader(path) as reader:
            check_pixel_count(path, reader.size)
            return reader.size[1], reader.size[0], reader.orientation
    with open_image(path) as image:
        return image.width, image.height, get_orientation(image)


def _serialize_value(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_serialize_value, value))
    if isinstance(value, np.ndarray):
        value = value.astype("<f8").tobytes()
    return b"%d:%b" % (len(value), value) if isinstance(value, bytes) else repr(value).encode()
