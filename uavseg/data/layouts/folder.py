"""The layout for custom data sets: directories of images and masks, or an annotation tool's export."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override

from uavseg.data.class_table import read_class_table
from uavseg.data.index import SPLIT_BY_SPELLING, SPLIT_SPELLINGS, DataIndex, Sample
from uavseg.data.labels import LabelCoding
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.pairing import pair_by_stem
from uavseg.data.layouts.random_split import split_randomly
from uavseg.data.layouts.search import find_child, find_split_directories
from uavseg.errors import UserError
from uavseg.structures import Classes


class Folder(Layout):
    """``classes.csv``, and ``{train,val,test}/{images,masks}/`` with files paired by stem.

    ``{images,masks}/{train,val,test}/`` is accepted too. Without split directories, ``{images,masks}/`` is
    split into train and val, identically for every run. Any other directory is read by
    :class:`~uavseg.data.layouts.export.ExportLayout`, if it contains an annotation tool's export.

    Args:
        format: The format of an export, or None to detect it.
        **options: The arguments of :class:`Layout`.
    """

    expected_structure = (
        "ROOT/classes.csv with ROOT/{train,val}/{images,masks}/ or ROOT/{images,masks}/, or an annotation "
        "tool's export as listed in docs/annotations.md"
    )

    def __init__(self, *, format: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.format = format
        self._export_layout: Layout | None = None

    @override
    def build_index(self) -> DataIndex:
        if self.root.is_file():
            raise UserError(
                f"{self.root} is a file, but the root must be a directory. Extract an archive first, and "
                "give the directory that contains the images and their annotations."
            )
        self._export_layout = None
        if self.root.is_dir() and (self.format is not None or not self._has_masks_and_class_table()):
            from uavseg.data.annotations.exports import read_export
            from uavseg.data.layouts.export import ExportLayout

            if export := read_export(self.root, self.format):
                self._export_layout = ExportLayout(export, name=self.name, root=self.root, **self.class_sets)
                self.group_kind = self._export_layout.group_kind  # type: ignore[misc]
                return self._export_layout.build_index()
        return super().build_index()

    @override
    def get_group(self, sample: Sample) -> str | None:
        if self._export_layout is not None:
            return self._export_layout.get_group(sample)
        return super().get_group(sample)

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        candidates = (directory, *find_split_directories(directory).values())
        return any(find_child(candidate, "images") for candidate in candidates)

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        if table_path := self._find_class_table(dataset_root):
            return read_class_table(table_path)
        raise UserError(
            f"{dataset_root / 'classes.csv'} is missing. Write it with the header 'name,r,g,b' for color "
            "masks or 'name,id' for id masks, and a row for each class."
        )

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> dict[str, list[Sample]]:
        split_directories = find_split_directories(dataset_root)
        if not split_directories:
            samples = self._pair_samples(dataset_root, notes)
            return _split_by_directory_name(samples) or split_randomly(
                samples, notes, "There are no train and val directories"
            )
        unused_directory = find_child(dataset_root, "images")
        if unused_directory is not None:
            notes.append(f"{unused_directory} is not used, because {dataset_root} has split directories.")
        return {split: self._pair_samples(directory, notes) for split, directory in split_directories.items()}

    @override
    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        if self._export_layout is not None:
            return self._export_layout.describe_overlaps(dataset_root, splits)
        directories = {sample.image.parent for samples in splits.values() for sample in samples}
        if len(splits) < 2 or len(directories) > 1:
            return []
        return [
            f"One directory was split by image ({len(splits['train']):,} train, {len(splits['val']):,} val), "
            "so the splits may share scenes."
        ]

    def _has_masks_and_class_table(self) -> bool:
        """Return whether the root has this layout's own structure, which takes precedence over an export."""
        try:
            dataset_root = self.find_dataset_root()
            directories = (dataset_root, *find_split_directories(dataset_root).values())
        except UserError:
            return False
        has_masks = any(find_child(directory, "masks") for directory in directories)
        return has_masks and self._find_class_table(dataset_root) is not None

    def _find_class_table(self, dataset_root: Path) -> Path | None:
        paths = (
            find_child(directory, "classes.csv", kind=Path.is_file) for directory in (dataset_root, self.root)
        )
        return next(filter(None, paths), None)

    def _pair_samples(self, directory: Path, notes: list[str]) -> list[Sample]:
        image_directory = find_child(directory, "images")
        if image_directory is None:
            raise self.build_not_found_error(f"{directory} has no 'images' directory.")
        return pair_by_stem(image_directory, find_child(directory, "masks"), notes)


def _split_by_directory_name(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Group samples by their first subdirectory. Empty unless all are split names, and not only train."""
    sample_splits = [SPLIT_BY_SPELLING.get(sample.name.partition("/")[0].lower()) for sample in samples]
    if None in sample_splits or set(sample_splits) == {"train"}:
        return {}
    return {
        split: [sample for sample, name in zip(samples, sample_splits, strict=True) if name == split]
        for split in SPLIT_SPELLINGS
    }
