"""Atomic file writes, versioned JSON files, and CSV escaping."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uavseg.errors import UserError

_PARTIAL_FILE_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds, and is deleted otherwise.

    The temporary file has the directory and suffix of ``path``. Missing parent directories are created.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_PARTIAL_FILE_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # The error of a failed write() has no file name, and the temporary name means nothing to the user.
        if error.errno is not None and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of a killed process. The caller must hold the directory's lock."""
    for path in directory.glob(f"{_PARTIAL_FILE_PREFIX}*"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically.

    Args:
        path: The file to create or replace.
        text: The content. Line endings are not translated, and surrogates are backslash-escaped.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Any) -> None:
    """Write an indented JSON file atomically.

    Args:
        path: The file to create or replace.
        content: A JSON-serializable value without NaN or infinity.
    """
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, supported_format: int, *, required: Iterable[str] = ()) -> dict[str, Any]:
    """Read a JSON object whose ``format`` key holds its format version.

    Args:
        path: The file to read.
        supported_format: The highest format version that the caller can read.
        required: Keys that must have a non-empty value.

    Raises:
        UserError: If the file is malformed, has a newer format, or lacks a required key.
    """
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content["format"], supported_format)
        for key in required:
            if not content.get(key):
                raise ValueError(f"it lacks '{key}'")
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it and run again.") from error
    return content


def check_format_version(path: Path, version: int, supported_version: int) -> None:
    """Raise ``UserError`` if a file was written in a newer format than this release supports.

    Args:
        path: The file to name in the error.
        version: The format version stored in the file.
        supported_version: The highest version that the caller can read.
    """
    if version > supported_version:
        raise UserError(
            f"{path} has format {version}, but this uavseg reads formats up to {supported_version}. "
            "Upgrade uavseg."
        )


def escape_csv_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would otherwise evaluate as a formula."""
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
