"""The splits and groups of an annotation tool's export, which ``dataset=folder`` delegates to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override

from uavseg.data.annotations.exports import AnnotationExport
from uavseg.data.annotations.report import summarize_items
from uavseg.data.annotations.still_images import parse_roboflow_source
from uavseg.data.index import SPLIT_SPELLINGS, Sample
from uavseg.data.labels import LabelCoding
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.random_split import split_randomly
from uavseg.structures import Classes


class ExportLayout(Layout):
    """An export with its own splits. Other images join train, of which a part becomes val if there is none.

    Args:
        export: The classes and samples below ``root``.
        **options: The arguments of :class:`Layout`.
    """

    expected_structure = "an annotation tool's export as listed in docs/annotations.md"
    group_kind = "subdirectory or source image"

    def __init__(self, export: AnnotationExport, **options: Any) -> None:
        super().__init__(**options)
        self.export = export

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        return directory == self.root

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        return self.export.classes, self.export.coding

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> dict[str, list[Sample]]:
        notes += self.export.notes
        splits: dict[str, list[Sample]] = {split: [] for split in SPLIT_SPELLINGS}
        for sample in self.export.samples:
            splits[self.export.splits.get(sample.image, "train")].append(sample)
        unassigned_images = [
            sample.image for sample in splits["train"] if sample.image not in self.export.splits
        ]
        if unassigned_images and self.export.splits:
            notes.append(
                f"Added to train, since the export gives no split: {summarize_items(unassigned_images)}."
            )
        if not splits["val"]:
            splits |= split_randomly(splits["train"], notes, "The export has no val split", _get_source_name)
        return splits

    @override
    def get_group(self, sample: Sample) -> str | None:
        return super().get_group(sample) or parse_roboflow_source(sample.image.stem)

    @override
    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        sentences = []
        train_samples = splits.get("train", ())
        val_samples = splits.get("val", ())
        is_declared = all(self.export.splits.get(sample.image) == "val" for sample in val_samples)
        directories = {sample.name.rpartition("/")[0] for sample in (*train_samples, *val_samples)}
        if train_samples and not is_declared and len(directories) == 1:
            sentences.append(
                f"The export was split by image ({len(train_samples):,} train, {len(val_samples):,} val), "
                "so the splits may share scenes."
            )

        # Equal names are no proof, because the frames of different videos are numbered alike.
        splits_by_source = defaultdict(set)
        for split, samples in splits.items():
            for sample in samples:
                if parse_roboflow_source(sample.image.stem):
                    splits_by_source[_get_source_name(sample)].add(split)
        if shared_sources := [name for name, split_names in splits_by_source.items() if len(split_names) > 1]:
            sentences.append(
                f"Several splits have Roboflow copies of an image named {summarize_items(shared_sources)}."
            )
        return sentences


def _get_source_name(sample: Sample) -> str:
    """Return the sample's name without the suffix that distinguishes Roboflow's augmented copies."""
    return parse_roboflow_source(sample.name) or sample.name
