"""YOLO labels: boxes or polygons, optionally followed by a score and a track id."""

import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.geometry import YoloPolygon, compute_box_vertices, parse_vertices
from uavseg.data.annotations.path_names import get_natural_sort_key, is_mask_path, parse_split
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.shapes import Shape
from uavseg.data.annotations.split_lists import DeclaredSplits, parse_list_split
from uavseg.data.annotations.still_images import MISSING_IMAGE_REASON, StillImageCollector
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation, ShapeExport
from uavseg.data.annotations.text_files import convert_parse_errors, read_number_table, read_text
from uavseg.data.annotations.yolo_config import (
    CLASS_LIST_NAMES,
    ClassListIndex,
    YoloConfig,
    load_yolo_configs,
)
from uavseg.errors import UserError

_MAX_FRACTION = 2.0
_BORDER_TOLERANCE = 0.01
_BOX_LENGTH = 4
_TRIANGLE_LENGTH = 6
_MIN_ROWS_WITH_TRACK_ID_ONE = 3
_DECIMAL_BORDER_ROW = re.compile(r"\s*\d+\s.*\s[01]\.0+\s*")
"""A row that writes its class as an integer, but its last value as a coordinate: 0.0 or 1.0."""
_BACKGROUND_DIRECTORY = re.compile(
    r"(?<![a-z])(backgrounds?|bg|negatives?|negs?|empty|non?[ _-]?(drone|uav|target|object)s?)(?![a-z])"
)


class _Row(NamedTuple):
    """A line of a label file.

    Attributes:
        location: The file and line number.
        class_name: The name of its class, or else the index.
        values: The numbers after the class index.
        ends_in_integer: Whether the last value could be a track id.
    """

    location: str
    class_name: str
    values: list[float]
    ends_in_integer: bool


def read_yolo(tree: FileTree, report: AnnotationReport) -> list[FrameAnnotation]:
    """Read every text file below the root that has an image of the same stem.

    Args:
        tree: The files of the source.
        report: Receives the skipped files, and warnings about track ids and inferred negatives.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    images, class_lists, split_paths = _index_label_files(collector)
    rows_by_directory: dict[Path, dict[Path, list[_Row]]] = defaultdict(dict)
    for path, image in images.items():
        rows_by_directory[path.parent][path] = _read_rows(path, image, class_lists)
    for directory, rows_by_file in rows_by_directory.items():
        has_track_ids = _detect_track_ids([row for rows in rows_by_file.values() for row in rows])
        if has_track_ids:
            report.warnings.append(
                f"The last two numbers of rows in {directory} are read as score and track id."
            )
        for path, rows in rows_by_file.items():
            boxes = [_parse_box(row, has_track_ids=has_track_ids) for row in rows]
            collector.add_image(images[path], path, boxes, is_normalized=True)

    return _build_frames(collector, split_paths)


def read_yolo_shapes(tree: FileTree, report: AnnotationReport) -> ShapeExport:
    """Read the same files as :func:`read_yolo`, with rows that have neither a score nor a track id.

    Args:
        tree: The files of the source.
        report: Receives the skipped files, and a warning about inferred negatives.

    Raises:
        UserError: A file is malformed, or its image is ambiguous or described twice.
    """
    collector = StillImageCollector(tree, report)
    images, class_lists, split_paths = _index_label_files(collector)
    configs = {path: class_lists.select_config(path, image) for path, image in images.items()}
    for path, image in images.items():
        config = configs[path] or YoloConfig(path, {})
        shapes = [_parse_shape(path, *row, config) for row in read_number_table(path) if row[1]]
        collector.add_image(image, path, [], shapes=shapes, is_normalized=True)
    class_names = [
        config.class_names[index]
        for config in dict.fromkeys(filter(None, configs.values()))
        for index in sorted(config.class_names, key=get_natural_sort_key)
    ]
    return ShapeExport(_build_frames(collector, split_paths), dict.fromkeys(class_names))


def _index_label_files(
    collector: StillImageCollector,
) -> tuple[dict[Path, Path], ClassListIndex, dict[Path, set[str]]]:
    """Return the image of each label file, the class lists, and the splits of each declared path."""
    configs = load_yolo_configs(collector.tree, collector.report)
    split_paths: dict[Path, set[str]] = defaultdict(set)
    for config in configs:
        for path, splits in config.split_paths.items():
            split_paths[path] |= splits
    images = _match_label_files(collector, split_paths)
    return images, ClassListIndex(configs, [*images, *images.values()]), split_paths


def _build_frames(collector: StillImageCollector, split_paths: dict[Path, set[str]]) -> list[FrameAnnotation]:
    declared_splits = DeclaredSplits(collector.tree, collector.finder, split_paths)
    _add_negatives(collector, declared_splits)
    return collector.build_frames(declared_splits)


def _parse_shape(path: Path, line_number: int, numbers: list[float], config: YoloConfig) -> Shape:
    name = f"line {line_number}"
    class_index, *values = numbers
    if config.has_keypoints:
        values = values[:_BOX_LENGTH]
    with convert_parse_errors(f"{name} of {path}", "a YOLO polygon"):
        if not class_index.is_integer() or len(values) < _BOX_LENGTH:
            raise ValueError("a row is the class index, and then the x and y of at least 3 vertices")
        key = str(int(class_index))
        if config.class_names and key not in config.class_names:
            raise ValueError(f"{config.path} lists no class with the index {key}")
        vertices = parse_vertices(values)
        _check_fractions(f"{path}, {name}", values)
        is_box = len(values) == _BOX_LENGTH
        if is_box:
            center, size = vertices
            vertices = compute_box_vertices((*(center - size / 2), *(center + size / 2)))
    return Shape(name, config.class_names.get(key, key), YoloPolygon(vertices), is_box)


def _match_label_files(collector: StillImageCollector, split_lists: Container[Path]) -> dict[Path, Path]:
    """Map each label file to its image, and report the label files whose image is missing."""
    images = {}
    for path in collector.tree.list_files({".txt"}):
        if path in split_lists:
            continue
        if image := collector.finder.find_image(path):
            images[path] = image
        elif not parse_list_split(path) and not path.name.lower().startswith(("readme", *CLASS_LIST_NAMES)):
            collector.report.add_skipped(path, MISSING_IMAGE_REASON)
    return images


def _read_rows(path: Path, image: Path, class_lists: ClassListIndex) -> list[_Row]:
    rows = []
    lines: list[str] = []
    for line_number, numbers in read_number_table(path):
        if not numbers:
            continue
        class_index, *values = numbers
        location = f"{path}, line {line_number}"
        config = class_lists.select_config(path, image) or YoloConfig(path, {})
        if not class_index.is_integer() or len(values) < _BOX_LENGTH:
            raise _create_row_error(location)
        if config.has_keypoints:
            values = values[:_BOX_LENGTH]
        ends_in_integer = len(values) >= _TRIANGLE_LENGTH and values[-1].is_integer()
        if ends_in_integer:
            lines = lines or read_text(path).splitlines()
            ends_in_integer = not _DECIMAL_BORDER_ROW.fullmatch(lines[line_number - 1])
        key = str(int(class_index))
        rows.append(_Row(location, config.class_names.get(key, key), values, ends_in_integer))
    return rows


def _create_row_error(location: str) -> UserError:
    return UserError(
        f"{location} is not a YOLO box. A row is the class index, center x, center y, width and height."
    )


def _detect_track_ids(rows: list[_Row]) -> bool:
    """Return whether the rows of one directory that could be polygons end in a score and a track id.

    A polygon ends in an integer only if its last vertex is on the top or bottom border of the image.
    """
    rows = [row for row in rows if len(row.values) >= _TRIANGLE_LENGTH and len(row.values) % 2 == 0]
    candidates = [row.values for row in rows]
    if any(map(_has_certain_track_id, candidates)):
        return all(values[-1].is_integer() for values in candidates)
    if not rows or not all(row.ends_in_integer for row in rows):
        return False
    if all(len(values) == _TRIANGLE_LENGTH for values in candidates):
        return sum(map(_is_plausible_detection, candidates)) > len(candidates) / 2
    return len(candidates) >= _MIN_ROWS_WITH_TRACK_ID_ONE and all(values[-1] == 1 for values in candidates)


def _has_certain_track_id(values: list[float]) -> bool:
    """Return whether the last value is an integer that no fraction of the image's height can equal."""
    return values[-1].is_integer() and values[-1] not in (0, 1)


def _is_plausible_detection(values: list[float]) -> bool:
    """Return whether the values are a non-empty box inside the image and a positive score."""
    x, y, width, height, score = values[:5]
    margin = min(x - width / 2, y - height / 2, 1 - x - width / 2, 1 - y - height / 2)
    return min(width, height, score) > 0 and margin >= -_BORDER_TOLERANCE


def _parse_box(row: _Row, *, has_track_ids: bool) -> AnnotatedBox:
    """Convert a row to a box. A polygon gives its bounds."""
    values = row.values
    if len(values) % 2:
        # Longer rows of odd length are keypoints or scored polygons, which cannot be distinguished.
        if len(values) > _BOX_LENGTH + 1:
            raise _create_row_error(row.location)
        values = values[:-1]
    elif len(values) > _BOX_LENGTH and (has_track_ids or _has_certain_track_id(values)):
        values = values[:-2]
    _check_fractions(row.location, values)
    if len(values) > _BOX_LENGTH:
        return AnnotatedBox.from_vertices(values, row.class_name)
    x, y, width, height = values
    return AnnotatedBox.from_size(x - width / 2, y - height / 2, width, height, row.class_name)


def _check_fractions(location: str, values: list[float]) -> None:
    if max(map(abs, values)) > _MAX_FRACTION:
        raise UserError(
            f"{location} seems to be in pixels: it has the value {max(values, key=abs):g}. "
            "YOLO coordinates are fractions of the image's width and height."
        )


def _add_negatives(collector: StillImageCollector, declared_splits: DeclaredSplits) -> None:
    """Add the images without a label file that are backgrounds, not frames that lack annotation.

    Those are the images next to annotated ones, in a directory named like ``backgrounds``, or in a split
    that has annotated images.
    """
    tree = collector.tree

    def get_split(image: Path) -> str | None:
        directories = tree.get_directory_names(image)
        is_in_image_tree = "images" in map(str.lower, directories)
        return declared_splits.get_split(image) or (parse_split(directories) if is_in_image_tree else None)

    if not collector.frames:
        return
    annotated_directories = {image.parent for image in collector.frames}
    annotated_splits = {get_split(image) for image in collector.frames} - {None}
    negatives = []
    for image in collector.list_unannotated_images():
        directories = tree.get_directory_names(image)
        if image.parent in annotated_directories:
            collector.add_image(image, image, [])
        elif not is_mask_path(directories) and (
            get_split(image) in annotated_splits
            or _BACKGROUND_DIRECTORY.search("/".join(directories).lower())
        ):
            collector.add_image(image, image, [], is_background=True)
        else:
            continue
        negatives.append(image)
    if negatives:
        collector.report.warnings.append(
            f"Taken as negatives, since they have no label file: {summarize_items(negatives)}."
        )
