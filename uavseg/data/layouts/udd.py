"""UDD5 and UDD6 (Chen, Wang, Lu, Chen and Wang, 2018), and VDD (Cai et al., 2025).

The three share a layout, but the same id means a different class in each.
"""

from pathlib import Path
from typing import ClassVar, override

from uavseg.data.index import Sample
from uavseg.data.labels import LabelCoding, map_class_colors, map_class_ids
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.pairing import pair_by_stem
from uavseg.data.layouts.search import find_child, find_split_directories
from uavseg.errors import UserError
from uavseg.structures import Classes, Color

_VARIANTS = ("udd5", "udd6", "vdd")
_COLORS: dict[str, Color] = {
    "other": (0, 0, 0),
    **dict.fromkeys(("facade", "building", "wall"), (102, 102, 156)),
    "road": (128, 64, 128),
    "vegetation": (107, 142, 35),
    "vehicle": (0, 0, 142),
    "roof": (70, 70, 70),
    "water": (70, 130, 180),
}


def _build_classes(*names: str, unscored: tuple[str, ...] = ()) -> Classes:
    return Classes(names, tuple(_COLORS[name] for name in names), unscored=unscored, small=("vehicle",))


class _UDDLayout(Layout):
    """Images in ``src/`` and masks in ``gt/``, paired by stem.

    The lists in ``metadata/`` are not read, because those of VDD have the wrong file extensions.
    """

    expected_structure = "ROOT/{train,val}/{src,gt}/"
    is_benchmark = True
    variant: ClassVar[str]
    classes: ClassVar[Classes]
    has_official_colors: ClassVar[bool] = True

    @override
    def find_dataset_root(self) -> Path:
        if self._is_other_variant(self.root):
            other_variant = self.root.absolute().name.lower()
            raise UserError(
                f"{self.root} is named like {other_variant}, whose class ids differ from {self.variant}'s. "
                f"Choose the data set {other_variant}, or give the directory of {self.variant}."
            )
        return super().find_dataset_root()

    @override
    def is_dataset_root(self, directory: Path) -> bool:
        split_directories = find_split_directories(directory).values()
        if self._is_other_variant(directory):
            return False
        return any(find_child(split_directory, "src") for split_directory in split_directories)

    @override
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        return self.classes, LabelCoding(
            colors=map_class_colors(self.classes) if self.has_official_colors else (),
            ids=map_class_ids(self.classes),
            palette_holds_ids=True,
            advice=f"Check that this is {self.variant}: udd5, udd6 and vdd have 5, 6 and 7 classes.",
        )

    @override
    def find_samples(self, dataset_root: Path, notes: list[str]) -> dict[str, list[Sample]]:
        splits = {}
        for split, directory in find_split_directories(dataset_root).items():
            image_directory = find_child(directory, "src")
            if image_directory is not None:
                splits[split] = pair_by_stem(image_directory, find_child(directory, "gt"), notes)
        return splits

    def _is_other_variant(self, directory: Path) -> bool:
        name = directory.absolute().name.lower()
        return name in _VARIANTS and name != self.variant


class UDD6(_UDDLayout):
    """Six classes. "other" is trained but not scored, as in MEKD-UAVSeg."""

    variant = "udd6"
    classes = _build_classes("other", "facade", "road", "vegetation", "vehicle", "roof", unscored=("other",))
    published_sizes: ClassVar = {"train": 106, "val": 35}


class UDD5(_UDDLayout):
    """Five classes, all scored."""

    variant = "udd5"
    classes = _build_classes("vegetation", "building", "road", "vehicle", "other")


class VDD(_UDDLayout):
    """UDD6's classes and water, all scored. Its authors define no colors, so these are only for display."""

    variant = "vdd"
    classes = _build_classes("other", "wall", "road", "vegetation", "vehicle", "roof", "water")
    has_official_colors = False
    published_sizes: ClassVar = {"train": 280, "val": 80, "test": 40}
