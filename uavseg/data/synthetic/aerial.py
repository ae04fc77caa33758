"""Generated aerial scenes, in which color alone does not separate the classes.

Roofs have the grays of roads and the greens of lawns, trees and grass share their colors, and crates and
roof fittings resemble cars and people. Lengths are given in meters, and each scene has a random resolution.
The order of the random draws determines the pixels.
"""

import numpy as np

from uavseg.data.synthetic.canvas import Canvas, CanvasRegion, make_rectangle, make_unit_vector
from uavseg.structures import Classes

VERSION = 1
"""Part of the directory name of the generated data set. Increment it whenever the pixels change."""

CLASSES = Classes(
    names=("ground", "road", "roof", "tree", "low_vegetation", "car", "person"),
    colors=(
        (60, 50, 45),
        (128, 64, 128),
        (190, 60, 50),
        (0, 128, 0),
        (160, 180, 60),
        (40, 120, 255),
        (255, 220, 0),
    ),
    small=("car", "person"),
    rare=("car", "person"),
)
GROUND, ROAD, ROOF, TREE, LOW_VEGETATION, CAR, PERSON = range(len(CLASSES))

_SOIL_COLORS = ((150, 132, 105), (135, 125, 112), (165, 152, 130), (128, 108, 88))
_GRAY_COLORS = ((88, 88, 92), (108, 108, 110), (132, 130, 126))
_GREEN_COLORS = ((72, 104, 54), (88, 116, 62), (60, 92, 56), (108, 118, 68))
_ROOF_COLORS = (*_GRAY_COLORS, (158, 88, 68), (140, 104, 84), (185, 182, 175), (82, 108, 84), (84, 104, 132))
_PAINT_COLORS = ((225, 225, 225), (170, 174, 180), (42, 44, 50), (175, 45, 42), (50, 78, 150), (205, 175, 60))
_GLASS_COLOR = np.array((35, 42, 52))
_MARKING_COLOR = np.array((205, 205, 195))


def draw_scene(size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate an aerial scene.

    Args:
        size: The height and width, in pixels.
        seed: The seed of all random draws.

    Returns:
        The size×size×3 uint8 RGB image, and its size×size uint8 ids of ``CLASSES``.
    """
    builder = _AerialSceneBuilder(size, np.random.default_rng(seed))
    builder.add_ground()
    builder.add_roads()
    builder.add_houses()
    builder.add_crates()
    builder.add_cars()
    builder.add_trees()
    builder.add_people()
    return builder.canvas.render_image(), builder.canvas.labels


class _AerialSceneBuilder:
    """Paints the layers of a scene. ``meter`` is the length of one meter in pixels."""

    def __init__(self, size: int, generator: np.random.Generator) -> None:
        self.canvas = Canvas(size, generator)
        self.generator = generator
        self.uniform = generator.uniform
        self.meter = self.uniform(3.2, 6.0)
        self.hectares = (size / self.meter / 100) ** 2
        self.grid_angle = self.uniform(0, np.pi)
        self.grain = self.canvas.sample_noise(1.5, 3 * self.meter)
        self.roads: list[tuple[np.ndarray, float]] = []

    def add_ground(self) -> None:
        canvas = self.canvas
        meter = self.meter
        whole_canvas = CanvasRegion.from_mask(np.ones_like(canvas.labels, bool))
        soil_color = self._sample_color(_SOIL_COLORS)
        soil_texture = 0.07 * canvas.sample_noise(2, 4 * meter)
        canvas.fill_region(whole_canvas, soil_color, label=GROUND, texture=soil_texture)
        for _ in range(self._sample_count(5)):
            center = self._sample_position()
            length, width = self.uniform(7, 20, 2) * meter
            yard = self._rasterize_rectangle(center, length, width, self.grid_angle)
            canvas.fill_region(yard, 1.1 * self._sample_color(_GRAY_COLORS), texture=0.05 * self.grain)
        for _ in range(2):
            density = canvas.sample_noise(28 * meter) + 0.2 * canvas.sample_noise(2 * meter)
            lawns = CanvasRegion.from_mask(density > self.uniform(0.3, 1.0))
            texture = 0.08 * canvas.sample_noise(1.5, 2.5 * meter)
            canvas.fill_region(
                lawns, self._sample_color(_GREEN_COLORS), label=LOW_VEGETATION, texture=texture
            )

    def add_roads(self) -> None:
        canvas = self.canvas
        steps = np.linspace(-1, 1, 64)[:, None]
        for road_index in range(1 + self._sample_count(2.5)):
            angle = self.grid_angle + road_index * np.pi / 2 + self.uniform(-0.15, 0.15)
            bend = self.uniform(-0.3, 0.3) * steps**2 * make_unit_vector(angle + np.pi / 2)
            curve = steps * make_unit_vector(angle) + bend
            midpoint = self.uniform(0.1, 0.9, 2)
            centerline = (midpoint + 1.3 * curve) * canvas.size
            self.roads.append((centerline, self.uniform(4.5, 8.5) * self.meter))
        sidewalk_color = 1.3 * self._sample_color(_GRAY_COLORS)
        asphalt_color = self._sample_color(_GRAY_COLORS)
        for centerline, width in self.roads:
            if self.uniform() < 0.6:
                sidewalk = canvas.rasterize_polyline(centerline, width + 3.5 * self.meter)
                canvas.fill_region(sidewalk, sidewalk_color, label=GROUND, texture=0.05 * self.grain)
        for centerline, width in self.roads:
            road = canvas.rasterize_polyline(centerline, width)
            canvas.fill_region(road, asphalt_color, label=ROAD, texture=0.04 * self.grain)
        for centerline, width in self.roads:
            if width > 6.5 * self.meter:
                for start, end in zip(centerline[::2], centerline[1::2], strict=True):
                    canvas.fill_region(canvas.rasterize_polygon(np.array([start, end])), _MARKING_COLOR)

    def add_houses(self) -> None:
        canvas = self.canvas
        meter = self.meter
        for _ in range(self._sample_count(self.uniform(40, 110))):
            center = self._sample_position()
            length = self.uniform(9, 22) * meter
            width = self.uniform(6, 12) * meter
            angle = self.grid_angle + self.generator.integers(2) * np.pi / 2 + self.uniform(-0.08, 0.08)
            lot = self._rasterize_rectangle(center, length + 3 * meter, width + 3 * meter, angle)
            if canvas.has_any_label(lot, ROAD, ROOF):
                continue
            color = self._sample_color(_ROOF_COLORS)
            texture = self.uniform(0.02, 0.07) * self.grain
            roof = self._rasterize_rectangle(center, length, width, angle)
            canvas.fill_region(roof, color, label=ROOF, texture=texture, height=self.uniform(2.5, 6) * meter)
            is_pitched = self.uniform() < 0.6
            if is_pitched:
                slope_center = center + make_unit_vector(angle + np.pi / 2) * width / 4
                slope = self._rasterize_rectangle(slope_center, length, width / 2, angle)
                canvas.fill_region(slope, color * self.uniform(0.7, 0.88), label=ROOF, texture=texture)
            else:
                for offset in self.uniform(-0.25, 0.25, (3, 2)) * width:
                    fitting_length, fitting_width = self.uniform(0.8, 2.4, 2) * meter
                    fitting = self._rasterize_rectangle(center + offset, fitting_length, fitting_width, angle)
                    canvas.fill_region(fitting, self._sample_color(_PAINT_COLORS))

    def add_crates(self) -> None:
        for _ in range(self._sample_count(22)):
            length, width = self.uniform((1.2, 1), (4.5, 2.2)) * self.meter
            crate = self._rasterize_rectangle(self._sample_position(), length, width, self.uniform(0, np.pi))
            if not self.canvas.has_any_label(crate, ROAD, ROOF, LOW_VEGETATION):
                color = self._sample_color(_PAINT_COLORS)
                self.canvas.fill_region(crate, color, texture=0.08 * self.grain, height=self.meter)

    def add_cars(self) -> None:
        canvas = self.canvas
        for _ in range(self._sample_count(75)):
            is_on_road = self.uniform() < 0.75
            center, angle = self._sample_roadside_pose(0.27 if is_on_road else self.uniform(0.7, 1.2))
            length = self.uniform(3.8, 4.9) * self.meter
            width = self.uniform(1.7, 2) * self.meter
            body = self._rasterize_rectangle(center, length, width, angle)
            if canvas.has_any_label(body, ROOF, CAR):
                continue
            color = self._sample_color(_PAINT_COLORS)
            canvas.fill_region(body, color, label=CAR, height=1.3 * self.meter)
            cabin_center = center - make_unit_vector(angle) * 0.06 * length
            cabin = self._rasterize_rectangle(cabin_center, 0.58 * length, 0.7 * width, angle)
            canvas.fill_region(cabin, _GLASS_COLOR)
            cabin_roof = self._rasterize_rectangle(cabin_center, 0.26 * length, 0.7 * width, angle)
            canvas.fill_region(cabin_roof, color)

    def add_trees(self) -> None:
        canvas = self.canvas
        meter = self.meter
        texture = 0.17 * canvas.sample_noise(0.5 * meter, 1.1 * meter)
        for _ in range(self._sample_count(self.uniform(15, 40))):
            cluster_center = self._sample_position()
            color = 0.92 * self._sample_color(_GREEN_COLORS)
            tree_count = self.generator.integers(1, 6)
            for center in cluster_center + self.generator.normal(0, 3.5 * meter, (tree_count, 2)):
                radius = self.uniform(1.6, 4.2) * meter
                if not canvas.has_any_label(canvas.sample_blob(center, 0.5 * radius, 0), ROAD, ROOF):
                    crown = canvas.sample_blob(center, radius, 0.16)
                    tint = self.uniform(0.88, 1.12)
                    canvas.fill_region(crown, color * tint, label=TREE, texture=texture, height=1.3 * radius)

    def add_people(self) -> None:
        """Add people at more than their real size, so that each covers a few dozen pixels."""
        canvas = self.canvas
        meter = self.meter
        for _ in range(self._sample_count(45)):
            cluster_center, _ = self._sample_roadside_pose(self.uniform(0.55, 1.1))
            person_count = self.generator.integers(1, 4)
            for center in cluster_center + self.generator.normal(0, 1.5 * meter, (person_count, 2)):
                body = canvas.sample_blob(center, self.uniform(0.6, 0.8) * meter, 0.15)
                if not canvas.has_any_label(body, ROOF, TREE, CAR):
                    color = self._sample_color(_PAINT_COLORS)
                    canvas.fill_region(body, color, label=PERSON, height=1.7 * meter)
                    head = canvas.sample_blob(center, 0.22 * meter, 0)
                    canvas.fill_region(head, 0.45 * self._sample_color(_SOIL_COLORS))

    def _rasterize_rectangle(
        self, center: np.ndarray, length: float, width: float, angle: float
    ) -> CanvasRegion:
        return self.canvas.rasterize_polygon(make_rectangle(center, length, width, angle))

    def _sample_color(self, colors: tuple[tuple[int, int, int], ...]) -> np.ndarray:
        return self.generator.choice(colors) * self.uniform(0.88, 1.12) + self.uniform(-5, 5, 3)

    def _sample_count(self, count_per_hectare: float) -> int:
        return max(1, int(self.generator.poisson(count_per_hectare * self.hectares)))

    def _sample_position(self) -> np.ndarray:
        return self.uniform(0, self.canvas.size, 2)

    def _sample_roadside_pose(self, offset: float) -> tuple[np.ndarray, float]:
        """Sample a point ``offset`` road widths from a centerline, and the driving direction there."""
        centerline, width = self.roads[self.generator.integers(len(self.roads))]
        segment_index = self.generator.integers(len(centerline) // 5, 4 * len(centerline) // 5)
        segment = centerline[segment_index + 1] - centerline[segment_index]
        angle = float(np.arctan2(segment[1], segment[0]) + self.generator.integers(2) * np.pi)
        point = centerline[segment_index] + self.uniform() * segment
        return point + make_unit_vector(angle + np.pi / 2) * offset * width, angle
