"""The teacher's cached masks of unlabeled frames, and batches that mix them with labeled crops."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset

from uavseg.data.crops import CropDataset
from uavseg.data.frame_cache import CachedFrame
from uavseg.data.store import ArrayStore, EntryMetadata, StoredArray
from uavseg.runs.provenance import hash_component
from uavseg.runtime.segmenter import Segmenter
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.seed import derive_seed


@dataclass(frozen=True)
class PseudoLabeledFrame(CachedFrame):
    """An unlabeled frame whose labels are the teacher's mask."""

    @property
    def small(self) -> np.ndarray:
        """H×W uint8 zeros, as no loss weights the small objects of pseudo-labels."""
        return np.zeros(self.stored_labels.shape, np.uint8)


def compute_pseudo_labels(
    teacher: Segmenter, teacher_digest: str, images: Sequence[StoredArray], cache_directory: Path
) -> list[PseudoLabeledFrame]:
    """Segment each image with the teacher, or read the mask that another run has cached.

    Args:
        teacher: The model that labels the images.
        teacher_digest: The digest of its model file, which is part of the cache key.
        images: uint8 RGB frames (H, W, 3).
        cache_directory: The root of the array store.
    """

    def predict_mask(image: StoredArray) -> tuple[np.ndarray, EntryMetadata]:
        return teacher(image.open()), {}

    components = ("evaluation", f"architecture/{teacher.info.architecture}")
    source_digest = hash_json(*map(hash_component, components))
    store = ArrayStore(cache_directory)
    frames = []
    for image in show_progress(images, "Computing pseudo-labels"):
        cache_key = hash_json("pseudo-labels", teacher_digest, source_digest, teacher.protocol, image.key)
        labels, _ = store.get_or_compute(cache_key, partial(predict_mask, image))
        frames.append(PseudoLabeledFrame(image.key, image, labels))
    return frames


class MixedCropDataset(Dataset[dict[str, np.ndarray]]):
    """Batches that start with pseudo-labeled crops and end with labeled ones.

    Args:
        labeled_crops: The labeled crops, whose augmentation also applies to the pseudo-labeled ones.
        frames: The pseudo-labeled frames.
        pseudo_labeled_count: Number of pseudo-labeled crops in each batch.
    """

    def __init__(
        self,
        labeled_crops: CropDataset,
        frames: Sequence[PseudoLabeledFrame],
        *,
        pseudo_labeled_count: int,
    ) -> None:
        self.labeled_crops = labeled_crops
        self.pseudo_labeled_crops = copy.copy(labeled_crops)
        self.pseudo_labeled_crops.frames = frames
        self.pseudo_labeled_crops.seed = derive_seed(labeled_crops.seed, "pseudo-labels")
        self.pseudo_labeled_count = pseudo_labeled_count

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        is_pseudo_labeled = index % self.labeled_crops.batch < self.pseudo_labeled_count
        return (self.pseudo_labeled_crops if is_pseudo_labeled else self.labeled_crops)[index]
