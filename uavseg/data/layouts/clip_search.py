"""Search for the clips of a split in the ``drones`` layout."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from uavseg.data.clips import Clip
from uavseg.data.fingerprint import MTIME_RESOLUTION_SECONDS
from uavseg.data.layouts.pairing import describe_unpaired_files, index_by_stem, pair_files
from uavseg.errors import UserError
from uavseg.io.discovery import IMAGE_SUFFIXES, is_hidden, normalize_file_name


@dataclass(frozen=True)
class _DirectoryListing:
    """The entries of one directory, as strings: a ``Path`` for each of a million files is too slow.

    Attributes:
        files: The names of the image files, by normalized stem.
        state_digest: A hash of the directory's path and of its files' names, sizes, timestamps and inodes.
        is_cacheable: Whether every file is old enough for a change to alter its timestamp.
    """

    directory: Path
    files: dict[str, str]
    subdirectories: list[str]
    state_digest: bytes
    is_cacheable: bool


def find_clips(dataset_root: Path, image_root: Path, mask_root: Path | None, notes: list[str]) -> list[Clip]:
    """Pair the images and masks of a split, with one clip for each directory that has a pair.

    Args:
        dataset_root: The directory of the data set.
        image_root: The directory tree of the split's images.
        mask_root: The tree of its masks, whose stems may end in ``_mask``. None if there is none.
        notes: A list to which messages about unpaired files are appended.

    Raises:
        UserError: A directory is unreadable, or two of its files have the same stem.
    """
    mask_listings = {} if mask_root is None else _list_tree(mask_root, stem_suffix="_mask")
    mask_listings_by_key = {normalize_file_name(name): listing for name, listing in mask_listings.items()}
    clips = []
    unpaired_image_count = 0
    first_unpaired_image = None
    for name, images in _list_tree(image_root).items():
        masks = mask_listings.get(name) or mask_listings_by_key.get(normalize_file_name(name))
        pairs = pair_files(images.files, {} if masks is None else masks.files)
        unpaired_image_count += len(pairs.unpaired_images)
        if pairs.unpaired_images and first_unpaired_image is None:
            first_unpaired_image = images.directory / pairs.unpaired_images[0]
        if masks is None or not pairs.images:
            continue
        cache_key = hashlib.sha256(images.state_digest + masks.state_digest).hexdigest()
        clip = Clip(
            name=name,
            relative_directory=images.directory.relative_to(dataset_root).as_posix(),
            image_directory=images.directory,
            mask_directory=masks.directory,
            image_names=pairs.images,
            mask_names=pairs.masks,
            cache_key=cache_key if images.is_cacheable and masks.is_cacheable else None,
        )
        clips.append(clip)

    if first_unpaired_image is not None:
        note = describe_unpaired_files(first_unpaired_image, unpaired_image_count, "a mask")
        notes.append(f"{note} A frame without a drone needs an empty mask.")
    mask_count = sum(len(listing.files) for listing in mask_listings.values())
    unpaired_mask_count = mask_count - sum(len(clip.mask_names) for clip in clips)
    if unpaired_mask_count:
        notes.append(f"Skipped for lack of an image: {unpaired_mask_count:,} of the masks in {mask_root}.")
    return clips


def _list_tree(root: Path, stem_suffix: str = "") -> dict[str, _DirectoryListing]:
    """List each directory by its path relative to ``root``, depth first. Links are followed only once."""
    listings = {}
    stack = [root]
    visited = set(root.resolve().parents)
    while stack:
        directory = stack.pop()
        resolved_directory = directory.resolve()
        if resolved_directory in visited:
            continue
        visited.add(resolved_directory)
        try:
            listing = _list_directory(directory, stem_suffix)
        except OSError as error:
            raise UserError(
                f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
            ) from error
        stack += [directory / name for name in sorted(listing.subdirectories, reverse=True)]
        listings["/".join(directory.relative_to(root).parts)] = listing
    return listings


def _list_directory(directory: Path, stem_suffix: str) -> _DirectoryListing:
    """List one directory, and remove ``stem_suffix`` from the stems of its files."""
    files = []
    subdirectories = []
    file_states = []
    is_cacheable = True
    now = time.time()
    with os.scandir(directory) as entries:
        for entry in entries:
            name = entry.name
            if is_hidden(name):
                continue
            stem, _, extension = normalize_file_name(name).rpartition(".")
            if entry.is_dir():
                subdirectories.append(name)
            elif f".{extension}" in IMAGE_SUFFIXES:
                files.append((stem.removesuffix(stem_suffix), name))
                status = entry.stat()
                is_cacheable &= abs(now - status.st_mtime) > MTIME_RESOLUTION_SECONDS
                timestamps = f"{status.st_mtime_ns}/{status.st_ctime_ns}"
                file_states.append(f"{name}/{status.st_size}/{timestamps}/{status.st_ino}")
    state = "/".join([str(directory.absolute()), *sorted(file_states)])
    state_digest = hashlib.sha256(os.fsencode(state)).digest()
    return _DirectoryListing(
        directory, index_by_stem(directory, files), subdirectories, state_digest, is_cacheable
    )
