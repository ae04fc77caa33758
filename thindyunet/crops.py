"""Training samples for drone detection: resized whole frames as in the paper, or targeted crops."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from uavseg.data.crops import CropDataset, CropRegion
from uavseg.data.frames import LabeledFrame
from uavseg.data.labels import resize_labels_to_square
from uavseg.io.resize import resize_to_square

DRONE_PROBABILITY = 2 / 3
"""The probability that a targeted crop contains a drone, if its frame has one, and not a distractor."""
DISTRACTOR_STRIDE = 4
"""Distractors are searched at 1/4 of the frame's resolution."""


class StretchedFrameDataset(CropDataset):
    """Whole frames, resized to a square as by ``evaluation.feed=stretched``. The zoom is not applied."""

    def sample_region(self, frame: LabeledFrame, generator: np.random.Generator) -> CropRegion:
        """Resize the whole frame to the crop size.

        Args:
            frame: The source frame.
            generator: Unused.
        """
        masks = _append_empty_channel(resize_labels_to_square(frame.labels, self.crop))
        return CropRegion(resize_to_square(frame.image, self.crop), masks, self.crop, self.crop)


class TargetedCropDataset(CropDataset):
    """Random crops that oversample drones and high-contrast distractors.

    Args:
        frames: The training frames.
        focus_probability: The probability that a crop is positioned on a drone or a distractor.
        **options: The arguments of :class:`~uavseg.data.crops.CropDataset`.
    """

    def __init__(self, frames: Sequence[LabeledFrame], *, focus_probability: float, **options: Any) -> None:
        super().__init__(frames, **options)
        self.focus_probability = focus_probability

    def sample_region(self, frame: LabeledFrame, generator: np.random.Generator) -> CropRegion:
        """Sample a zoomed window, which contains a target pixel with the focus probability.

        Args:
            frame: The source frame.
            generator: The random generator of this crop.
        """
        image = frame.image
        labels = frame.labels
        y = x = None
        if generator.uniform() < self.focus_probability:
            y, x = _sample_target_pixel(image, labels, generator)
        zoom = generator.uniform(*self.scale)
        rows, height = self.sample_interval(labels.shape[0], zoom, generator, anchor=y)
        columns, width = self.sample_interval(labels.shape[1], zoom, generator, anchor=x)
        return CropRegion(image[rows, columns], _append_empty_channel(labels[rows, columns]), height, width)


def downsample_to_gray(image: np.ndarray) -> np.ndarray:
    """Convert an (H, W, 3) RGB image to grayscale at ``DISTRACTOR_STRIDE``, with at least one pixel."""
    height, width = image.shape[:2]
    size = (max(1, width // DISTRACTOR_STRIDE), max(1, height // DISTRACTOR_STRIDE))
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def _sample_target_pixel(
    image: np.ndarray, labels: np.ndarray, generator: np.random.Generator
) -> tuple[int, int]:
    """Return the row and column of a drone pixel, or of a pixel sampled by its local contrast."""
    drone_indices = np.flatnonzero(labels == 1)
    if drone_indices.size and generator.uniform() < DRONE_PROBABILITY:
        return divmod(int(generator.choice(drone_indices)), labels.shape[1])
    gray = downsample_to_gray(image)
    weights = np.abs(cv2.Laplacian(gray, cv2.CV_64F)).ravel() ** 3 + 1e-3
    index = int(generator.choice(weights.size, p=weights / weights.sum()))
    row, column = divmod(index, gray.shape[1])
    return row * DISTRACTOR_STRIDE, column * DISTRACTOR_STRIDE


def _append_empty_channel(labels: np.ndarray) -> np.ndarray:
    """Stack the labels with an all-zero small-object mask, which drone losses do not read."""
    return cv2.merge([labels, np.zeros_like(labels)])
