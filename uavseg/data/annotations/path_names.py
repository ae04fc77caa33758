"""Parses file and directory names: split, modality, scene and frame order."""

import re
from collections.abc import Sequence

from uavseg.data.index import SPLIT_BY_SPELLING
from uavseg.data.layouts.search import SPLIT_SPELLINGS

SPLITS = tuple(SPLIT_SPELLINGS)
MODALITY_BY_SPELLING = {
    "infrared": "infrared",
    "ir": "infrared",
    "thermal": "infrared",
    "visible": "visible",
    "rgb": "visible",
}
_SPLIT_NAME = re.compile(
    rf"(?:track\d_|obj_)?({'|'.join(SPLIT_BY_SPELLING)})(?:-dev|-challenge|_data|[_-]?set|\d{{4}})?"
)
_FILE_TYPE_DIRECTORY = re.compile(
    r"(jpeg)?images?|imgs?|frames|labels?|xmls?|txts?|annotations?|annos?|imagesets|main"
)
_MASK_DIRECTORY = re.compile(r"segmentation(class|object)?(aug)?|(\w+[_-])?masks?|labels?|annotations?|gt")


def parse_split(names: Sequence[str]) -> str | None:
    """Return the split of the last name that denotes one, such as ``valid`` or ``train2017``."""
    for name in reversed(names):
        if match := _SPLIT_NAME.fullmatch(name.lower()):
            return SPLIT_BY_SPELLING[match[1]]
    return None


def parse_modality(names: Sequence[str]) -> str | None:
    """Return the modality of the last name that denotes one, such as ``IR`` or ``rgb``."""
    for name in reversed(names):
        if modality := MODALITY_BY_SPELLING.get(name.lower()):
            return modality
    return None


def is_file_type_directory(name: str) -> bool:
    """Return whether a directory name denotes only a file type, such as ``images`` or ``Annotations``."""
    return bool(_FILE_TYPE_DIRECTORY.fullmatch(name.lower()))


def filter_scene_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return the names that denote neither a split, a modality nor a file type."""
    return tuple(
        name
        for name in names
        if not (is_file_type_directory(name) or parse_split([name]) or parse_modality([name]))
    )


def is_distinctive_name(name: str) -> bool:
    """Return whether a name denotes a scene or a split, unlike ``infrared`` or ``img``."""
    return bool(filter_scene_names([name]) or parse_split([name]))


def is_mask_path(directories: Sequence[str]) -> bool:
    """Return whether images below these directories are masks, as in VOC's ``SegmentationClass``."""
    for directory in reversed(directories):
        if _MASK_DIRECTORY.fullmatch(directory.lower()):
            return True
        if is_file_type_directory(directory):
            return False
    return False


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that orders ``frame2`` before ``frame10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
