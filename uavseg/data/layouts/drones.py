"""The data set of the ThinDyUNet paper, whose layout ``uavseg label`` also writes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, override

from uavseg.data.box_file import BoxFile
from uavseg.data.clips import ClipSamples
from uavseg.data.index import Sample
from uavseg.data.labels import LabelCoding, map_class_colors
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.clip_search import find_clips
from uavseg.data.layouts.search import find_child, find_split_directories
from uavseg.data.overlap import find_recording_name
from uavseg.errors import UserError
from uavseg.structures import DRONE_CLASSES, Classes

_MIN_PUBLISHED_FRACTION = 0.9
_LABELING_SUMMARY_FILE = "labelling.json"
# `uavseg label` gives this sequence to still images that are in no scene directory.
_STILL_IMAGE_SEQUENCE = "images"
# A summary without the key "overlaps" reports them in its "notes", with these phrases.
_OVERLAPS_BY_PHRASE = {
    "some recordings lie in several of the source's splits": (
        "By their names, some recordings have clips in more than one of the source's splits."
    ),
    "into consecutive stretches": "One recording was cut into consecutive parts for different splits.",
}
_CODING = LabelCoding(
    colors=(*map_class_colors(DRONE_CLASSES), ((255, 255, 255), 1)),
    ids=tuple((stored_id, min(stored_id, 1)) for stored_id in (*range(256), 65535)),
    palette_holds_ids=True,
    binary=True,
    advice="Save the masks with one channel: 0 for the background, and 1 or 255 for drones.",
)


class Drones(Layout):
    """Clips with binary masks, in which any value above 0 is a drone, and an optional ``boxes.json``.

    If ``uavseg label`` declared an overlap in ``labelling.json``, near-identical frames are accepted.
    """

    expected_structure = (
        "ROOT/{input,labels}/{train,val,test}/SEQUENCE/{infrared,visible}/, with STEM_mask.png as masks"
    )
    published_sizes: ClassVar = {"train": 304_677, "val": 126_360, "test": 174_008}
    is_benchmark = True
    group_kind = "recording"
    accepts_declared_overlap = True

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        image_directory = find_child(directory, "input")
        return image_directory is not None and bool(find_split_directories(image_directory))

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        return DRONE_CLASSES, _CODING

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> Mapping[str, Sequence[Sample]]:
        image_root = find_child(dataset_root, "input")
        mask_root = find_child(dataset_root, "labels")
        if image_root is None or mask_root is None:
            raise self.build_not_found_error(
                f"{dataset_root / 'labels'} is missing; uavseg label makes masks from boxes."
            )
        if (dataset_root / _LABELING_SUMMARY_FILE).is_file():
            notes.append(
                f"The masks in {dataset_root} are model-labelled, "
                "so pixel scores measure agreement with SAM2."
            )
        box_path = find_child(dataset_root, "boxes.json", kind=Path.is_file)
        box_file = None if box_path is None else BoxFile(box_path)
        mask_directories = find_split_directories(mask_root)
        splits = {}
        for split, image_directory in find_split_directories(image_root).items():
            clips = find_clips(dataset_root, image_directory, mask_directories.get(split), notes)
            splits[split] = ClipSamples(clips, box_file)
        return splits

    @override
    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        path = dataset_root / _LABELING_SUMMARY_FILE
        if not path.is_file():
            return []
        try:
            summary = json.loads(path.read_bytes())
            sentences = summary.get("overlaps", summary.get("notes", []))
            if not isinstance(sentences, list) or not all(isinstance(text, str) for text in sentences):
                raise ValueError(f"{sentences!r} is not a list of sentences")
        except (OSError, ValueError, AttributeError) as error:
            raise UserError(
                f"Cannot read the overlaps between splits from {path}: {error}. Restore the file, "
                "or delete it if the splits share no recording."
            ) from error
        if "overlaps" in summary:
            return sentences
        notes = " ".join(sentences)
        return [sentence for phrase, sentence in _OVERLAPS_BY_PHRASE.items() if phrase in notes]

    @override
    def get_group(self, sample: Sample) -> str | None:
        sequence = super().get_group(sample)
        if sequence is None or sequence == _STILL_IMAGE_SEQUENCE:
            return None
        return find_recording_name(sequence) or sequence

    @override
    def has_published_size(self, split: str, sample_count: int, notes: list[str]) -> bool:
        # Most data sets in this layout are custom ones, so another size adds no note.
        # The paper's counts appear to include frames without a mask, which are skipped here.
        return _MIN_PUBLISHED_FRACTION <= sample_count / self.published_sizes[split] <= 1
