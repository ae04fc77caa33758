"""A memory-mapped cache of decoded frames, so that each file is decoded once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from uavseg.data.fingerprint import get_file_digest, hash_label_coding
from uavseg.data.index import DataIndex, Sample, check_mask_size
from uavseg.data.labels import ignore_invalid_pixels
from uavseg.data.small_objects import compute_small_object_mask, count_component_areas
from uavseg.data.store import ArrayStore, EntryMetadata, StoredArray
from uavseg.errors import UserError
from uavseg.io.raster import read_raster
from uavseg.io.reader_hash import hash_reader_source
from uavseg.structures import Boxes
from uavseg.utils.arrays import count_labels
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules


@dataclass(frozen=True)
class CachedFrame:
    """A ``LabeledFrame`` in the cache. Each access to an array creates a new read-only memory map.

    Attributes:
        is_partly_labeled: Whether it is a block of a map with ignored pixels, so crops must find its labels.
        sampling_weight: The probability that a crop uses the frame in its turn, and not a random one.
    """

    name: str
    stored_image: StoredArray
    stored_labels: StoredArray
    stored_small: StoredArray | None = None
    modality: str | None = None
    boxes: Boxes | None = None
    is_partly_labeled: bool = False
    sampling_weight: float = 1.0

    @property
    def image(self) -> np.ndarray:
        """H×W×3 uint8 RGB."""
        return self.stored_image.open()

    @property
    def labels(self) -> np.ndarray:
        """H×W uint8 class ids."""
        return self.stored_labels.open()

    @property
    def small(self) -> np.ndarray:
        """H×W uint8 small-object mask. Only training frames have one."""
        if self.stored_small is None:
            raise ValueError(f"{self.name} is not a training frame, so it has no small-object mask")
        return self.stored_small.open()


class FrameCache:
    """The cache entries of one data set.

    Every key is derived from the file content and the reader's source code, so no entry can be stale.

    Args:
        index: The data set, which defines the classes and the label coding.
        cache_dir: The root directory of the cache.
    """

    def __init__(self, index: DataIndex, cache_dir: Path) -> None:
        self.index = index
        self.cache_dir = cache_dir
        self.store = ArrayStore(cache_dir)
        self.reader_key = hash_reader_source()
        self.coding_key = hash_json(hash_label_coding(index.coding), len(index.classes))

    def load_frame(self, sample: Sample) -> tuple[CachedFrame, list[int]]:
        """Return the frame of a sample and its pixel count for each class, decoding it if necessary."""
        get_raster = cache(partial(read_raster, sample.image))

        def decode_image() -> tuple[np.ndarray, EntryMetadata]:
            pixels, valid_mask = get_raster()
            return pixels, {"has_invalid_pixels": valid_mask is not None}

        def decode_labels() -> tuple[np.ndarray, EntryMetadata]:
            labels = self.index.read_labels(sample)
            return labels, {"pixels": self._count_class_pixels(labels)}

        def apply_validity_mask() -> tuple[np.ndarray, EntryMetadata]:
            masked_labels = ignore_invalid_pixels(labels.open(), get_raster().valid)
            return masked_labels, {"pixels": self._count_class_pixels(masked_labels)}

        source = sample.label_source
        if source is None:
            labels, metadata = self._load_entry("labels", sample.mask, self.coding_key, decode_labels)
        else:
            source_key = hash_json(
                source.compute_digest(self.cache_dir), hash_modules(type(source).__module__), self.coding_key
            )
            labels, metadata = self._load_entry("computed labels", sample.image, source_key, decode_labels)
        image, image_metadata = self._load_entry("image", sample.image, "", decode_image)
        check_mask_size(sample, image.shape, labels.shape)
        if image_metadata["has_invalid_pixels"]:
            labels, metadata = self._load_entry(
                "masked labels", sample.image, labels.key, apply_validity_mask
            )
        frame = CachedFrame(sample.name, image, labels, modality=sample.modality, boxes=sample.boxes)
        if self.index.has_map_blocks and sum(metadata["pixels"]) < math.prod(labels.shape):
            frame = replace(frame, is_partly_labeled=True)
        return frame, metadata["pixels"]

    def count_areas(self, frame: CachedFrame) -> dict[int, int]:
        """Return the number of the frame's connected components for each area in pixels."""

        def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
            area_counts = count_component_areas(frame.labels)
            return np.empty(0, np.uint8), {"areas": list(area_counts), "counts": list(area_counts.values())}

        _, metadata = self.store.get_or_compute(hash_json("areas", frame.stored_labels.key), compute_entry)
        return dict(zip(metadata["areas"], metadata["counts"], strict=True))

    def add_small_object_mask(
        self, frame: CachedFrame, area_threshold: float
    ) -> tuple[CachedFrame, list[int]]:
        """Compute the small-object mask of a frame.

        Args:
            frame: A result of :meth:`load_frame`.
            area_threshold: The area in pixels below which a connected component is small.

        Returns:
            A copy of ``frame`` that has the mask, and the count of small-object pixels for each class.
        """

        def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
            labels = frame.labels
            mask = compute_small_object_mask(labels, area_threshold)
            return mask, {"pixels": self._count_class_pixels(labels[mask.view(bool)][None])}

        key = hash_json("small", frame.stored_labels.key, area_threshold)
        stored_mask, metadata = self.store.get_or_compute(key, compute_entry)
        return replace(frame, stored_small=stored_mask), metadata["pixels"]

    def _load_entry(
        self,
        kind: str,
        source_path: Path,
        dependency_key: str,
        decode: Callable[[], tuple[np.ndarray, EntryMetadata]],
    ) -> tuple[StoredArray, EntryMetadata]:
        """Return the entry for a file's content. ``dependency_key`` identifies other inputs of ``decode``."""
        digest = get_file_digest(source_path, self.cache_dir)

        def decode_and_verify() -> tuple[np.ndarray, EntryMetadata]:
            entry = decode()
            if get_file_digest(source_path, self.cache_dir) != digest:
                raise UserError(f"{source_path} changed while it was being read. Run again.")
            return entry

        return self.store.get_or_compute(
            hash_json(kind, digest, dependency_key, self.reader_key), decode_and_verify
        )

    def _count_class_pixels(self, labels: np.ndarray) -> list[int]:
        return count_labels(labels)[: len(self.index.classes)].tolist()
