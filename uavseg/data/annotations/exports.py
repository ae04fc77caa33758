"""Detects which annotation tool exported a directory, and reads it as a segmentation data set."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from uavseg.data.annotations import mask_exports
from uavseg.data.annotations.coco import read_coco_shapes
from uavseg.data.annotations.cvat import read_cvat_shapes
from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.label_studio import read_label_studio_shapes
from uavseg.data.annotations.labelme import read_labelme_shapes
from uavseg.data.annotations.path_names import is_file_type_directory, parse_split
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.shape_exports import build_shape_samples, describe_suspicious_shapes
from uavseg.data.annotations.structures import ShapeExport
from uavseg.data.annotations.yolo import read_yolo_shapes
from uavseg.data.index import Sample
from uavseg.data.labels import LabelCoding
from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES
from uavseg.structures import Classes


@dataclass(frozen=True)
class AnnotationExport:
    """The classes and samples of an export.

    Attributes:
        classes: The class names and display colors.
        coding: How mask files store the classes.
        samples: All labeled images, whose names are unique within a split.
        splits: The split of each image for which the export declares one.
        notes: Messages for the user. The first names the format and its rules.
    """

    classes: Classes
    coding: LabelCoding
    samples: list[Sample]
    splits: dict[Path, str]
    notes: list[str]


class _MaskFormat(NamedTuple):
    title: str
    find_files: Callable[[FileTree], Iterable[Path]]
    read: Callable[[FileTree, list[str]], mask_exports.MaskExport]


class _ShapeFormat(NamedTuple):
    title: str
    find_files: Callable[[FileTree], Iterable[Path]]
    read: Callable[[FileTree, AnnotationReport], ShapeExport]
    rules: str
    draws_largest_first: bool = False
    needs_outlines: bool = False


def _find_matching_files(suffix: str, patterns: tuple[bytes, ...], tree: FileTree) -> Iterable[Path]:
    """Yield the files that contain all regular expressions, which is much faster than parsing them."""
    for path in tree.list_files({suffix}):
        # Without NUL bytes, UTF-16 matches too, and gets the reader's message about the encoding.
        content = path.read_bytes().replace(b"\0", b"")
        if all(re.search(pattern, content) for pattern in patterns):
            yield path


def _find_yolo_files(tree: FileTree) -> Iterable[Path]:
    """Yield the text files that have the stem of an image, and a row of a class index and fractions."""
    image_stems = {path.stem.lower() for path in tree.list_files(IMAGE_SUFFIXES)}
    row_pattern = rb"(?m)^[^\w\n]*\d+(?:\.0*)?(?:[ \t,;]+-?\d*[.,]?\d+(?:[eE][-+]?\d+)?){4}"
    return (
        path
        for path in _find_matching_files(".txt", (row_pattern,), tree)
        if path.stem.lower() in image_stems
    )


_FORMATS: dict[str, _MaskFormat | _ShapeFormat] = {
    "voc": _MaskFormat("Pascal VOC masks", mask_exports.find_voc_masks, mask_exports.read_voc_masks),
    "roboflow": _MaskFormat(
        "Roboflow masks", mask_exports.find_roboflow_masks, mask_exports.read_roboflow_masks
    ),
    "supervisely": _MaskFormat(
        "Supervisely masks", mask_exports.find_supervisely_masks, mask_exports.read_supervisely_masks
    ),
    "coco": _ShapeFormat(
        "COCO",
        partial(_find_matching_files, ".json", (b'"file_name"', b'"images"')),
        read_coco_shapes,
        "A later annotation covers an earlier one. The polygons of an annotation are united, so only "
        "run-length masks have holes",
        needs_outlines=True,
    ),
    "yolo": _ShapeFormat(
        "YOLO segmentation",
        _find_yolo_files,
        read_yolo_shapes,
        "A smaller polygon covers a larger one. A hole is part of the outline that surrounds it",
        draws_largest_first=True,
        needs_outlines=True,
    ),
    "labelme": _ShapeFormat(
        "LabelMe JSON",
        partial(_find_matching_files, ".json", (b'"shapes"', b'"imagePath"')),
        read_labelme_shapes,
        "A later shape covers an earlier one. A shape of the class _background_ makes a hole, and one of "
        "__ignore__ is ignored",
    ),
    "cvat": _ShapeFormat(
        "CVAT XML",
        partial(_find_matching_files, ".xml", (rb"<annotations[\s>]", rb"<(image|track)\s")),
        read_cvat_shapes,
        "A shape with a higher z_order, or else a later one, covers the other. Masks have holes, and a "
        "shape of the class background makes one",
    ),
    "label_studio": _ShapeFormat(
        "Label Studio JSON",
        partial(_find_matching_files, ".json", (b'"original_width"', b'labels"')),
        read_label_studio_shapes,
        "A later region covers an earlier one. Brush masks have holes where they were erased",
    ),
}


def read_export(root: Path, format_name: str | None = None) -> AnnotationExport | None:
    """Read the export below a directory, without decoding an image or drawing a shape.

    Args:
        root: The directory to search recursively.
        format_name: The value of ``dataset.format``. None detects the format.

    Returns:
        The export, or None if ``format_name`` is None and no format is detected.

    Raises:
        UserError: The format is unknown or ambiguous, a file is malformed, or no image has labels.
    """
    tree = FileTree(root)
    export_format = _select_format(tree, format_name)
    if export_format is None:
        return None
    if isinstance(export_format, _MaskFormat):
        export = _read_mask_export(tree, export_format)
    else:
        export = _read_shape_export(tree, export_format)
    if not export.samples:
        cause = " ".join([f"{root} has {export_format.title}, but no labeled image.", *export.notes[1:4]])
        raise UserError(f"{cause} Export again with the images, or copy them below that directory.")
    return replace(export, samples=_rename_samples(tree, export))


def _select_format(tree: FileTree, format_name: str | None) -> _MaskFormat | _ShapeFormat | None:
    if format_name is not None and format_name not in _FORMATS:
        raise UserError(f"dataset.format={format_name} is unknown. Choose from: {', '.join(_FORMATS)}.")
    examples = {
        name: path
        for name, export_format in _FORMATS.items()
        if format_name in (None, name) and (path := next(iter(export_format.find_files(tree)), None))
    }
    if len(examples) > 1:
        found = " and ".join(f"{_FORMATS[name].title} ({path})" for name, path in examples.items())
        options = " or ".join(f"dataset.format={name}" for name in examples)
        raise UserError(f"{tree.root} is ambiguous: it has {found}. Choose one with {options}.")
    if format_name is not None and not examples:
        raise UserError(
            f"dataset.format={format_name}, but {tree.root} has no {_FORMATS[format_name].title}. "
            "Check the root, or remove that setting to detect the format."
        )
    return _FORMATS[next(iter(examples))] if examples else None


def _read_mask_export(tree: FileTree, export_format: _MaskFormat) -> AnnotationExport:
    notes: list[str] = []
    table, samples, listed_splits = export_format.read(tree, notes)
    splits = {
        sample.image: split
        for sample in samples
        if (split := listed_splits.get(sample.image) or parse_split(tree.get_directory_names(sample.image)))
    }
    summary = (
        f"Reading {tree.root} as {export_format.title}, with the classes of {table.path}. The tool has "
        "already resolved holes, overlaps and unannotated pixels."
    )
    return AnnotationExport(table.classes, table.coding, samples, splits, [summary, *notes])


def _read_shape_export(tree: FileTree, export_format: _ShapeFormat) -> AnnotationExport:
    report = AnnotationReport()
    export = export_format.read(tree, report)
    classes, samples = build_shape_samples(export, draws_largest_first=export_format.draws_largest_first)
    shapes = [shape for frame in export.frames for shape in frame.shapes if shape.geometry]
    if shapes and export_format.needs_outlines and all(shape.is_box for shape in shapes):
        raise UserError(
            f"{tree.root} has only boxes, as in {samples[0].mask}. Export polygons or masks, or convert "
            "boxes of drones to masks with uavseg label."
        )
    if samples and (not shapes or len(classes) < 2):
        raise UserError(
            f"{tree.root} has no shape of a class besides the background, as in {samples[0].mask}. "
            "Annotate areas, and export again."
        )
    summary = (
        f"Reading {tree.root} as {export_format.title}. {export_format.rules}. Unannotated pixels are "
        f"the class '{classes.names[0]}'."
    )
    notes = [summary, *report.format_messages(), *describe_suspicious_shapes(export)]
    splits = {frame.source: frame.split for frame in export.frames if frame.split}
    return AnnotationExport(classes, LabelCoding(), samples, splits, notes)


def _rename_samples(tree: FileTree, export: AnnotationExport) -> list[Sample]:
    """Name each sample by its stem and the directories that distinguish scenes, whatever the root is."""
    scenes = [
        [
            name
            for name in tree.get_directory_names(sample.image)
            if not (is_file_type_directory(name) or parse_split([name]))
        ]
        for sample in export.samples
    ]
    common_levels = list(takewhile(lambda names: len(set(names)) == 1, zip(*scenes, strict=False)))
    samples_by_key: dict[tuple[str, str], Sample] = {}
    for scene, sample in zip(scenes, export.samples, strict=True):
        split = export.splits.get(sample.image, "train")
        name = "/".join([*scene[len(common_levels) :], sample.image.stem])
        while (split, name) in samples_by_key:
            name += sample.image.suffix
        samples_by_key[split, name] = replace(sample, name=name)
    return list(samples_by_key.values())
