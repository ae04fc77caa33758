"""``objects.json``: the boxes of every object in a sequence, by class and frame."""

from pathlib import Path
from typing import Any

from uavseg.data.annotations.structures import AnnotatedBox
from uavseg.data.annotations.text_files import load_json
from uavseg.errors import UserError
from uavseg.structures import normalize_class_name

OBJECTS_FILE_NAME = "objects.json"
_FORMAT_HINT = (
    "Each class needs a list with one entry for each frame, and each entry is a list of "
    '[x, y, width, height], as in {"drone": [[[10, 20, 8, 6]], []], "bird": [[], []]}.'
)


def read_object_file(path: Path) -> dict[str, list[list[AnnotatedBox]]]:
    """Read an ``objects.json`` file.

    Returns:
        By normalized class name, the boxes of each frame. All classes have the same number of frames.
        A box without an area is invalid.

    Raises:
        UserError: The file is malformed, or its classes differ in their number of frames.
    """
    content = load_json(path)
    if not isinstance(content, dict) or not all(isinstance(frames, list) for frames in content.values()):
        raise UserError(f"{path} does not map class names to lists. {_FORMAT_HINT}")
    if len({len(frames) for frames in content.values()}) > 1:
        lengths = ", ".join(f"'{name}' has {len(frames)}" for name, frames in content.items())
        raise UserError(f"{path}: the classes differ in their number of frames ({lengths}). {_FORMAT_HINT}")
    boxes_by_class = {}
    for name, frames in content.items():
        class_name = normalize_class_name(name)
        if class_name in boxes_by_class:
            raise UserError(f"{path} lists the class '{class_name}' twice. Merge its entries.")
        boxes_by_class[class_name] = [
            _parse_frame(f"{path}, class '{name}', frame {index}", entry, class_name)
            for index, entry in enumerate(frames)
        ]
    return boxes_by_class


def _parse_frame(location: str, entry: Any, class_name: str) -> list[AnnotatedBox]:
    try:
        if not isinstance(entry, list) or not all(isinstance(rectangle, list) for rectangle in entry):
            raise TypeError("expected a list of lists")
        return [
            AnnotatedBox.from_size(float(x), float(y), float(width), float(height), class_name)
            for x, y, width, height in entry
        ]
    except (OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{location}: cannot read the boxes {entry}. {_FORMAT_HINT}") from error
