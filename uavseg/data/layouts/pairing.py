"""Pairing of images with masks by file stem.

The functions below :func:`pair_by_stem` take file names as strings, because a ``Path`` for each of a million
frames is too slow to build.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from uavseg.data.index import Sample
from uavseg.errors import UserError
from uavseg.io.discovery import find_images, normalize_file_name

_MASK_SUFFIX = re.compile(r"[_.-](mask|label|labels|gt)$")


class FilePairs(NamedTuple):
    """File names, each list sorted by stem.

    Attributes:
        images: The images that have a mask.
        masks: Their masks, in the same order.
        unpaired_images: The images without a mask.
        unpaired_masks: The masks without an image.
    """

    images: list[str]
    masks: list[str]
    unpaired_images: list[str]
    unpaired_masks: list[str]


def pair_by_stem(
    image_directory: Path, mask_directory: Path | None, notes: list[str], prefix: str = ""
) -> list[Sample]:
    """Pair the files of two directory trees by relative path, ignoring case and the file extension.

    The stem of a mask may end in ``_mask``, ``_label``, ``_labels`` or ``_gt``, also with ``.`` or ``-``.

    Args:
        image_directory: The directory of the images.
        mask_directory: The directory of the masks, or None if there is none.
        notes: A list to which messages about unpaired files are appended.
        prefix: The start of each sample's name, before the image's relative path.

    Returns:
        A sample for each image that has a mask, sorted by stem.

    Raises:
        UserError: Two images or two masks have the same stem.
    """
    images = index_by_stem(image_directory, _list_stems(image_directory))
    masks = {}
    if mask_directory is not None:
        masks = _index_masks(mask_directory, _list_stems(mask_directory), images)
    return _build_samples(image_directory, mask_directory, pair_files(images, masks), notes, prefix)


def pair_in_directory(directory: Path, notes: list[str]) -> list[Sample]:
    """Pair the images of a directory with the masks beside them, whose names end in ``_mask.png``.

    Args:
        directory: The directory of both.
        notes: A list to which messages about unpaired files are appended.
    """
    files = _list_stems(directory)
    images = index_by_stem(directory, (file for file in files if not file[1].endswith("_mask.png")))
    masks = _index_masks(directory, (file for file in files if file[1].endswith("_mask.png")), images)
    return _build_samples(directory, directory, pair_files(images, masks), notes)


def _build_samples(
    image_directory: Path, mask_directory: Path | None, pairs: FilePairs, notes: list[str], prefix: str = ""
) -> list[Sample]:
    if names := pairs.unpaired_images:
        notes.append(describe_unpaired_files(image_directory / names[0], len(names), "a mask"))
    if mask_directory is None:
        return []
    if names := pairs.unpaired_masks:
        notes.append(describe_unpaired_files(mask_directory / names[0], len(names), "an image"))
    return [
        Sample(prefix + _remove_extension(image), image_directory / image, mask_directory / mask)
        for image, mask in zip(pairs.images, pairs.masks, strict=True)
    ]


def index_by_stem(directory: Path, files: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map stems to file names.

    Args:
        directory: The directory that the names are relative to, for the error message.
        files: Pairs of a normalized stem and a file name.

    Raises:
        UserError: Two files have the same stem.
    """
    names_by_stem: dict[str, str] = {}
    for stem, name in files:
        first_name = names_by_stem.setdefault(stem, name)
        if first_name != name:
            raise UserError(
                f"{directory / first_name} and {directory / name} belong to the same sample. "
                "Rename or remove one of them."
            )
    return names_by_stem


def pair_files(images: Mapping[str, str], masks: Mapping[str, str]) -> FilePairs:
    """Join two results of :func:`index_by_stem` on their stems.

    Args:
        images: The file names of the images, by stem.
        masks: The file names of the masks, by the stem of their image.
    """
    stems = sorted(images.keys() & masks.keys())
    return FilePairs(
        images=[images[stem] for stem in stems],
        masks=[masks[stem] for stem in stems],
        unpaired_images=[images[stem] for stem in sorted(images.keys() - masks.keys())],
        unpaired_masks=[masks[stem] for stem in sorted(masks.keys() - images.keys())],
    )


def describe_unpaired_files(first_path: Path, file_count: int, missing_file: str) -> str:
    """Return the note for skipped files.

    Args:
        first_path: The file to name as an example.
        file_count: The number of skipped files, including that one.
        missing_file: ``a mask`` or ``an image``.
    """
    remainder = f" and {file_count - 1:,} more" if file_count > 1 else ""
    return f"Skipped for lack of {missing_file}: {first_path}{remainder}."


def _index_masks(
    directory: Path, masks: Iterable[tuple[str, str]], images: Mapping[str, str]
) -> dict[str, str]:
    """Index masks by stem. A suffix such as ``_mask`` is removed unless an image has it too."""
    return index_by_stem(
        directory,
        ((stem if stem in images else _MASK_SUFFIX.sub("", stem), name) for stem, name in masks),
    )


def _list_stems(directory: Path) -> list[tuple[str, str]]:
    """Return the normalized stem and the relative path of each image file below ``directory``."""
    names = (path.relative_to(directory).as_posix() for path in find_images(directory))
    return [(normalize_file_name(_remove_extension(name)), name) for name in names]


def _remove_extension(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))
