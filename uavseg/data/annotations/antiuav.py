"""Single-object tracking annotations: the Anti-UAV releases, and the tracking set of DUT-Anti-UAV."""

import os
import re
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.objects import OBJECTS_FILE_NAME, read_object_file
from uavseg.data.annotations.path_names import (
    MODALITY_BY_SPELLING,
    filter_scene_names,
    get_natural_sort_key,
    is_distinctive_name,
    parse_modality,
    parse_split,
)
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation
from uavseg.data.annotations.text_files import load_json, read_number_table
from uavseg.data.annotations.video_length import count_video_frames
from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from uavseg.structures import DRONE_CLASS_NAME

ANTIUAV_LAYOUT = (
    "a directory for each sequence, with a video or frames and their boxes, "
    "such as infrared.mp4 and infrared.json, or 000001.jpg… and IR_label.json"
)
_LABEL_SUFFIX = re.compile(r"_(label|gt)$")

type _Row = list[AnnotatedBox] | None
"""The boxes of a frame, or None for a blank row."""


class _SequenceSource(NamedTuple):
    """A video file, for which ``images`` is None, or a directory of ``images``."""

    path: Path
    images: list[Path] | None

    @property
    def name(self) -> str:
        return self.path.stem if self.images is None else _get_directory_name(self.path)

    @property
    def sequence_name(self) -> str:
        """``name``, or the parent directory's name if ``name`` is generic, like ``infrared`` or ``img``."""
        return self.name if is_distinctive_name(self.name) else _get_directory_name(self.path.parent)


def read_antiuav(
    tree: FileTree, report: AnnotationReport, *, all_objects: bool = False
) -> list[FrameAnnotation]:
    """Read every video or directory of frames that has an annotation file with one row for each frame.

    Args:
        tree: The files of the source.
        report: Receives the sequences without an annotation file.
        all_objects: Whether to read the ``objects.json`` of each sequence that has one. Its boxes have
            normalized class names. If it has the class ``drone``, it replaces the single-object file.

    Returns:
        All frames of each sequence in order. An object without a location has an invalid box.

    Raises:
        UserError: An annotation file is malformed or ambiguous, or its row count is not the frame count.
    """
    annotation_files = _AnnotationFileIndex(tree)
    sources = _find_sources(tree)
    name_counts = Counter((source.name, source.sequence_name) for source in sources)
    object_files = _find_object_files(tree, sources) if all_objects else {}
    frames = []
    used_files = set()
    for source in sources:
        annotation_file = annotation_files.find_file(source)
        rows = None
        if annotation_file is not None and annotation_file not in used_files:
            rows = _read_rows(annotation_file)
        frame_boxes = None
        if annotation_file is not None and rows is not None:
            used_files.add(annotation_file)
            frame_boxes = _align_rows(source, annotation_file, rows)
        if source.path in object_files:
            frame_boxes = _merge_objects(source, object_files[source.path], frame_boxes)
        if frame_boxes is None:
            report.add_skipped(source.path, "it has no file with a box for each frame")
            continue
        sequence = source.sequence_name
        if name_counts[source.name, sequence] > 1:
            scene_names = filter_scene_names(tree.get_directory_names(source.path))
            sequence = "-".join([*(name for name in scene_names if name != sequence), sequence])
        split = parse_split(tree.get_directory_names(source.images[0] if source.images else source.path))
        modality = parse_modality([_parse_source_name(annotation_file or source.path), source.name])
        for position, boxes in enumerate(frame_boxes):
            path = source.images[position] if source.images else source.path
            frame_index = None if source.images else position
            frames.append(
                FrameAnnotation(path, boxes, sequence, sequence, position, frame_index, split, modality)
            )
    return frames


def _get_directory_name(directory: Path) -> str:
    """Return the last component of the absolute path, so that ``.`` and ``..`` have a name too."""
    return Path(os.path.normpath(directory.absolute())).name


def _find_sources(tree: FileTree) -> list[_SequenceSource]:
    """Return the videos, then the directories of frames. A directory replaces a video of the same stem."""
    images_by_directory: dict[Path, list[Path]] = defaultdict(list)
    videos = []
    for path in tree.list_files(IMAGE_SUFFIXES | VIDEO_SUFFIXES):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            videos.append(path)
        else:
            images_by_directory[path.parent].append(path)
    sources = [
        _SequenceSource(video, None) for video in videos if video.with_suffix("") not in images_by_directory
    ]
    for directory, images in images_by_directory.items():
        images.sort(key=lambda image: get_natural_sort_key(image.name))
        sources.append(_SequenceSource(directory, images))
    return sources


def _find_object_files(tree: FileTree, sources: list[_SequenceSource]) -> dict[Path, Path]:
    """Map the path of each source to the ``objects.json`` among its frames or next to it.

    Raises:
        UserError: A file is next to several sources.
    """
    files = {
        path.parent: path for path in tree.list_files({".json"}) if path.name.lower() == OBJECTS_FILE_NAME
    }
    source_by_file: dict[Path, Path] = {}
    for source in sources:
        path = files.get(source.path) or files.get(source.path.parent)
        if path is not None and source_by_file.setdefault(path, source.path) != source.path:
            raise UserError(
                f"{path} could describe {source_by_file[path]} or {source.path}. "
                "Move each sequence and its annotation files to a directory of its own."
            )
    return {source_path: path for path, source_path in source_by_file.items()}


def _merge_objects(
    source: _SequenceSource, object_file: Path, drone_boxes: list[list[AnnotatedBox]] | None
) -> list[list[AnnotatedBox]] | None:
    """Return the boxes of ``object_file`` for each frame, and ``drone_boxes`` if it lacks that class."""
    boxes_by_class = read_object_file(object_file)
    if not boxes_by_class:
        return drone_boxes
    rows: list[_Row] = [list(chain(*boxes)) for boxes in zip(*boxes_by_class.values(), strict=True)]
    object_boxes = _align_rows(source, object_file, rows)
    if drone_boxes is None or DRONE_CLASS_NAME in boxes_by_class:
        return object_boxes
    return [drones + others for drones, others in zip(drone_boxes, object_boxes, strict=True)]


def _parse_source_name(annotation_file: Path) -> str:
    """Return ``infrared`` for IR_label.json, and ``video01`` for video01_gt.txt."""
    stem = _LABEL_SUFFIX.sub("", annotation_file.stem.lower())
    return MODALITY_BY_SPELLING.get(stem, stem)


class _AnnotationFileIndex:
    """The JSON and text files of a source, by the name of the sequence that they describe."""

    def __init__(self, tree: FileTree) -> None:
        self._by_location: dict[tuple[Path, str], Path] = {}
        self._text_files_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in [*tree.list_files({".json"}), *tree.list_files({".txt"})]:
            name = _parse_source_name(path)
            self._by_location.setdefault((path.parent, name), path)
            if path.suffix.lower() == ".txt" and name not in MODALITY_BY_SPELLING:
                self._text_files_by_name[name].append(path)

    def find_file(self, source: _SequenceSource) -> Path | None:
        """Return the file next to the source or among its frames, or else the only text file of its name."""
        name = MODALITY_BY_SPELLING.get(source.name.lower(), source.name.lower())
        is_modality = name in MODALITY_BY_SPELLING
        # The two cameras of a pair are not aligned, so one must not use the other's boxes.
        stems = (name, "groundtruth") if is_modality else (name, "infrared", "visible", "groundtruth")
        locations = [(source.path.parent, name), *((source.path, stem) for stem in stems)]
        if source.sequence_name != source.name and not is_modality:
            locations += [(source.path.parent, stem) for stem in stems]
        for location in locations:
            if location in self._by_location:
                return self._by_location[location]
        paths = self._text_files_by_name.get(name, [])
        if len(paths) > 1:
            raise UserError(f"Both {paths[0]} and {paths[1]} match the sequence {source.path}. Remove one.")
        return paths[0] if paths else None


def _read_rows(path: Path) -> list[_Row] | None:
    """Return the rows of a file, or None if it has no boxes, as in the test sets of the challenges."""
    if path.suffix.lower() == ".txt":
        return [
            _parse_row(f"{path}, line {line_number}", None, values) if values else None
            for line_number, values in read_number_table(path)
        ]
    content = load_json(path)
    rectangles = content.get("gt_rect") if isinstance(content, dict) else None
    if not isinstance(rectangles, list):
        return None
    flags = content.get("exist", [None] * len(rectangles))
    if not isinstance(flags, list) or len(flags) != len(rectangles):
        raise UserError(
            f"{path}: 'exist' and 'gt_rect' differ in length ('gt_rect' has {len(rectangles)} entries). "
            "Both must be lists with one entry for each frame."
        )
    return [
        _parse_row(f"{path}, frame {index}", flag, rectangle)
        for index, (flag, rectangle) in enumerate(zip(flags, rectangles, strict=True))
    ]


def _parse_row(location: str, exist_flag: Any, rectangle: Any) -> list[AnnotatedBox]:
    """Return the boxes of one frame. A flag of 0 overrides a box. Without a flag, size 0 means absence."""
    try:
        is_present = None if exist_flag is None else {0.0: False, 1.0: True}[float(exist_flag)]
        if is_present is False:
            return []
        box = _parse_rectangle(rectangle)
    except (KeyError, TypeError, ValueError) as error:
        flag_text = "" if exist_flag is None else f" with exist={exist_flag!r}"
        raise UserError(
            f"{location}: cannot read the box {rectangle}{flag_text}. "
            "A box is x, y, width and height, and exist is 0 or 1."
        ) from error
    if box is not None:
        return [box]
    return [AnnotatedBox.create_invalid()] if is_present else []


def _parse_rectangle(rectangle: Any) -> AnnotatedBox | None:
    if rectangle in (None, [], [0]):
        return None
    if not isinstance(rectangle, list):
        raise TypeError(f"expected a list, got {type(rectangle).__name__}")
    x, y, width, height = map(float, rectangle)
    return AnnotatedBox.from_size(x, y, width, height) if width > 0 or height > 0 else None


def _align_rows(source: _SequenceSource, annotation_file: Path, rows: list[_Row]) -> list[list[AnnotatedBox]]:
    """Return the boxes of each frame. A blank row gives an invalid box, unless it follows the last frame.

    Raises:
        UserError: The numbers of rows and frames differ.
    """
    row_count = len(rows)
    while row_count and rows[row_count - 1] is None:
        row_count -= 1
    valid_counts = range(row_count, len(rows) + 1)
    frame_count = len(source.images) if source.images else count_video_frames(source.path, valid_counts)
    if frame_count not in valid_counts:
        unit = "images" if source.images else "frames"
        blank_count = rows[:row_count].count(None)
        blank_rows = f" ({blank_count} of them as blank rows)" if blank_count else ""
        raise UserError(
            f"{source.path} has {frame_count} {unit}, but {annotation_file} describes {row_count} frames"
            f"{blank_rows}, so they cannot be paired. Give the file exactly one row for each frame, "
            "or move the sequence out of the source."
        )
    return [[AnnotatedBox.create_invalid()] if boxes is None else boxes for boxes in rows[:frame_count]]
