"""Samples that are indexed by directory, for data sets with hundreds of thousands of frames."""

import hashlib
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from pathlib import Path
from typing import overload

import numpy as np

from uavseg.data.box_file import BoxFile
from uavseg.data.index import MODALITIES, Sample
from uavseg.data.store import ArrayStore, EntryMetadata
from uavseg.structures import Boxes
from uavseg.utils.concurrency import map_threads
from uavseg.utils.hashing import hash_file, hash_json


class LazySequence[Item](Sequence[Item]):
    """A sequence that builds its items on access. Subclasses implement ``__len__`` and ``build_item``."""

    @abstractmethod
    def build_item(self, index: int) -> Item:
        """Build the item at ``index``, which is in ``range(len(self))``."""

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return list(map(self.build_item, selection))
        return self.build_item(selection)


@dataclass(frozen=True, eq=False)
class Clip:
    """The labeled frames of one directory.

    Attributes:
        name: The path of the directory, relative to its split.
        relative_directory: The path of ``image_directory``, relative to the data set root.
        image_directory: The directory of the images.
        mask_directory: The directory of the masks.
        image_names: The file names of the images.
        mask_names: The file names of the masks, in the same order.
        cache_key: A hash of the files' paths, sizes and timestamps. None if a file was modified so recently
            that it could change again without a new timestamp.
    """

    name: str
    relative_directory: str
    image_directory: Path
    mask_directory: Path
    image_names: list[str]
    mask_names: list[str]
    cache_key: str | None

    @property
    def modality(self) -> str | None:
        """The name of the image directory, if it is one of ``MODALITIES``."""
        directory_name = self.image_directory.name.lower()
        return directory_name if directory_name in MODALITIES else None

    def get_boxes(self, frame_index: int, box_file: BoxFile | None) -> Boxes | None:
        """Return the boxes of a frame, or None if there is no entry for it.

        Args:
            frame_index: The index of the frame in this clip.
            box_file: The boxes of the data set, or None if it has none.
        """
        if box_file is None:
            return None
        return box_file.get_boxes(f"{self.relative_directory}/{self.image_names[frame_index]}")

    def get_sample(self, frame_index: int, boxes: Boxes | None = None) -> Sample:
        """Return the sample of a frame.

        Args:
            frame_index: The index of the frame in this clip.
            boxes: The boxes to attach to the sample.
        """
        image_name = self.image_names[frame_index]
        stem = image_name.rpartition(".")[0]
        return Sample(
            name=f"{self.name}/{stem}".lstrip("/"),
            image=self.image_directory / image_name,
            mask=self.mask_directory / self.mask_names[frame_index],
            modality=self.modality,
            boxes=boxes,
        )

    def iterate_samples(self) -> Iterator[Sample]:
        """Iterate over the samples of all frames, without their boxes."""
        return map(self.get_sample, range(len(self.image_names)))

    def select_frames(self, is_selected: np.ndarray) -> Clip:
        """Return a clip of the frames at which the bool array ``is_selected`` is true."""
        if is_selected.all():
            return self
        return replace(
            self,
            image_names=list(compress(self.image_names, is_selected)),
            mask_names=list(compress(self.mask_names, is_selected)),
            cache_key=self.cache_key and hash_json(self.cache_key, np.flatnonzero(is_selected).tolist()),
        )

    def get_file_digests(self, cache_dir: Path) -> np.ndarray:
        """Return the SHA-256 of each image and mask as N×2×32 uint8, cached in one entry for the clip."""

        def hash_sample(sample: Sample) -> bytes:
            return hash_file(sample.image) + hash_file(sample.mask)

        def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
            digests = b"".join(map_threads(hash_sample, self.iterate_samples()))
            return np.frombuffer(digests, np.uint8).reshape(-1, 2, 32), {}

        if self.cache_key is None:
            return compute_entry()[0]
        stored_digests, _ = ArrayStore(cache_dir).get_or_compute(self.cache_key, compute_entry)
        return np.array(stored_digests.open())

    def hash_content(self, cache_dir: Path) -> str:
        """Return a hash of the content and order of all images and masks."""
        return hashlib.sha256(self.get_file_digests(cache_dir).tobytes()).hexdigest()


class ClipSamples(LazySequence[Sample]):
    """The samples of a split, concatenated from its clips. Their pixels are never copied into the cache.

    Args:
        clips: The clips of the split.
        box_file: The boxes of the data set, or None to omit boxes from the samples.
    """

    def __init__(self, clips: list[Clip], box_file: BoxFile | None) -> None:
        self.clips = clips
        self.box_file = box_file
        self._offsets = [0, *accumulate(len(clip.image_names) for clip in clips)]

    def __len__(self) -> int:
        return self._offsets[-1]

    def build_item(self, index: int) -> Sample:
        """Build the sample at ``index``, with its boxes."""
        clip_index = bisect_right(self._offsets, index) - 1
        clip = self.clips[clip_index]
        frame_index = index - self._offsets[clip_index]
        return clip.get_sample(frame_index, clip.get_boxes(frame_index, self.box_file))
