"""Exports of mask files: Pascal VOC (which CVAT and LabelMe write too), Roboflow and Supervisely."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.mask_classes import (
    read_roboflow_classes,
    read_supervisely_classes,
    read_voc_classes,
)
from uavseg.data.annotations.path_names import parse_split
from uavseg.data.annotations.text_files import read_lines
from uavseg.data.class_table import ClassTable
from uavseg.data.index import Sample
from uavseg.data.layouts.pairing import pair_by_stem, pair_in_directory
from uavseg.data.layouts.search import find_child
from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, normalize_file_name


class MaskExport(NamedTuple):
    """The content of an export.

    Attributes:
        class_table: The classes, and how the masks store them.
        samples: The images with their masks.
        listed_splits: The split of each image that a list assigns.
    """

    class_table: ClassTable
    samples: list[Sample]
    listed_splits: dict[Path, str]


def find_voc_masks(tree: FileTree) -> list[Path]:
    """Return each ``SegmentationClass`` directory. Older LabelMe writes ``SegmentationClassPNG``."""
    return _find_image_directories(tree, "segmentationclass", "segmentationclasspng")


def find_supervisely_masks(tree: FileTree) -> list[Path]:
    """Return each ``masks_machine`` directory."""
    return _find_image_directories(tree, "masks_machine")


def find_roboflow_masks(tree: FileTree) -> list[Path]:
    """Return each directory that has ``_classes.csv`` and ``*_mask.png``."""
    mask_directories = {path.parent for path in tree.list_files({".png"}) if path.stem.endswith("_mask")}
    tables = [path for path in tree.list_files({".csv"}) if path.name.lower() == "_classes.csv"]
    return [path.parent for path in tables if path.parent in mask_directories]


def read_voc_masks(tree: FileTree, notes: list[str]) -> MaskExport:
    """Pair ``JPEGImages`` with ``SegmentationClass``, and read the lists in ``ImageSets``.

    Args:
        tree: The files of the export.
        notes: A list to which messages about unpaired files are appended.
    """
    mask_directories = find_voc_masks(tree)
    samples = []
    listed_splits = {}
    for mask_directory in mask_directories:
        paired_samples = pair_by_stem(
            _get_image_directory(mask_directory, "JPEGImages"), mask_directory, notes
        )
        samples += paired_samples
        splits_by_name = _read_split_lists(mask_directory.parent)
        for sample in paired_samples:
            if split := splits_by_name.get(normalize_file_name(sample.name)):
                listed_splits[sample.image] = split
    directories = [directory.parent for directory in mask_directories]
    return MaskExport(_read_shared_table(tree, directories, read_voc_classes), samples, listed_splits)


def read_roboflow_masks(tree: FileTree, notes: list[str]) -> MaskExport:
    """Pair ``NAME.jpg`` with ``NAME_mask.png`` in each split's directory.

    Args:
        tree: The files of the export.
        notes: A list to which messages about unpaired files are appended.
    """
    directories = find_roboflow_masks(tree)
    samples = [sample for directory in directories for sample in pair_in_directory(directory, notes)]
    return MaskExport(_read_shared_table(tree, directories, read_roboflow_classes), samples, {})


def read_supervisely_masks(tree: FileTree, notes: list[str]) -> MaskExport:
    """Pair ``img`` with ``masks_machine`` in each Supervisely dataset.

    Args:
        tree: The files of the export.
        notes: A list to which messages about unpaired files are appended.
    """
    directories = find_supervisely_masks(tree)
    samples = [
        sample
        for directory in directories
        for sample in pair_by_stem(_get_image_directory(directory, "img"), directory, notes)
    ]
    return MaskExport(_read_shared_table(tree, directories, read_supervisely_classes), samples, {})


def _find_image_directories(tree: FileTree, *names: str) -> list[Path]:
    """Return the directories that have one of these lowercase names, and images at any depth."""
    parents = {path.parent for path in tree.list_files(IMAGE_SUFFIXES)}
    directories = {directory for parent in parents for directory in (parent, *parent.parents)}
    return sorted(
        directory
        for directory in directories
        if directory.name.lower() in names and directory.parent.is_relative_to(tree.root)
    )


def _get_image_directory(mask_directory: Path, name: str) -> Path:
    image_directory = find_child(mask_directory.parent, name.lower())
    if image_directory is None:
        raise UserError(
            f"{mask_directory} has masks, but {mask_directory.with_name(name)} is missing. "
            "Export again with the images, or copy them there."
        )
    return image_directory


def _read_shared_table(
    tree: FileTree, directories: Iterable[Path], read_table: Callable[[Path], ClassTable]
) -> ClassTable:
    """Return the root's ``classes.csv`` if it exists, or else the table on which all directories agree."""
    if path := find_child(tree.root, "classes.csv", kind=Path.is_file):
        return ClassTable.from_csv(path)
    table, *other_tables = map(read_table, directories)
    for other in other_tables:
        if (other.classes, replace(other.coding, advice="")) != (
            table.classes,
            replace(table.coding, advice=""),
        ):
            raise UserError(
                f"{table.path} and {other.path} list different classes or mask values. Export all images "
                "together, or give the directory of one export as the root."
            )
    return table


def _read_split_lists(directory: Path) -> dict[str, str]:
    """Return the split of each normalized name in ``ImageSets/Segmentation``, or else ``ImageSets/Main``."""
    image_sets = find_child(directory, "imagesets")
    if image_sets is None:
        return {}
    list_directory = find_child(image_sets, "segmentation") or find_child(image_sets, "main") or image_sets
    splits_by_name: dict[str, str] = {}
    for path in FileTree(list_directory).list_files({".txt"}):
        split = parse_split([path.stem])
        if split is None:
            continue
        for line in read_lines(path):
            name = line.strip('"').replace("\\", "/")
            if Path(name).suffix.lower() in IMAGE_SUFFIXES:
                name = name.rpartition(".")[0]
            if (other_split := splits_by_name.setdefault(normalize_file_name(name), split)) != split:
                raise UserError(
                    f"{path} lists '{name}', which is also in the {other_split} list. Remove it from one."
                )
    return splits_by_name
