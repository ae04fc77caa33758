"""Reads annotation files as text, JSON, XML or tables of numbers, with errors that name the file."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lxml import etree

from uavseg.errors import UserError
from uavseg.structures import Color

_VALUES_PER_BOX = 4
_COMMENT = re.compile(r"#+(\s.*)?$")


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it in that encoding.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def read_lines(path: Path) -> list[str]:
    """Return the non-empty lines of a text file, stripped of surrounding whitespace."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def load_json(path: Path) -> Any:
    """Parse a JSON file that another tool wrote."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Correct it, or export it again.") from error


def load_xml(path: Path) -> etree._Element:
    """Parse an XML file, and return its root. Tags are converted to lower case, without a namespace."""
    root = etree.fromstring(path.read_bytes().lstrip(), etree.XMLParser(remove_comments=True))
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


@contextmanager
def convert_parse_errors(location: object, format_name: str) -> Iterator[None]:
    """Convert the exceptions that malformed content causes in the block to ``UserError``.

    Args:
        location: The file, or a description of an entry and its file.
        format_name: The expected format.
    """
    try:
        yield
    except (
        AttributeError, LookupError, OSError, OverflowError, TypeError, ValueError, etree.XMLSyntaxError
    ) as error:  # fmt: skip
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"Cannot read {location} as {format_name}: {cause}. Correct it, or export it again."
        ) from error


def parse_class_name(value: object) -> str:
    """Convert a JSON value to a class name. ``null`` is an empty name."""
    return "" if value is None else str(value)


def parse_hex_color(text: object) -> Color | None:
    """Parse ``#RRGGBB``. Return None for anything else, because a display color is optional."""
    if not isinstance(text, str) or not re.fullmatch(r"#[0-9a-fA-F]{6}", text.strip()):
        return None
    red, green, blue = bytes.fromhex(text.strip()[1:])
    return red, green, blue


def read_number_table(path: Path) -> list[tuple[int, list[float]]]:
    """Parse a table whose values are separated by whitespace, commas or semicolons.

    Returns:
        The 1-based line number and the values of each row. A blank row has no values. Comment lines are
        omitted, and so are all lines up to the last header line above the data.

    Raises:
        UserError: A data row has a cell that is not a number.
    """
    rows: list[tuple[int, list[float]]] = []
    has_data = False
    for line_number, raw_line in enumerate(read_text(path).splitlines(), 1):
        line = _COMMENT.sub("", raw_line)
        if line != raw_line and not line.strip():
            continue
        cells = _split_cells(line)
        values = [_parse_number(cell) for cell in cells]
        numbers = [value for value in values if value is not None]
        if None not in values:
            rows.append((line_number, numbers))
            has_data = has_data or bool(numbers)
        elif not has_data and len(numbers) < _VALUES_PER_BOX - 1:
            rows.clear()
        else:
            cell = cells[values.index(None)]
            raise UserError(f"{path}, line {line_number}: '{cell}' is not a number. Correct it.")
    return rows


def _split_cells(line: str) -> list[str]:
    """Split a row. If another character separates the cells, a comma inside a cell is a decimal comma."""
    cells = re.findall(r'[^\s;"]+', line)
    if len(cells) < _VALUES_PER_BOX or any(cell.strip(",") != cell for cell in cells):
        return re.findall(r'[^\s;",]+', line)
    return cells


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
