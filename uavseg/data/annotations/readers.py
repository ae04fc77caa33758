"""Reads a directory of annotations in any supported format, and selects the classes."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from uavseg.data.annotations.antiuav import ANTIUAV_LAYOUT, read_antiuav
from uavseg.data.annotations.coco import read_coco
from uavseg.data.annotations.cvat import read_cvat_shapes
from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.label_studio import read_label_studio_shapes
from uavseg.data.annotations.labelme import read_labelme_shapes
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation, ShapeExport
from uavseg.data.annotations.text_files import convert_parse_errors
from uavseg.data.annotations.voc import read_voc
from uavseg.data.annotations.yolo import read_yolo
from uavseg.errors import UserError
from uavseg.structures import normalize_class_name

_MAX_BOXES_PER_FRAME = 1000
_MAX_LISTED_CLASSES = 20


class _AnnotationFormat(NamedTuple):
    read: Callable[[FileTree, AnnotationReport], list[FrameAnnotation]]
    layout: str


def _read_shape_bounds(
    read_shapes: Callable[[FileTree, AnnotationReport], ShapeExport], tree: FileTree, report: AnnotationReport
) -> list[FrameAnnotation]:
    """Read shapes, and give each frame their bounding boxes. A shape without an area has no usable box."""
    frames = read_shapes(tree, report).frames
    for frame in frames:
        for shape in frame.shapes:
            with convert_parse_errors(f"{shape.name} of {frame.annotation_file}", "a shape"):
                if shape.geometry is None:
                    frame.boxes.append(AnnotatedBox.create_invalid(shape.class_name))
                else:
                    frame.boxes.append(AnnotatedBox(*shape.geometry.compute_bounds(), shape.class_name))
    return frames


_FORMATS = {
    "antiuav": _AnnotationFormat(read_antiuav, ANTIUAV_LAYOUT),
    "voc": _AnnotationFormat(read_voc, "images, and an XML file of the same name for each"),
    "yolo": _AnnotationFormat(read_yolo, "images, and a text file of the same name for each"),
    "coco": _AnnotationFormat(read_coco, "images, and JSON files that list them with their boxes"),
    "labelme": _AnnotationFormat(
        partial(_read_shape_bounds, read_labelme_shapes), "images, and a JSON file for each"
    ),
    "cvat": _AnnotationFormat(
        partial(_read_shape_bounds, read_cvat_shapes), "images, and the XML file of 'CVAT for images'"
    ),
    "label_studio": _AnnotationFormat(
        partial(_read_shape_bounds, read_label_studio_shapes), "images, and a JSON file of tasks"
    ),
}


def read_annotations(
    root: Path,
    box_format: str,
    report: AnnotationReport,
    *,
    classes: Sequence[str] = (),
    excluded_directory: Path | None = None,
) -> list[FrameAnnotation]:
    """Read all annotated frames below a directory.

    Args:
        root: The directory with the images or videos and their annotation files.
        box_format: A value of ``--format``, such as ``coco``.
        report: Receives warnings and the skipped files and frames.
        classes: The classes whose boxes are returned. Required if the source has more than one.
        excluded_directory: A directory that is not read, even if it is below ``root``.

    Returns:
        The frames whose selected boxes are all valid, with the splits that the source declares.

    Raises:
        UserError: A file is malformed, ``classes`` does not fit the source, or no frame remains.
    """
    read, layout = _FORMATS[box_format]
    if not root.is_dir():
        raise UserError(f"{root} is not a directory. Pass the directory that contains {layout}.")
    frames = read(FileTree(root, excluded_directory), report)
    frames = _filter_classes(frames, classes, report)
    if not frames:
        cause = " ".join([f"{root} has no frames with {box_format} boxes.", *report.format_messages()[:2]])
        raise UserError(f"{cause} The expected layout is {layout}. Check the directory and --format.")
    return frames


def _filter_classes(
    frames: list[FrameAnnotation], classes: Sequence[str], report: AnnotationReport
) -> list[FrameAnnotation]:
    """Remove the boxes of other classes in place, and return the frames without an invalid box."""
    counts = Counter(normalize_class_name(box.class_name) for frame in frames for box in frame.boxes)
    class_list = ", ".join(f"'{name}' ({count})" for name, count in counts.most_common(_MAX_LISTED_CLASSES))
    selected_keys = {normalize_class_name(name) for name in classes}
    if not selected_keys and len(counts) > 1:
        raise UserError(
            f"The boxes have several classes: {class_list}. Select each drone class with --class NAME. "
            "The others become background."
        )
    if missing_keys := selected_keys - set(counts):
        raise UserError(
            f"No box has the class '{min(missing_keys)}'. "
            f"The boxes have {class_list or 'no class'}. Check --class."
        )
    valid_frames = []
    for frame in frames:
        if selected_keys:
            frame.boxes = [
                box for box in frame.boxes if normalize_class_name(box.class_name) in selected_keys
            ]
        if len(frame.boxes) > _MAX_BOXES_PER_FRAME:
            raise UserError(
                f"{frame} has {len(frame.boxes)} boxes, but more than {_MAX_BOXES_PER_FRAME} boxes "
                "in a frame are not supported. Check its annotation file."
            )
        if all(box.is_valid for box in frame.boxes):
            valid_frames.append(frame)
        else:
            report.add_skipped(frame, "a target has no usable box")
    return valid_frames
