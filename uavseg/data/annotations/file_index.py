"""Lists the files of a source, and finds the image that an annotation refers to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from uavseg.data.annotations.path_names import is_file_type_directory, is_mask_path, parse_split
from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, find_files, normalize_file_name

type _PathKey = tuple[str, ...]


class FileTree:
    """The files below a directory.

    Args:
        root: The directory to search recursively.
        excluded_directory: A directory whose files are omitted, such as an output directory below ``root``.
    """

    def __init__(self, root: Path, excluded_directory: Path | None = None) -> None:
        self.root = root
        self._excluded_directory = excluded_directory.resolve() if excluded_directory else None

    @cached_property
    def _files(self) -> list[tuple[Path, str]]:
        """Each file with its lowercase suffix."""
        return [(path, path.suffix.lower()) for path in find_files(self.root)]

    def list_files(self, suffixes: Iterable[str]) -> list[Path]:
        """Return the files that have one of these lowercase suffixes, such as ``.xml``."""
        suffixes = frozenset(suffixes)
        paths = [path for path, suffix in self._files if suffix in suffixes]
        if self._excluded_directory is None:
            return paths
        excluded_directories = {
            directory
            for directory in {path.parent for path in paths}
            if directory.resolve().is_relative_to(self._excluded_directory)
        }
        return [path for path in paths if path.parent not in excluded_directories]

    def get_directory_names(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories between the root and a file, outermost first."""
        return path.parts[len(self.root.parts) : -1]


class ImageFinder:
    """Resolves annotation files, and the paths written in them, to the images of a source.

    Paths are compared from their last component backwards. Letter case, image suffixes, file type
    directories such as ``images`` and ``labels``, and the spelling of splits are ignored.

    Args:
        tree: The files of the source.

    Attributes:
        images: All image files of the source, including masks.
    """

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self.images = tree.list_files(IMAGE_SUFFIXES)
        self._masks = {image for image in self.images if is_mask_path(tree.get_directory_names(image))}
        if len(self._masks) == len(self.images):
            self._masks.clear()
        self._keys = {
            image: _normalize_path([*tree.get_directory_names(image), image.name]) for image in self.images
        }
        self._images_by_tail: dict[_PathKey, list[Path]] = defaultdict(list)
        for image, key in self._keys.items():
            for start in range(len(key)):
                self._images_by_tail[key[start:]].append(image)
        self._directory_tails = {tail[:-1] for tail in self._images_by_tail if len(tail) > 1}

    def find_image(
        self, annotation_file: Path, reference: str | None = None, *, preferred_name: str = ""
    ) -> Path | None:
        """Return the only result of :meth:`find_candidates`, or None if there is none.

        Args:
            annotation_file: An annotation file or a split list.
            reference: A path or stem written in that file. By default, the stem of the file itself.
            preferred_name: A file name that selects among several candidates.

        Raises:
            UserError: Several images match equally well.
        """
        images = self.find_candidates(annotation_file, reference)
        preferred_images = [image for image in images if image.name == preferred_name]
        if len(preferred_images) == 1:
            return preferred_images[0]
        if len(images) > 1:
            raise UserError(
                f"{annotation_file} is ambiguous: it matches {images[0]} and {images[1]}. "
                "Rename or remove one of these images."
            )
        return images[0] if images else None

    def find_candidates(self, annotation_file: Path, reference: str | None = None) -> list[Path]:
        """Return the images with the longest matching path tail, never those of another split or sequence.

        Args:
            annotation_file: An annotation file or a split list. Its directories precede ``reference``.
            reference: A path or stem written in that file, with slashes or backslashes. By default, the
                stem of the file itself.
        """
        reference_parts = [annotation_file.stem] if reference is None else re.split(r"[/\\]", reference)
        key = _normalize_path([*self._tree.get_directory_names(annotation_file), *reference_parts])
        split = parse_split(key[:-1])
        for start in range(len(key)):
            tail = key[start:]
            images = self._images_by_tail.get(tail, [])
            if split:
                images = [image for image in images if parse_split(self._keys[image][:-1]) in (split, None)]
            exact_matches = [image for image in images if self._keys[image] == key]
            # A mask never substitutes for a missing image of its stem.
            images = [image for image in exact_matches or images if image not in self._masks] or exact_matches
            images = [image for image in images if image.name == reference_parts[-1]] or images
            if images or tail[:-1] in self._directory_tails:
                return images
        return []


def _normalize_path(parts: Sequence[str]) -> _PathKey:
    """Return the directories that identify a scene or a split, followed by the stem."""
    *directories, name = (normalize_file_name(part).strip() for part in parts)
    stem = PurePath(name).stem if PurePath(name).suffix in IMAGE_SUFFIXES else name
    directories = [
        parse_split([directory]) or directory
        for directory in directories
        if directory not in ("", ".", "..") and not is_file_type_directory(directory)
    ]
    return (*directories, stem)
