"""UAVid (Lyu, Vosselman, Xia, Yilmaz and Yang, 2020): oblique 4K street scenes."""

from pathlib import Path
from typing import ClassVar, override

from uavseg.data.index import Sample
from uavseg.data.labels import LabelCoding, map_class_colors
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.pairing import pair_by_stem
from uavseg.data.layouts.search import find_child, find_split_directories, list_subdirectories
from uavseg.structures import Classes

_COLORS = {
    "clutter": (0, 0, 0),
    "building": (128, 0, 0),
    "road": (128, 64, 128),
    "static_car": (192, 0, 192),
    "tree": (0, 128, 0),
    "low_vegetation": (128, 128, 0),
    "human": (64, 64, 0),
    "moving_car": (64, 0, 128),
}
CLASSES = Classes(
    tuple(_COLORS),
    tuple(_COLORS.values()),
    small=("moving_car", "static_car", "human"),
    rare=("static_car", "human", "clutter"),
)
_AUGMENTED_PREFIXES = ("flipped", "shifted")


class UAVid(Layout):
    """Eight classes, all scored, with the ids of the official toolkit.

    Masks are read by color only, because at least three different id orders are in use.
    """

    expected_structure = "ROOT/{uavid_train,uavid_val}/seqN/{Images,Labels}/"
    is_benchmark = True
    group_kind = "sequence"
    published_sizes: ClassVar = {"train": 200, "val": 70, "test": 150}

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        return any(_find_image_directories(directory).values())

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        advice = "Use UAVid's original color labels, or dataset=folder with a custom class table."
        return CLASSES, LabelCoding(colors=map_class_colors(CLASSES), advice=advice)

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> dict[str, list[Sample]]:
        return {
            split: _find_split_samples(split, image_directories, notes)
            for split, image_directories in _find_image_directories(dataset_root).items()
        }


def _find_image_directories(dataset_root: Path) -> dict[str, list[Path]]:
    """Return the ``Images`` directory of every sequence, by split."""
    image_directories = {}
    for split, directory in find_split_directories(dataset_root, prefix="uavid_").items():
        matches = (find_child(sequence, "images") for sequence in list_subdirectories(directory))
        image_directories[split] = [match for match in matches if match is not None]
    return image_directories


def _find_split_samples(split: str, image_directories: list[Path], notes: list[str]) -> list[Sample]:
    mask_directories = [find_child(directory.parent, "labels") for directory in image_directories]
    if not any(mask_directories):
        notes.append(f"The {split} split has no Labels directories, so it is not used.")
        return []
    samples = []
    for image_directory, mask_directory in zip(image_directories, mask_directories, strict=True):
        sequence_name = image_directory.parent.name
        samples += pair_by_stem(image_directory, mask_directory, notes, prefix=f"{sequence_name}/")
    originals = [sample for sample in samples if not sample.image.name.startswith(_AUGMENTED_PREFIXES)]
    copy_count = len(samples) - len(originals)
    if copy_count:
        notes.append(
            f"Skipped {copy_count} flipped or shifted copies in {split}, which are not part of UAVid."
        )
    return originals
