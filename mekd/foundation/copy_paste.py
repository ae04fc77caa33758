"""Copy-paste augmentation, which shows rare classes more often and against new backgrounds.

Ghiasi et al., "Simple Copy-Paste is a Strong Data Augmentation Method for Instance Segmentation", 2021.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from mekd.foundation.recoloring import recolor_classes
from uavseg.data.crops import CropDataset, CropRegion
from uavseg.data.frames import LabeledFrame
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.arrays import count_labels, sample_evenly
from uavseg.utils.seed import derive_seed

MAX_SOURCE_FRAMES = 512
_SOURCE_STRIDE = 4
_MAX_ANCHORS_PER_FRAME = 64


class ClassAnchors(NamedTuple):
    """A sample of the pixels of one class.

    Attributes:
        locations: N×3, the frame index, row and column of each pixel.
        probabilities: (N,) with a sum of 1, so that every pixel of the class is equally likely.
    """

    locations: np.ndarray
    probabilities: np.ndarray


def find_class_anchors(frames: Sequence[LabeledFrame]) -> dict[int, ClassAnchors]:
    """Sample the pixels of each class that occurs in up to ``MAX_SOURCE_FRAMES`` evenly spaced frames."""
    generator = np.random.default_rng(0)
    locations = defaultdict(list)
    weights: defaultdict[int, list[float]] = defaultdict(list)
    for frame_index in sample_evenly(len(frames), MAX_SOURCE_FRAMES):
        labels = np.ascontiguousarray(frames[frame_index].labels[::_SOURCE_STRIDE, ::_SOURCE_STRIDE])
        for class_id in np.flatnonzero(count_labels(labels)[:IGNORE_INDEX]).tolist():
            pixels = np.flatnonzero(labels == class_id)
            count = min(len(pixels), _MAX_ANCHORS_PER_FRAME)
            coordinates = np.unravel_index(generator.choice(pixels, count, replace=False), labels.shape)
            rows, columns = np.array(coordinates) * _SOURCE_STRIDE
            locations[class_id].append(np.column_stack([np.full(count, frame_index), rows, columns]))
            weights[class_id] += [len(pixels) / count] * count
    return {
        class_id: ClassAnchors(np.concatenate(locations[class_id]), np.divide(values, sum(values)))
        for class_id, values in sorted(weights.items())
    }


class AnchoredCropDataset(CropDataset):
    """Crops that each contain one of the ``anchors``.

    Args:
        frames: The frames that the anchors refer to.
        anchors: The pixels of one class.
        **options: Keyword arguments of :class:`CropDataset`.
    """

    def __init__(self, frames: Sequence[LabeledFrame], anchors: ClassAnchors, **options: Any) -> None:
        super().__init__(frames, **options)
        self.anchors = anchors

    def sample_region(self, frame: LabeledFrame, generator: np.random.Generator) -> CropRegion:
        """Sample a region around an anchor, whose frame replaces ``frame``."""
        frame_index, row, column = generator.choice(self.anchors.locations, p=self.anchors.probabilities)
        scale_factor = generator.uniform(*self.scale)
        return self.cut_region(self.frames[frame_index], scale_factor, generator, anchor=(row, column))


class CopyPasteCropDataset(CropDataset):
    """Recolors each crop, and pastes all pixels of one class from another recolored crop onto it.

    Args:
        frames: The training frames.
        anchor: The probability that a crop is placed around a sampled class, instead of uniformly.
        paste: The probability of pasting.
        recolor: The probability of :func:`recolor_classes`.
        class_weights: (K,), proportional to the probability that a class is sampled for either.
        **options: Keyword arguments of :class:`CropDataset`.
    """

    def __init__(
        self,
        frames: Sequence[LabeledFrame],
        *,
        anchor: float,
        paste: float,
        recolor: float,
        class_weights: np.ndarray,
        **options: Any,
    ) -> None:
        super().__init__(frames, **options)
        self.anchor = anchor
        self.paste = paste
        self.recolor = recolor
        self.class_weights = class_weights
        self.options = options

    @cached_property
    def source_crops(self) -> dict[int, AnchoredCropDataset]:
        """The crops to copy from, for each class. By default, they are of the training frames."""
        return self.build_source_crops(self.frames)

    def build_source_crops(self, frames: Sequence[LabeledFrame]) -> dict[int, AnchoredCropDataset]:
        """Return a value for ``source_crops``, with each class that ``frames`` have."""
        return {
            class_id: AnchoredCropDataset(frames, anchors, **self.options)
            for class_id, anchors in find_class_anchors(frames).items()
        }

    def sample_crop(self, index: int) -> dict[str, np.ndarray]:
        """Return an item after recoloring and pasting, before the augmentations of the whole crop."""
        generator = np.random.default_rng(derive_seed(self.seed, "paste", int(index)))
        is_anchored, is_pasted = generator.random(2) < (self.anchor, self.paste)
        if is_anchored and self.source_crops:
            _, crop = self._sample_source_crop(generator)
        else:
            crop = self._recolor_crop(super().sample_crop(index), generator)
        if not (is_pasted and self.source_crops):
            return crop
        class_id, source = self._sample_source_crop(generator)
        class_mask = (source["labels"] == class_id).view(np.uint8)
        return {name: cv2.copyTo(source[name], class_mask, array) for name, array in crop.items()}

    def _sample_source_crop(self, generator: np.random.Generator) -> tuple[int, dict[str, np.ndarray]]:
        """Return a class, and a recolored crop that contains it."""
        class_ids = list(self.source_crops)
        weights = self.class_weights[class_ids]
        class_id = int(generator.choice(class_ids, p=weights / weights.sum()))
        crop = self.source_crops[class_id].sample_crop(int(generator.integers(2**31)))
        return class_id, self._recolor_crop(crop, generator)

    def _recolor_crop(
        self, crop: dict[str, np.ndarray], generator: np.random.Generator
    ) -> dict[str, np.ndarray]:
        if generator.random() >= self.recolor:
            return crop
        return crop | {"image": recolor_classes(crop["image"], crop["labels"], generator)}
