"""Generated thermal and visible sky scenes, in which birds and lamps have as much contrast as drones.

The order of the random draws determines the pixels.
"""

import cv2
import numpy as np

from uavseg.data.synthetic.canvas import Canvas, CanvasRegion, make_rectangle, make_unit_vector

VERSION = 1
"""Part of the directory name of the generated data set. Increment it whenever the pixels change."""

_DRONE_COUNTS = (0, 1, 1, 1, 1, 2)


def draw_drone_scene(size: int, seed: int, *, thermal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Generate a sky scene with up to two drones.

    Args:
        size: The height and width, in pixels.
        seed: The seed of all random draws.
        thermal: Whether to simulate a white-hot thermal camera, with three equal channels.

    Returns:
        The size×size×3 uint8 RGB image, and its size×size uint8 labels, which are 1 on drones.
    """
    generator = np.random.default_rng(seed)
    builder = _SkySceneBuilder(Canvas(size, generator), thermal)
    builder.add_sky()
    builder.add_skyline()
    for _ in range(generator.integers(3)):
        builder.add_bird()
    for _ in range(generator.choice(_DRONE_COUNTS)):
        builder.add_drone()
    image = cv2.GaussianBlur(builder.canvas.color, (0, 0), generator.uniform(0.45, 0.8))
    noise = generator.standard_normal((size, size, 1 if thermal else 3), np.float32)
    image = image + generator.uniform(1, 4) * noise
    return image.clip(0, 255).astype(np.uint8), builder.canvas.labels


class _SkySceneBuilder:
    """Paints the layers of a scene. ``horizon`` is the mean row of the horizon."""

    def __init__(self, canvas: Canvas, is_thermal: bool) -> None:
        self.canvas = canvas
        self.is_thermal = is_thermal
        self.size = canvas.size
        self.uniform = canvas.generator.uniform
        self.horizon = self.uniform(0.7, 0.92) * self.size

    def add_sky(self) -> None:
        gradient = np.linspace(0, 1, self.size, dtype=np.float32)[:, None, None]
        sky = self._sample_color((100, 145, 210), thermal_level=45) + gradient * self.uniform(10, 45)
        cloud_noise = self.canvas.sample_noise(self.size / 2, self.size / 3, self.size / 9)
        cloud_opacity = (cloud_noise + self.uniform(-1, 0.5)).clip(0, 1)
        cloud_color = self._sample_color((205, 208, 215), thermal_level=95)
        self.canvas.color[:] = sky + cloud_opacity[..., None] * (cloud_color - sky)

    def add_skyline(self) -> None:
        canvas = self.canvas
        size = self.size
        texture = 0.12 * canvas.sample_noise(2, 6)
        horizon_rows = self.horizon + 0.03 * size * canvas.sample_noise(size / 4, size / 20)[0]
        land = CanvasRegion.from_mask(np.arange(size)[:, None] > horizon_rows)
        canvas.fill_region(land, self._sample_color((62, 88, 56), thermal_level=125), texture=texture)
        for _ in range(canvas.generator.integers(4)):
            width, height = self.uniform((0.06, 0.1), (0.2, 0.3)) * size
            center = np.array([self.uniform(0, size), self.horizon])
            wall = canvas.rasterize_polygon(make_rectangle(center, width, height, 0))
            wall_color = self._sample_color((140, 128, 120), thermal_level=140)
            canvas.fill_region(wall, wall_color, texture=0.3 * texture)
            lamp_center = center + self.uniform(-0.3, 0.3, 2) * (width, height)
            lamp = canvas.sample_blob(lamp_center, self.uniform(1, 2.5), 0.1)
            canvas.fill_region(lamp, self._sample_color((40, 42, 48), thermal_level=215))

    def add_bird(self) -> None:
        center = self._sample_sky_position()
        span, tilt, wing_angle = self.uniform((7, -0.4, 0.3), (16, 0.4, 0.8))
        left_tip = center + span / 2 * make_unit_vector(np.pi + tilt + wing_angle)
        right_tip = center + span / 2 * make_unit_vector(tilt - wing_angle)
        wings = self.canvas.rasterize_polyline(np.array([left_tip, center, right_tip]), 1)
        self.canvas.fill_region(wings, self._sample_object_color())

    def add_drone(self) -> None:
        center = self._sample_sky_position()
        color = self._sample_object_color()
        span = self.uniform(11, 22)
        tilt = self.uniform(-0.35, 0.35)
        right = make_unit_vector(tilt) * span
        up = make_unit_vector(tilt - np.pi / 2) * span
        body = make_rectangle(center, 0.4 * span, 0.26 * span, tilt)
        arms = make_rectangle(center, 0.8 * span, 1.5, tilt)
        parts = [body, arms]
        for sign in (-1, 1):
            rotor = make_rectangle(center + sign * 0.36 * right + 0.1 * up, 0.3 * span, 0.1 * span, tilt)
            leg = make_rectangle(center + sign * 0.15 * right - 0.18 * up, 1, 0.2 * span, tilt)
            parts += [rotor, leg]
        for corners in parts:
            self.canvas.fill_region(self.canvas.rasterize_polygon(corners), color, label=1)

    def _sample_sky_position(self) -> np.ndarray:
        return self.uniform((0.08 * self.size, 0.08 * self.size), (0.92 * self.size, 0.92 * self.horizon))

    def _sample_object_color(self) -> np.ndarray:
        """Sample the color of a bird or a drone. They share a distribution, so only shape separates them."""
        return self._sample_color((48, 50, 56), thermal_level=205)

    def _sample_color(self, visible_color: tuple[int, int, int], *, thermal_level: int) -> np.ndarray:
        color = (thermal_level,) * 3 if self.is_thermal else visible_color
        return np.array(color) * self.uniform(0.8, 1.15)
