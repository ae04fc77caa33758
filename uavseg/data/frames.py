"""The frame interface of training and validation, and frames that are decoded from their source files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from uavseg.data.clips import LazySequence
from uavseg.data.index import DataIndex, Sample
from uavseg.data.small_objects import compute_small_object_mask
from uavseg.structures import Boxes


class LabeledFrame(Protocol):
    """The decoded pixels and the metadata of a ``Sample``."""

    @property
    def name(self) -> str:
        """An identifier that is unique within the split."""

    @property
    def modality(self) -> str | None:
        """``infrared`` or ``visible``, or None if the layout does not record it."""

    @property
    def boxes(self) -> Boxes | None:
        """The ground-truth boxes, or None if the data set has none for this frame."""

    @property
    def image(self) -> np.ndarray:
        """H×W×3 uint8 RGB."""

    @property
    def labels(self) -> np.ndarray:
        """H×W uint8 class ids."""

    @property
    def small(self) -> np.ndarray:
        """H×W uint8, 1 on small objects (Eq. 19 of MEKD-UAVSeg). Only training frames have it."""


class SourceFrame:
    """A ``LabeledFrame`` that decodes its files on the first access to its pixels.

    Args:
        index: The data set.
        sample: One of its samples.
        small_area: The area in pixels below which a connected component is small.
    """

    def __init__(self, index: DataIndex, sample: Sample, small_area: float = 0.0) -> None:
        self.index = index
        self.sample = sample
        self.small_area = small_area
        self.name = sample.name
        self.modality = sample.modality
        self.boxes = sample.boxes

    @cached_property
    def _image_and_labels(self) -> tuple[np.ndarray, np.ndarray]:
        return self.index.read_sample(self.sample)

    @property
    def image(self) -> np.ndarray:
        """H×W×3 uint8 RGB."""
        return self._image_and_labels[0]

    @property
    def labels(self) -> np.ndarray:
        """H×W uint8 class ids."""
        return self._image_and_labels[1]

    @property
    def small(self) -> np.ndarray:
        """H×W uint8 small-object mask, computed on each access."""
        return compute_small_object_mask(self.labels, self.small_area)


@dataclass(frozen=True, eq=False)
class SourceFrames(LazySequence[LabeledFrame]):
    """The frames of a split. Each access builds a new ``SourceFrame``, so no pixels stay in memory.

    Attributes:
        data_index: The data set.
        samples: The samples of the split.
        small_area: The area in pixels below which a connected component is small.
    """

    data_index: DataIndex
    samples: Sequence[Sample]
    small_area: float = 0.0

    def __len__(self) -> int:
        return len(self.samples)

    def build_item(self, index: int) -> LabeledFrame:
        """Build the frame of the sample at ``index``, without decoding it."""
        return SourceFrame(self.data_index, self.samples[index], self.small_area)
