"""Duplicate search between sets of image files. Results are cached by content."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavseg.data import perceptual_hash
from uavseg.data.clips import ClipSamples
from uavseg.data.fingerprint import get_file_digest
from uavseg.data.index import Sample
from uavseg.data.store import ArrayStore, EntryMetadata
from uavseg.errors import UserError
from uavseg.io.raster import read_image
from uavseg.io.reader_hash import hash_reader_source
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules

CACHE_SUBDIRECTORY = "overlap"


class ImageMatch(NamedTuple):
    """An image and its duplicate in a reference set.

    Attributes:
        image_index: The index of the image in its set.
        reference_index: The index of the duplicate in the reference set.
        is_exact: Whether the two files are byte-identical.
    """

    image_index: int
    reference_index: int
    is_exact: bool


@dataclass(frozen=True)
class ImageSet:
    """Image files, in groups whose perceptual hashes share a cache entry.

    Attributes:
        get_path: Maps the index of an image to its file.
        digests: For each group, the SHA-256 of its files as N×32 uint8.
        cache_dir: The root directory of the cache.
    """

    get_path: Callable[[int], Path]
    digests: list[np.ndarray]
    cache_dir: Path

    @classmethod
    def from_paths(cls, paths: Sequence[Path], cache_dir: Path) -> ImageSet:
        """Build a set with one group for each file.

        Args:
            paths: The image files.
            cache_dir: The root directory of the cache.
        """
        get_digest = partial(get_file_digest, cache_dir=cache_dir)
        digests = show_progress(map_threads(get_digest, paths), "Hashing", len(paths))
        groups = [np.frombuffer(bytes.fromhex(digest), np.uint8)[None] for digest in digests]
        return cls(paths.__getitem__, groups, cache_dir)

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], cache_dir: Path) -> ImageSet:
        """Build the set of a split's images, with one group for each clip if the split consists of clips.

        Args:
            samples: The samples of the split.
            cache_dir: The root directory of the cache.
        """
        if not isinstance(samples, ClipSamples):
            return cls.from_paths([sample.image for sample in samples], cache_dir)
        samples_without_boxes = ClipSamples(samples.clips, box_file=None)
        groups = [clip.get_file_digests(cache_dir)[:, 0] for clip in show_progress(samples.clips, "Hashing")]
        return cls(lambda index: samples_without_boxes[index].image, groups, cache_dir)

    @cached_property
    def hashes(self) -> np.ndarray:
        """N×``HASH_LENGTH`` int8, the perceptual hash of each image."""
        offsets = np.cumsum([0, *map(len, self.digests)]).tolist()

        def load_group_hashes(group_index: int) -> np.ndarray:
            def compute_hashes() -> np.ndarray:
                thumbnails = map(self.read_thumbnail, range(offsets[group_index], offsets[group_index + 1]))
                return np.stack([perceptual_hash.compute_hash(thumbnail) for thumbnail in thumbnails])

            key = ("hashes", _hash_groups([self.digests[group_index]]))
            return self._load_array(key, compute_hashes).view(np.int8)

        groups = map_threads(load_group_hashes, range(len(self.digests)))
        hashes = show_progress(groups, "Computing perceptual hashes", len(self.digests))
        return np.concatenate([np.empty((0, perceptual_hash.HASH_LENGTH), np.int8), *hashes])

    def read_thumbnail(self, index: int) -> np.ndarray:
        """Return an image's thumbnail, or a blank one if it is unreadable. Other checks report such files."""
        with suppress(UserError):
            return perceptual_hash.read_thumbnail(self.get_path(index))
        return np.zeros((1, 1), np.uint8)

    def find_matches(self, reference: ImageSet) -> list[ImageMatch]:
        """Return a match for each image that has a copy or a near-identical image in ``reference``.

        Blank images are never matched: they repeat by chance, and leak no information.
        """

        def compute_matches() -> np.ndarray:
            exact_matches = self._find_copies(reference)
            neighbors = perceptual_hash.find_candidates(self.hashes, reference.hashes)
            candidates = {index: neighbors[index] for index in neighbors if index not in exact_matches}
            near_matches = perceptual_hash.verify_candidates(
                candidates, self.read_thumbnail, reference.read_thumbnail
            )
            rows = [(*indices, True) for indices in exact_matches.items()]
            rows += [(*indices, False) for indices in near_matches]
            return np.array(sorted(rows), "<i4").reshape(-1, 3)

        key = ("matches", _hash_groups(self.digests), _hash_groups(reference.digests))
        rows = self._load_array(key, compute_matches).view("<i4").tolist()
        return [
            ImageMatch(index, reference_index, bool(is_exact)) for index, reference_index, is_exact in rows
        ]

    def _find_copies(self, reference: ImageSet) -> dict[int, int]:
        """Map the index of each non-blank image to that of a byte-identical file in ``reference``."""
        reference_indices = {digest: index for index, digest in enumerate(reference._list_digests())}

        @cache
        def is_blank(reference_index: int) -> bool:
            if not reference.hashes[reference_index].any():
                with suppress(UserError):
                    return not np.ptp(read_image(reference.get_path(reference_index)), axis=(0, 1)).any()
            return False

        return {
            index: reference_indices[digest]
            for index, digest in enumerate(self._list_digests())
            if digest in reference_indices and not is_blank(reference_indices[digest])
        }

    def _list_digests(self) -> list[bytes]:
        return [digest.tobytes() for group in self.digests for digest in group]

    def _load_array(self, key: tuple[str, ...], compute_array: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the two-dimensional result of ``compute_array`` as uint8, from the cache if possible."""

        def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
            return compute_array().view(np.uint8), {}

        store = ArrayStore(Path(self.cache_dir, CACHE_SUBDIRECTORY))
        stored_array, _ = store.get_or_compute(hash_json(*key, hash_matching_source()), compute_entry)
        if not stored_array.shape[0]:  # An empty file cannot be memory-mapped.
            return np.empty(stored_array.shape, np.uint8)
        return np.array(stored_array.open())


@cache
def hash_matching_source() -> str:
    """Hash the code that reads, hashes and compares images, for cache keys."""
    return hash_json(hash_reader_source(), hash_modules(__name__, perceptual_hash.__name__))


def _hash_groups(digests: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(group.tobytes() for group in digests)).hexdigest()
