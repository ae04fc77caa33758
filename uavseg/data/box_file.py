"""The reader for the ``boxes.json`` of a drone data set."""

import json
import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from uavseg.data.index import SPLIT_BY_SPELLING
from uavseg.errors import UserError
from uavseg.io.discovery import normalize_file_name
from uavseg.structures import Boxes
from uavseg.utils.files import check_format_version

BOXES_FORMAT = 1
_FORMAT_ADVICE = 'Give each image a list of [x, y, w, h]: {"input/val/a/1.jpg": [[4, 5, 9, 6]]}.'


@dataclass(frozen=True, eq=False)
class BoxFile:
    """A JSON file that maps image paths, relative to the data set root, to boxes. It is read on first use."""

    path: Path

    def get_boxes(self, image_path: str) -> Boxes | None:
        """Return the boxes of an image, or None if the file has no entry for its relative path.

        Raises:
            UserError: The file is unreadable or malformed.
        """
        return self._boxes_by_image.get(_make_image_key(image_path))

    @cached_property
    def _boxes_by_image(self) -> dict[tuple[str, str], Boxes]:
        entries = self._read_entries()
        self._check_entries(entries)
        names_by_key: dict[tuple[str, str], str] = {}
        for name, boxes in entries.items():
            first_name = names_by_key.setdefault(_make_image_key(name), name)
            if entries[first_name] != boxes:
                raise UserError(
                    f"{self.path} has two entries for one image, '{first_name}' and '{name}'. Remove one."
                )
        return {key: entries[name] for key, name in names_by_key.items()}

    def _read_entries(self) -> dict[str, Any]:
        """Parse the file, check its format version, and return the other entries."""
        try:
            entries = json.loads(self.path.read_bytes(), object_pairs_hook=_reject_conflicting_keys)
        except (OSError, ValueError, RecursionError) as error:
            raise UserError(f"Cannot read {self.path}: {error}. {_FORMAT_ADVICE}") from error
        if not isinstance(entries, dict):
            raise UserError(f"{self.path} is not a JSON object that maps images to boxes. {_FORMAT_ADVICE}")
        version = entries.pop("format", 1)
        if not re.fullmatch(r"\d+(\.0)?", repr(version)):
            raise UserError(f"{self.path} has the format {version!r}. Give an integer, without quotes.")
        check_format_version(self.path, int(version), BOXES_FORMAT)
        return entries

    def _check_entries(self, entries: dict[str, Any]) -> None:
        directory = self.path.parent
        if entries and not any(Path(directory, _normalize_path(name)).exists() for name in entries):
            raise UserError(
                f"{self.path} names none of the images in {directory}. "
                f"Its first entry is '{next(iter(entries))}'. {_FORMAT_ADVICE}"
            )
        for name, boxes in entries.items():
            if not isinstance(boxes, list) or not all(map(_is_box, boxes)):
                raise UserError(f"{self.path} has {json.dumps(boxes)[:80]} for '{name}'. {_FORMAT_ADVICE}")


def _reject_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. By default, ``json`` would keep the last value of a repeated key."""
    entries: dict[str, Any] = {}
    for name, value in pairs:
        if entries.setdefault(name, value) != value:
            raise ValueError(f"it has two entries for '{name}'")
    return entries


def _normalize_path(image_path: str) -> str:
    return image_path.strip().replace("\\", "/").removeprefix("./")


def _make_image_key(image_path: str) -> tuple[str, str]:
    """Return the canonical split name and the path below it, ignoring case and Unicode form."""
    split, _, relative_path = (
        normalize_file_name(_normalize_path(image_path)).removeprefix("input/").partition("/")
    )
    return SPLIT_BY_SPELLING.get(split, split), relative_path


def _is_box(value: Any) -> bool:
    if not isinstance(value, list) or len(value) != 4 or not {int, float}.issuperset(map(type, value)):
        return False
    return min(value[2:]) > 0 and math.isfinite(sum(value))
