"""A raster on which generated scenes are painted, with a color, a label and a height for each pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

_SUBPIXEL_BITS = 4
_BLOB_VERTEX_COUNT = 18


@dataclass(frozen=True)
class CanvasRegion:
    """A set of pixels of a canvas.

    Attributes:
        window: The rows and columns of a rectangle that contains the pixels.
        mask: A bool array of the window's shape, True at the pixels.
    """

    window: tuple[slice, slice]
    mask: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> CanvasRegion:
        """Build a region from a bool mask of the whole canvas."""
        return cls((slice(None), slice(None)), mask)


def make_rectangle(center: np.ndarray, length: float, width: float, angle: float) -> np.ndarray:
    """Return the corners (x, y) of a rotated rectangle, as a 4×2 array.

    Args:
        center: The center (x, y).
        length: The size along the direction ``angle``.
        width: The size perpendicular to it.
        angle: The rotation in radians.
    """
    along = make_unit_vector(angle) * length / 2
    across = make_unit_vector(angle + np.pi / 2) * width / 2
    return center + np.array([along + across, along - across, -along - across, -along + across])


def make_unit_vector(angle: float) -> np.ndarray:
    """Return the unit vector (x, y) at ``angle`` radians from the x axis."""
    return np.array([np.cos(angle), np.sin(angle)])


class Canvas:
    """A square scene under construction.

    Args:
        size: The height and width, in pixels.
        generator: The source of all randomness.

    Attributes:
        color: H×W×3 float32 RGB, nominally from 0 to 255.
        labels: H×W uint8 class ids.
        height: H×W float32 height above the ground, in pixels. It is used only for shadows.
    """

    def __init__(self, size: int, generator: np.random.Generator) -> None:
        self.size = size
        self.generator = generator
        self.color = np.zeros((size, size, 3), np.float32)
        self.labels = np.zeros((size, size), np.uint8)
        self.height = np.zeros((size, size), np.float32)

    def sample_noise(self, *wavelengths: float) -> np.ndarray:
        """Sample smooth H×W noise with a standard deviation near 1, from wavelengths in pixels."""
        noise = np.zeros_like(self.height)
        for wavelength in wavelengths:
            grid_size = int(self.size / max(wavelength, 1)) + 2
            grid = self.generator.standard_normal((grid_size, grid_size), np.float32)
            noise += cv2.resize(grid, noise.shape, interpolation=cv2.INTER_CUBIC)
        return noise / len(wavelengths) ** 0.5

    def rasterize_polygon(self, points: np.ndarray) -> CanvasRegion:
        """Return the pixels inside a polygon with the N×2 vertices (x, y), clipped to the canvas."""
        x, y, width, height = cv2.boundingRect(points.astype(np.float32))
        edges = (x, y, x + width + 1, y + height + 1)
        left, top, right, bottom = (min(max(edge, 0), self.size) for edge in edges)
        mask = np.zeros((bottom - top, right - left), np.uint8)
        if mask.size:
            cv2.fillPoly(mask, [_convert_to_fixed_point(points - (left, top))], (1,), shift=_SUBPIXEL_BITS)
        return CanvasRegion((slice(top, bottom), slice(left, right)), mask.view(bool))

    def rasterize_polyline(self, points: np.ndarray, width: float) -> CanvasRegion:
        """Return the pixels of an open polyline.

        Args:
            points: N×2 vertices (x, y).
            width: The line width in pixels.
        """
        mask = np.zeros_like(self.labels)
        thickness = max(1, round(width))
        cv2.polylines(mask, [_convert_to_fixed_point(points)], False, (1,), thickness, shift=_SUBPIXEL_BITS)
        return CanvasRegion.from_mask(mask.view(bool))

    def sample_blob(self, center: np.ndarray, radius: float, roughness: float) -> CanvasRegion:
        """Sample a disk with an irregular outline.

        Args:
            center: The center (x, y).
            radius: The mean radius in pixels.
            roughness: The maximum relative deviation from ``radius``.
        """
        angles = np.linspace(0, 2 * np.pi, _BLOB_VERTEX_COUNT, endpoint=False)
        radii = radius * (1 + roughness * self.generator.uniform(-1, 1, len(angles)))
        return self.rasterize_polygon(center + (radii * np.array([np.cos(angles), np.sin(angles)])).T)

    def has_any_label(self, region: CanvasRegion, *labels: int) -> bool:
        """Return whether a pixel of a region has one of the given labels.

        Args:
            region: The pixels to test.
            *labels: Class ids.
        """
        region_labels = self.labels[region.window][region.mask]
        return any(label in region_labels for label in labels)

    def fill_region(
        self,
        region: CanvasRegion,
        color: np.ndarray,
        *,
        label: int | None = None,
        texture: np.ndarray | None = None,
        height: float | None = None,
    ) -> None:
        """Overwrite the pixels of a region.

        Args:
            region: The pixels to fill.
            color: (3,) RGB.
            label: Their class id. None keeps the existing labels.
            texture: H×W, the relative change of brightness at each pixel of the canvas.
            height: Their height in pixels. None keeps the existing heights.
        """
        if not region.mask.any():
            return
        shading = np.ones(region.mask.shape, np.float32) if texture is None else 1 + texture[region.window]
        pixels = cv2.merge([shading * float(channel) for channel in color])
        cv2.copyTo(pixels, region.mask.view(np.uint8), self.color[region.window])
        if label is not None:
            self.labels[region.window][region.mask] = label
        if height is not None:
            self.height[region.window][region.mask] = height

    def render_image(self) -> np.ndarray:
        """Render H×W×3 uint8 RGB, with a random sun position, cloud shadows, haze, blur and sensor noise."""
        uniform = self.generator.uniform
        shadow_strength = uniform(0.2, 0.55)
        shadows = self._cast_shadows(azimuth=uniform(0, 2 * np.pi), length_per_height=uniform(0.3, 0.9))
        light = 1 - shadow_strength * shadows
        light *= uniform(0.7, 1.25) * (1 + 0.1 * self.sample_noise(self.size / 2))
        image = self.color * light[..., None] * uniform(0.92, 1.08, 3).astype(np.float32)
        haze = uniform(0, 0.55) ** 2
        image = cv2.GaussianBlur((1 - haze) * image + haze * 190, (0, 0), uniform(0.45, 0.85))
        image += uniform(1.5, 4.5) * self.generator.standard_normal(image.shape, np.float32)
        return image.clip(0, 255).astype(np.uint8)

    def _cast_shadows(self, azimuth: float, length_per_height: float) -> np.ndarray:
        """Return an H×W float32 map that is 1 in shadow and 0 in sunlight."""
        shadow_mask = np.zeros(self.height.shape, bool)
        max_length = int(self.height.max() * length_per_height)
        padded_heights = np.pad(self.height, max_length)
        for distance in range(1, max_length + 1):
            left, top = max_length + np.round(make_unit_vector(azimuth) * distance).astype(int)
            occluder_heights = padded_heights[top : top + self.size, left : left + self.size]
            shadow_mask |= occluder_heights - distance / length_per_height > self.height
        return cv2.GaussianBlur(shadow_mask.astype(np.float32), (0, 0), 0.8)


def _convert_to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.round(points * (1 << _SUBPIXEL_BITS)).astype(np.int32)
