"""AeroScapes (Nigam, Huang and Ramanan, 2018): 720p frames from low-altitude flights."""

from pathlib import Path
from typing import ClassVar, override

from uavseg.data.index import SPLIT_SPELLINGS, Sample
from uavseg.data.labels import LabelCoding, map_class_colors, map_class_ids
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.pairing import pair_by_stem
from uavseg.data.layouts.search import find_child
from uavseg.errors import UserError
from uavseg.structures import Classes

_COLORS = {
    "background": (0, 0, 0),
    "person": (192, 128, 128),
    "bike": (0, 128, 0),
    "car": (128, 128, 128),
    "drone": (128, 0, 0),
    "boat": (0, 0, 128),
    "animal": (192, 0, 128),
    "obstacle": (192, 0, 0),
    "construction": (192, 128, 0),
    "vegetation": (0, 64, 0),
    "road": (128, 128, 0),
    "sky": (0, 128, 128),
}
CLASSES = Classes(tuple(_COLORS), tuple(_COLORS.values()))


class AeroScapes(Layout):
    """Eleven classes and the background, all scored. Text files list the stems of each split."""

    expected_structure = "ROOT/{JPEGImages,SegmentationClass}/ with ROOT/ImageSets/{trn,val}.txt"
    is_benchmark = True
    group_kind = "sequence"
    published_sizes: ClassVar = {"train": 2621, "val": 648}

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        return find_child(directory, "jpegimages") is not None

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        return CLASSES, LabelCoding(map_class_colors(CLASSES), map_class_ids(CLASSES), palette_holds_ids=True)

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> dict[str, list[Sample]]:
        image_directory = self._require_directory(dataset_root, "JPEGImages")
        mask_directory = self._require_directory(dataset_root, "SegmentationClass")
        list_directory = self._require_directory(dataset_root, "ImageSets")
        samples = {sample.name: sample for sample in pair_by_stem(image_directory, mask_directory, notes)}
        splits = {}
        for split, spellings in SPLIT_SPELLINGS.items():
            list_path = find_child(list_directory, *(f"{name}.txt" for name in spellings), kind=Path.is_file)
            if list_path is not None:
                splits[split] = _read_split_list(list_path, samples)
        return splits

    @override
    def get_group(self, sample: Sample) -> str | None:
        # A stem is SEQUENCE_FRAME.
        return sample.name.rpartition("_")[0] or None

    def _require_directory(self, dataset_root: Path, name: str) -> Path:
        directory = find_child(dataset_root, name.lower())
        if directory is None:
            raise self.build_not_found_error(f"{dataset_root / name} is missing.")
        return directory


def _read_split_list(path: Path, samples: dict[str, Sample]) -> list[Sample]:
    """Return the samples whose stems the text file lists, sorted by stem."""
    try:
        stems = sorted(set(path.read_text(encoding="utf-8-sig").split()))
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {error}. Extract the archive again.") from error
    missing_stems = [stem for stem in stems if stem not in samples]
    if missing_stems:
        raise UserError(
            f"{path} lists {len(missing_stems)} frames without an image or a mask, such as "
            f"'{missing_stems[0]}'. Extract the archive again, or remove those lines."
        )
    return [samples[stem] for stem in stems]
