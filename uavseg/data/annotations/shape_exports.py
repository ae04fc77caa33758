"""Converts the shapes of an export to classes and samples, and reports the shapes that may be mistakes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from uavseg.data.annotations.geometry import MIN_VERTEX_COUNT
from uavseg.data.annotations.mask_classes import LABELME_IGNORED_NAME, select_default_color
from uavseg.data.annotations.report import summarize_items
from uavseg.data.annotations.shapes import ShapeLabels
from uavseg.data.annotations.structures import ShapeExport
from uavseg.data.class_table import IGNORED_NAMES
from uavseg.data.index import Sample
from uavseg.errors import UserError
from uavseg.structures import (
    BACKGROUND_NAMES,
    IGNORE_INDEX,
    Classes,
    Color,
    normalize_class_name,
    sanitize_class_name,
)

# Outlines that were traced from masks often touch or barely cross themselves, which is harmless.
_MAX_AREA_ERROR = 0.05
_VALIDATION_BATCH_SIZE = 10_000
_BOX_NOTE = "Filled as rectangles, since they are boxes without an outline: {}."
_NO_AREA_NOTE = "Not drawn, since they are points, lines or skeletons: {}."
_DEGENERATE_NOTE = (
    "Not drawn, since a polygon needs 3 vertices: {}. Draw them again, or their pixels stay background."
)
_CROSSING_NOTE = (
    "These polygons cross themselves, and are filled by the even-odd rule: {}. Check their outlines."
)


def build_shape_samples(export: ShapeExport, *, draws_largest_first: bool) -> tuple[Classes, list[Sample]]:
    """Number the classes, and give each frame a label source.

    Args:
        export: The frames and the declared classes.
        draws_largest_first: Whether a smaller shape covers a larger one, regardless of their order.

    Raises:
        UserError: A shape has no class name, or there are too many classes.
    """
    classes, labels_by_name = _build_classes(export)
    samples = []
    for frame in export.frames:
        annotation_file = frame.annotation_file or frame.source
        shapes = [shape for shape in frame.shapes if shape.geometry is not None]
        for shape in shapes:
            if shape.class_name not in labels_by_name:
                raise UserError(
                    f"{shape.name} of {annotation_file} has an empty class name. Give it a class."
                )
        labeled_shapes = tuple((shape, labels_by_name[shape.class_name]) for shape in shapes)
        source = ShapeLabels(
            frame.source, annotation_file, labeled_shapes, frame.declared_size, draws_largest_first
        )
        samples.append(Sample(frame.stem, frame.source, annotation_file, label_source=source))
    return classes, samples


def _build_classes(export: ShapeExport) -> tuple[Classes, dict[str, int]]:
    """Order the classes: the background, the declared ones, and the others by name.

    Returns:
        The classes, and the class id of each spelling of their names.
    """
    used_names = {shape.class_name for frame in export.frames for shape in frame.shapes if shape.geometry}
    names = [*export.class_colors, *sorted(used_names, key=lambda name: (normalize_class_name(name), name))]
    keys = {name: key for name in names if (key := normalize_class_name(name))}
    background_name = next((name for name, key in keys.items() if key in BACKGROUND_NAMES), "background")

    labels_by_key = dict.fromkeys(BACKGROUND_NAMES, 0)
    labels_by_key |= dict.fromkeys((*IGNORED_NAMES, LABELME_IGNORED_NAME), IGNORE_INDEX)
    class_names = [background_name]
    for name, key in keys.items():
        if key not in labels_by_key:
            labels_by_key[key] = len(class_names)
            class_names.append(name)
    colors: list[Color] = []
    for label, name in enumerate(class_names):
        color = export.class_colors.get(name)
        colors.append(select_default_color(name, label) if color is None or color in colors else color)
    classes = Classes(tuple(map(sanitize_class_name, class_names)), tuple(colors))
    return classes, {name: labels_by_key[key] for name, key in keys.items()}


def describe_suspicious_shapes(export: ShapeExport) -> Iterator[str]:
    """Yield a sentence for each kind of shape that is not drawn, or possibly not as it was meant."""
    locations_by_note: dict[str, list[str]] = defaultdict(list)
    polygons: list[np.ndarray] = []
    polygon_owners: list[tuple[str, Path | None]] = []
    for frame in export.frames:
        for shape in frame.shapes:
            location = (shape.name, frame.annotation_file)
            if shape.geometry is None or shape.is_box:
                note = _NO_AREA_NOTE if shape.geometry is None else _BOX_NOTE
                locations_by_note[note].append(_format_location(*location))
                continue
            for vertices in shape.geometry.list_polygons():
                if len(vertices) < MIN_VERTEX_COUNT:
                    locations_by_note[_DEGENERATE_NOTE].append(_format_location(*location))
                else:
                    polygons.append(vertices)
                    polygon_owners.append(location)
    for start in range(0, len(polygons), _VALIDATION_BATCH_SIZE):
        for index in _find_crossing_polygons(polygons[start : start + _VALIDATION_BATCH_SIZE]):
            locations_by_note[_CROSSING_NOTE].append(_format_location(*polygon_owners[start + index]))
    for note, locations in locations_by_note.items():
        yield note.format(summarize_items(locations))


def _format_location(shape_name: str, annotation_file: Path | None) -> str:
    return f"{shape_name} of {annotation_file}"


def _find_crossing_polygons(polygons: list[np.ndarray]) -> list[int]:
    """Return the indices of the polygons whose signed area differs from the area that they enclose."""
    ring_indices = np.repeat(np.arange(len(polygons)), [len(vertices) for vertices in polygons])
    geometries = shapely.polygons(shapely.linearrings(np.concatenate(polygons), indices=ring_indices))
    invalid_indices = np.flatnonzero(~shapely.is_valid(geometries))
    enclosed_areas = shapely.area(shapely.make_valid(geometries[invalid_indices]))
    area_errors = np.abs(shapely.area(geometries[invalid_indices]) - enclosed_areas)
    return invalid_indices[area_errors > _MAX_AREA_ERROR * enclosed_areas].tolist()
