"""Splits that files assign to still images: lists such as train.txt, and the entries of a data.yaml."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from uavseg.data.annotations.file_index import FileTree, ImageFinder
from uavseg.data.annotations.path_names import SPLITS, parse_split
from uavseg.data.annotations.text_files import read_lines

_AUTOSPLIT_PREFIX = "autosplit_"


def parse_list_split(path: Path) -> str | None:
    """Return the split that a file name such as ``train.txt`` or ``autosplit_val.txt`` denotes."""
    return parse_split([path.stem.lower().removeprefix(_AUTOSPLIT_PREFIX)])


class DeclaredSplits:
    """Resolves the split of an image.

    The first of these that covers the image decides:

    1. A list, or else the innermost directory, that a data.yaml declares.
    2. ``autosplit_*.txt``.
    3. The names of its directories.
    4. A list in ``ImageSets/Main``.
    5. Any other list that is named after a split.

    Args:
        tree: The files of the source.
        finder: Resolves the entries of a list to images.
        split_paths: The splits of each directory, image or list that a data.yaml declares.
    """

    def __init__(self, tree: FileTree, finder: ImageFinder, split_paths: Mapping[Path, set[str]]) -> None:
        self._tree = tree
        self._finder = finder
        self._images = set(finder.images)
        self._declared: dict[Path, set[str]] = defaultdict(set)
        self._autosplit: dict[Path, set[str]] = defaultdict(set)
        self._main_lists: dict[Path, set[str]] = defaultdict(set)
        self._other_lists: dict[Path, set[str]] = defaultdict(set)
        for path, splits in split_paths.items():
            is_list = not path.is_dir() and path not in self._images
            members = self._read_list(path) if is_list else [path]
            for member in members:
                self._declared[member] |= splits
        for path in tree.list_files({".txt"}):
            split = parse_list_split(path)
            if not split or path in split_paths or finder.find_candidates(path):
                continue
            if path.name.lower().startswith(_AUTOSPLIT_PREFIX):
                splits_by_image = self._autosplit
            elif path.parent.name.lower() == "main":
                splits_by_image = self._main_lists
            else:
                splits_by_image = self._other_lists
            for image in self._read_list(path):
                splits_by_image[image].add(split)

    def get_split(self, image: Path) -> str | None:
        """Return the split that a file assigns to ``image``, or None if no file decides.

        Among several splits, the one that its directory names is chosen, or else the earliest.
        """
        directory_split = parse_split(self._tree.get_directory_names(image))
        candidates = [
            *(self._declared.get(path) for path in (image, *image.parents)),
            self._autosplit.get(image),
        ]
        if not directory_split:
            candidates += [self._main_lists.get(image), self._other_lists.get(image)]
        splits = next(filter(None, candidates), None)
        if not splits:
            return None
        return directory_split if directory_split in splits else min(splits, key=SPLITS.index)

    def _read_list(self, path: Path) -> list[Path]:
        """Return the images of a list, which has a path or a stem on each line."""
        images = []
        for line in read_lines(path):
            entry = line.strip('"').replace("\\", "/")
            exact_path = Path(os.path.normpath(path.parent / entry))
            if exact_path in self._images:
                images.append(exact_path)
                continue
            # VOC's Action and Layout lists have an object index after the stem.
            for reference in dict.fromkeys([entry, re.sub(r"\s+\d+$", "", entry)]):
                if image := self._finder.find_image(path, reference):
                    images.append(image)
                    break
        return images
