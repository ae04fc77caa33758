"""The class tables that annotation tools write beside their masks."""

import re
from dataclasses import replace
from pathlib import Path

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.text_files import (
    convert_parse_errors,
    load_json,
    load_xml,
    parse_hex_color,
    read_text,
)
from uavseg.data.class_table import (
    BACKGROUND_COLOR,
    ClassRow,
    ClassTable,
    build_class_table,
    make_display_color,
    read_class_table,
)
from uavseg.data.layouts.search import find_child
from uavseg.errors import UserError
from uavseg.structures import BACKGROUND_NAMES, IGNORE_INDEX, Classes, Color, normalize_class_name

LABELME_IGNORED_NAME = "__ignore__"
_LABEL_MAP_LINE = re.compile(r"(.+?):(\s*\d+(?:\s*,\s*\d+)*\s*|)(?::[^:]*){0,2}")
_SUPERVISELY_TABLE = "obj_class_to_machine_color.json"
_VOC_CLASS_NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip


def read_voc_classes(directory: Path) -> ClassTable:
    """Read the classes of the directory that contains ``SegmentationClass``.

    Raises:
        UserError: Its table is malformed, or it has none and its classes cannot be inferred.
    """
    if path := find_child(directory, "classes.csv", kind=Path.is_file):
        return ClassTable.from_csv(path)
    if path := find_child(directory, "labelmap.txt", kind=Path.is_file):
        return _read_label_map(path)
    if path := find_child(directory, "class_names.txt", kind=Path.is_file):
        lines = [line for line in _read_numbered_lines(path) if line[1] != LABELME_IGNORED_NAME]
        return _build_indexed_table(path, lines)
    table = _build_indexed_table(directory, list(enumerate(_infer_voc_class_names(directory), 1)))
    advice = f"Write {directory / 'classes.csv'} with the header 'name,id' and a row for each class."
    return table._replace(coding=replace(table.coding, advice=advice))


def read_roboflow_classes(directory: Path) -> ClassTable:
    """Read the ``_classes.csv`` of a split's directory."""
    path = find_child(directory, "_classes.csv", kind=Path.is_file) or directory / "_classes.csv"
    classes, coding = read_class_table(path)
    return ClassTable(path, _assign_colors(classes, {}), coding)


def read_supervisely_classes(mask_directory: Path) -> ClassTable:
    """Read the table above a ``masks_machine`` directory, and the display colors in ``meta.json``.

    Raises:
        UserError: The table is missing or malformed.
    """
    candidates = (directory / _SUPERVISELY_TABLE for directory in mask_directory.absolute().parents)
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        raise UserError(
            f"No directory above {mask_directory} has {_SUPERVISELY_TABLE}. Copy it from the export."
        )
    rows = []
    with convert_parse_errors(path, "Supervisely's class table"):
        for number, (name, value) in enumerate(load_json(path).items(), 1):
            color = _parse_color([value] * 3 if isinstance(value, int) else value)
            rows.append(ClassRow(f"entry {number}", name, color, color[0] if len(set(color)) == 1 else None))
    rows.sort(key=lambda row: row.color or BACKGROUND_COLOR)
    classes, coding = build_class_table(path, _add_background(rows))

    meta_path = path.with_name("meta.json")
    with convert_parse_errors(meta_path, "Supervisely's project metadata"):
        entries = load_json(meta_path).get("classes", []) if meta_path.is_file() else []
        colors = {
            normalize_class_name(entry["title"]): parse_hex_color(entry.get("color")) for entry in entries
        }
    return ClassTable(
        path, _assign_colors(classes, colors), replace(coding, advice=f"Add its class to {path}.")
    )


def _assign_colors(classes: Classes, colors_by_key: dict[str, Color | None]) -> Classes:
    """Replace the display colors, for masks whose own values are not meant for display."""
    colors = [
        colors_by_key.get(normalize_class_name(name)) or select_default_color(name, label)
        for label, name in enumerate(classes.names)
    ]
    return replace(classes, colors=tuple(colors))


def select_default_color(class_name: str, label: int) -> Color:
    """Return the display color of a class for which the export has none.

    Args:
        class_name: The name of the class.
        label: Its class id.
    """
    is_background = normalize_class_name(class_name) in BACKGROUND_NAMES
    return BACKGROUND_COLOR if is_background else make_display_color(label)


def _read_label_map(path: Path) -> ClassTable:
    """Read CVAT's lines of ``name:r,g,b:parts:actions``. Masks store the color or the line's index."""
    rows = []
    lines = [line for line in _read_numbered_lines(path) if not line[1].startswith("#")]
    for index, (line_number, line) in enumerate(lines):
        with convert_parse_errors(f"line {line_number} of {path}", "'name:r,g,b::'"):
            match = _LABEL_MAP_LINE.fullmatch(line)
            if match is None or ("," in match[1] and not match[2]):
                raise ValueError(f"it is '{line}'")
            name, color_text = match.groups()
            color = _parse_color(color_text.split(",")) if color_text else _compute_voc_color(index)
        rows.append(ClassRow(f"line {line_number}", name, color, index))
    classes, coding = build_class_table(path, _add_void(_add_background(rows)))
    return ClassTable(path, classes, replace(coding, advice=f"Add its class to {path}, as 'name:r,g,b::'."))


def _build_indexed_table(path: Path, lines: list[tuple[int, str]]) -> ClassTable:
    """Number the names from 0, with the colors of VOC's palette."""
    rows = [
        ClassRow(f"line {line_number}", name, _compute_voc_color(index), index)
        for index, (line_number, name) in enumerate(lines)
    ]
    classes, coding = build_class_table(path, _add_void(rows))
    advice = f"List every class in {path}, one on each line in the order of their ids."
    return ClassTable(path, classes, replace(coding, palette_holds_ids=True, advice=advice))


def _infer_voc_class_names(directory: Path) -> tuple[str, ...]:
    """Return the classes of Pascal VOC itself, or the only class that the XML files name."""
    if directory.resolve().name.upper() in ("VOC2007", "VOC2010", "VOC2011", "VOC2012"):
        return _VOC_CLASS_NAMES
    names = set()
    for path in FileTree(directory).list_files({".xml"}):
        with convert_parse_errors(path, "Pascal VOC"):
            names |= {(element.text or "").strip() for element in load_xml(path).iterfind("object/name")}
    if names and names.issubset(_VOC_CLASS_NAMES):
        return _VOC_CLASS_NAMES
    if len(names) == 1:
        return ("background", *names)
    raise UserError(
        f"{directory} has Pascal VOC masks, but no labelmap.txt or class_names.txt that names their values. "
        f"Write {directory / 'class_names.txt'} with a class on each line, in the order of their ids from 0."
    )


def _add_background(rows: list[ClassRow]) -> list[ClassRow]:
    """Prepend a class for black pixels, unless a row has that color."""
    if any(row.color == BACKGROUND_COLOR for row in rows):
        return rows
    stored_id = None if any(row.stored_id == 0 for row in rows) else 0
    return [ClassRow("its default", "background", BACKGROUND_COLOR, stored_id), *rows]


def _add_void(rows: list[ClassRow]) -> list[ClassRow]:
    """Append VOC's void index, and its color unless a row has that color."""
    color = _compute_voc_color(IGNORE_INDEX)
    is_used = any(row.color == color for row in rows)
    return [*rows, ClassRow("its default", "ignore", None if is_used else color, IGNORE_INDEX)]


def _read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(line_number, line.strip()) for line_number, line in lines if line.strip()]


def _parse_color(channels: list[str] | list[int]) -> Color:
    if len(channels) != 3 or not all(0 <= int(channel) <= 255 for channel in channels):
        raise ValueError(f"the color {channels} is not three integers from 0 to 255")
    red, green, blue = map(int, channels)
    return red, green, blue


def _compute_voc_color(index: int) -> Color:
    """Return an entry of VOC's palette: the index's bits go to red, green and blue in turn, highest first."""
    red, green, blue = (
        sum((index >> 3 * level + channel & 1) << 7 - level for level in range(3)) for channel in range(3)
    )
    return red, green, blue
