"""The reader for the ``classes.csv`` of a custom data set."""

import colorsys
import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from uavseg.data.labels import LabelCoding
from uavseg.errors import UserError
from uavseg.structures import (
    IGNORE_INDEX,
    MAX_CLASSES,
    Classes,
    Color,
    normalize_class_name,
    sanitize_class_name,
)

MAX_BYTES = 4_000_000
_MAX_STORED_ID = 65535
IGNORED_NAMES = ("unlabeled", "unlabelled", "ignore", "ignored")
BACKGROUND_COLOR = (0, 0, 0)
_COLUMNS = ("name", "r", "g", "b", "color", "id")
_COLUMN_ALIASES = {"red": "r", "green": "g", "blue": "b", "colour": "color"}
_ROBOFLOW_COLUMNS = {"pixel value": "id", "class": "name"}
_DELIMITERS = ",;\t"
_HEADER_ADVICE = "It needs a header row with 'name', and with 'r,g,b', 'color' (as #RRGGBB) or 'id'."
_GOLDEN_ANGLE_TURNS = 0.381966


@dataclass(frozen=True)
class ClassRow:
    """An entry of a class table.

    Attributes:
        position: Where it is in its file, such as ``line 3``.
        name: The name of its class.
        color: Its color in masks, or None.
        stored_id: Its id in masks, or None.
    """

    position: str
    name: str
    color: Color | None
    stored_id: int | None

    @property
    def key(self) -> str:
        """The name in the form that identifies a class."""
        return normalize_class_name(self.name)


class ClassTable(NamedTuple):
    """The classes of a data set's labels.

    Attributes:
        path: The file or directory that they were read from.
        classes: The names and display colors.
        coding: How the labels store them.
    """

    path: Path
    classes: Classes
    coding: LabelCoding

    @classmethod
    def from_csv(cls, path: Path) -> Self:
        """Read ``path`` with :func:`read_class_table`."""
        return cls(path, *read_class_table(path))


def read_class_table(path: Path) -> tuple[Classes, LabelCoding]:
    """Read a CSV file with the columns ``name`` and ``r,g,b``, ``color`` or ``id``.

    Classes are numbered in row order. Rows with the same name form one class.

    Returns:
        The classes, and how the masks store them.

    Raises:
        UserError: The file is unreadable or malformed, or two classes have the same color or id.
    """
    rows = [_parse_row(path, line_number, cells) for line_number, cells in _read_rows(path)]
    return build_class_table(path, rows)


def build_class_table(path: Path, rows: list[ClassRow]) -> tuple[Classes, LabelCoding]:
    """Number the classes in row order, and map each row's color and id to its class.

    Args:
        path: The file of the rows, for error messages.
        rows: The entries. Those with the same name form one class.

    Raises:
        UserError: There are too few or too many classes, or two have the same color or id.
    """
    names_by_key: dict[str, str] = {}
    for row in rows:
        if row.key not in IGNORED_NAMES:
            names_by_key.setdefault(row.key, sanitize_class_name(row.name))
    class_count = len(names_by_key)
    if not 2 <= class_count <= MAX_CLASSES:
        raise UserError(
            f"{path} names {class_count} classes. Give from 2 to {MAX_CLASSES}, including the background."
        )

    labels_by_key = {key: label for label, key in enumerate(names_by_key)}
    row_labels = [labels_by_key.get(row.key, IGNORE_INDEX) for row in rows]
    labels_by_color = _map_values_to_labels(path, "color", rows, [row.color for row in rows], row_labels)
    labels_by_id = _map_values_to_labels(path, "id", rows, [row.stored_id for row in rows], row_labels)
    # With two classes, 255 is as likely to be the foreground as to be ignored, so the table must list it.
    if labels_by_id and class_count > 2:
        labels_by_id.setdefault(IGNORE_INDEX, IGNORE_INDEX)

    first_colors = {label: color for color, label in reversed(labels_by_color.items())}
    colors = tuple(first_colors.get(label) or make_display_color(label) for label in range(class_count))
    advice = f"Add it to {path}, in a row of its class or in a row named 'ignore'."
    coding = LabelCoding(tuple(labels_by_color.items()), tuple(labels_by_id.items()), advice=advice)
    return Classes(tuple(names_by_key.values()), colors), coding


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the cells by column of each non-empty row below the header."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes. Give one row for each class.")
        text = path.read_text(encoding="utf-8-sig")
        tables = [
            list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
            for delimiter in _DELIMITERS
        ]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path}: {error}. Save it as CSV in UTF-8.") from error
    for table in tables:
        rows = [
            (line_number, list(map(sanitize_class_name, cells))) for line_number, cells in enumerate(table, 1)
        ]
        for line_number, cells in rows:
            header = [_COLUMN_ALIASES.get(cell.lower(), cell.lower()) for cell in cells]
            if not _is_header(header) and _ROBOFLOW_COLUMNS.keys() <= set(header):
                header = [_ROBOFLOW_COLUMNS.get(cell, cell) for cell in header]
            if _is_header(header):
                data_rows = [row for row in rows[line_number:] if any(row[1])]
                return _map_cells_to_columns(path, header, data_rows)
    raise UserError(f"{path} is not a class table. {_HEADER_ADVICE}")


def _is_header(cells: list[str]) -> bool:
    return "name" in cells and ("color" in cells or "id" in cells or {"r", "g", "b"}.issubset(cells))


def _map_cells_to_columns(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise UserError(f"{path} has the column '{column}' twice. Remove one.")
    for line_number, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line_number}: more cells than the header's {len(header)}. "
                "Quote names that contain commas."
            )
    return [(line_number, dict(zip(header, cells, strict=False))) for line_number, cells in rows]


def _parse_row(path: Path, line_number: int, cells: dict[str, str]) -> ClassRow:
    location = f"{path}, line {line_number}"
    color = _parse_color(cells, location)
    stored_id = _parse_integer(cells, "id", _MAX_STORED_ID, location) if cells.get("id") else None
    name = cells.get("name")
    if not name:
        raise UserError(f"{location}: the name is empty. Name the class, or write 'ignore'.")
    if color is None and stored_id is None:
        raise UserError(f"{location}: '{name}' has no color and no id. Give one, or remove the row.")
    return ClassRow(f"line {line_number}", name, color, stored_id)


def _parse_color(cells: dict[str, str], location: str) -> Color | None:
    if any(cells.get(channel) for channel in "rgb"):
        red, green, blue = (_parse_integer(cells, channel, 255, location) for channel in "rgb")
        return red, green, blue
    text = cells.get("color")
    if not text:
        return None
    if not re.fullmatch(r"#?[0-9a-fA-F]{6}", text):
        raise UserError(f"{location}: color is '{text}'. Give six hexadecimal digits, such as #3C1098.")
    red, green, blue = bytes.fromhex(text.removeprefix("#"))
    return red, green, blue


def _parse_integer(cells: dict[str, str], column: str, maximum: int, location: str) -> int:
    text = cells.get(column, "")
    # 1.000 is rejected, because it means 1000 in some locales.
    is_number = re.fullmatch(r"\d+(\.0{1,2}|(\.\d+)?[eE]\+?\d+)?", text)
    if not is_number or not float(text).is_integer() or float(text) > maximum:
        raise UserError(f"{location}: {column} is '{text}'. Give an integer from 0 to {maximum}.")
    return int(float(text))


def _map_values_to_labels[Value](
    path: Path, column: str, rows: list[ClassRow], values: list[Value | None], labels: list[int]
) -> dict[Value, int]:
    """Map each row's color or id to its class id, and reject a value that two classes use."""
    labels_by_value: dict[Value, int] = {}
    for row, value, label in zip(rows, values, labels, strict=True):
        if value is not None and labels_by_value.setdefault(value, label) != label:
            raise UserError(
                f"{path}, {row.position}: '{row.name}' has the {column} {value}, "
                f"like '{rows[values.index(value)].name}'. Give each class a distinct {column}."
            )
    return labels_by_value


def make_display_color(label: int) -> Color:
    """Return a color for a class that has none. The hues of consecutive labels are a golden angle apart."""
    hue = label * _GOLDEN_ANGLE_TURNS % 1
    brightness = 0.95 - 0.2 * (label % 3)
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.75, brightness)
    return round(red * 255), round(green * 255), round(blue * 255)
