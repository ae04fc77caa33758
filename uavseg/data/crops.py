"""Augmented training crops that depend only on the seed, the step and the index in the batch."""

import random
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import albumentations
import cv2
import numpy as np
from torch.utils.data import Dataset

from uavseg.data.augmentation import CropAugmenter
from uavseg.data.frames import LabeledFrame
from uavseg.data.photometric import distort_image
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX
from uavseg.utils.seed import derive_seed

# The ImageNet mean, which normalization maps to zero.
PADDING_COLOR = (124, 116, 104)


class CropRegion(NamedTuple):
    """The part of a frame that a crop shows, before resizing.

    Attributes:
        image: h×w×3 uint8 RGB.
        masks: h×w×2 uint8, the labels and the small-object mask.
        height: The height after resizing, at most the crop size.
        width: The width after resizing, at most the crop size.
    """

    image: np.ndarray
    masks: np.ndarray
    height: int
    width: int


class CropDataset(Dataset[dict[str, np.ndarray]]):
    """An unbounded data set of random crops. The index of an item is ``step * batch + index_in_batch``.

    An item has the uint8 arrays ``image`` (crop×crop×3), ``labels`` and ``small`` (crop×crop). The frames
    are shuffled in every epoch. Only the region that a crop shows is read and resized.

    Args:
        frames: The training frames.
        crop: The height and width of a crop, in pixels.
        batch: The number of crops in a step, over all devices.
        seed: The seed of the run.
        scale: The range from which the scale factor is sampled uniformly.
        flip: The probability of a horizontal flip.
        jitter: The maximum relative change of brightness, contrast and saturation.
        distortion: The probability of each of gamma, tint, haze and blur.
        augmenter: The optional augmentations, which are applied last.
    """

    def __init__(
        self,
        frames: Sequence[LabeledFrame],
        *,
        crop: int,
        batch: int,
        seed: int,
        scale: tuple[float, float] = (0.5, 2.0),
        flip: float = 0.5,
        jitter: float = 0.25,
        distortion: float = 0.0,
        augmenter: CropAugmenter | None = None,
    ) -> None:
        if crop < 1 or batch < 1:
            raise UserError(f"crop={crop} and batch={batch} must both be at least 1.")
        if len(scale) != 2 or not 0 < scale[0] <= scale[1]:
            raise UserError(f"scale={scale} is not a range. Give two positive numbers, the lower first.")
        if not (0 <= flip <= 1 and 0 <= jitter <= 1):
            raise UserError(f"flip={flip} and jitter={jitter} must both be from 0 to 1.")
        self.frames = frames
        self.crop = crop
        self.batch = batch
        self.seed = seed
        self.scale = scale
        self.distortion = distortion
        self.augmenter = augmenter
        self.flip_transform = albumentations.HorizontalFlip(p=flip)
        factors = (1 - jitter, 1 + jitter)
        self.jitter_transform = albumentations.ColorJitter(
            brightness=factors, contrast=factors, saturation=factors, hue=(0, 0), p=float(jitter > 0)
        )

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        crop = self.sample_crop(index)
        if self.distortion:
            generator = np.random.default_rng(derive_seed(self.seed, "strong", int(index)))
            crop["image"] = distort_image(crop["image"], self.distortion, generator)
        return self.augment_crop(crop, index)

    def augment_crop(self, crop: dict[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
        """Apply ``augmenter``.

        Args:
            crop: ``image``, ``labels`` and any further maps, which are moved with them.
            index: The index of the item.
        """
        if self.augmenter is None:
            return crop

        def sample_other_crop(generator: np.random.Generator) -> dict[str, np.ndarray]:
            epoch_start = index - index % len(self.frames)
            return self.sample_crop(epoch_start + int(generator.integers(len(self.frames))))

        return self.augmenter(crop, derive_seed(self.seed, "augmentation", int(index)), sample_other_crop)

    def sample_crop(self, index: int) -> dict[str, np.ndarray]:
        """Return an item after scaling, flipping and color jitter, before the other augmentations."""
        step, index_in_batch = divmod(int(index), self.batch)
        seed = derive_seed(self.seed, "crop", step, index_in_batch)
        generator = np.random.default_rng(seed)
        epoch, index_in_epoch = divmod(int(index), len(self.frames))
        frame_order = _shuffle_frame_indices(self.seed, epoch, len(self.frames))

        frame = self.frames[frame_order[index_in_epoch]]
        while (weight := getattr(frame, "sampling_weight", 1)) < 1 and generator.random() >= weight:
            frame = self.frames[int(generator.integers(len(self.frames)))]

        region = self.sample_region(frame, generator)
        image, masks = self._augment_region(region, generator, random.Random(seed))

        top = int(generator.integers(self.crop - region.height + 1))
        left = int(generator.integers(self.crop - region.width + 1))
        padding = (top, self.crop - region.height - top, left, self.crop - region.width - left)
        image = cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT, value=PADDING_COLOR)
        masks = cv2.copyMakeBorder(masks, *padding, cv2.BORDER_CONSTANT, value=(IGNORE_INDEX, 0))
        labels, small_object_mask = cv2.split(masks)
        return {"image": image, "labels": labels, "small": small_object_mask}

    def sample_region(self, frame: LabeledFrame, generator: np.random.Generator) -> CropRegion:
        """Sample a scale factor and a position uniformly. Subclasses override this to select other regions.

        In a partly labeled block of a map, the region contains a uniformly sampled labeled pixel.

        Args:
            frame: The source frame.
            generator: The random number generator of the item.
        """
        scale_factor = generator.uniform(*self.scale)
        is_anchored = getattr(frame, "is_partly_labeled", False)
        anchor = _sample_labeled_pixel(frame.labels, generator) if is_anchored else None
        return self.cut_region(frame, scale_factor, generator, anchor=anchor)

    def cut_region(
        self,
        frame: LabeledFrame,
        scale_factor: float,
        generator: np.random.Generator,
        *,
        anchor: tuple[int, int] | None,
    ) -> CropRegion:
        """Return a region at a uniformly sampled position.

        Args:
            frame: The source frame.
            scale_factor: The number of crop pixels for each source pixel.
            generator: The random number generator of the item.
            anchor: The row and column of a pixel that the region must contain, or None.
        """
        labels = frame.labels
        row, column = anchor or (None, None)
        rows, height = self.sample_interval(labels.shape[0], scale_factor, generator, anchor=row)
        columns, width = self.sample_interval(labels.shape[1], scale_factor, generator, anchor=column)
        masks = cv2.merge([labels[rows, columns], frame.small[rows, columns]])
        return CropRegion(frame.image[rows, columns], masks, height, width)

    def sample_interval(
        self,
        frame_length: int,
        scale_factor: float,
        generator: np.random.Generator,
        *,
        anchor: int | None = None,
    ) -> tuple[slice, int]:
        """Sample the source interval of a crop along one axis.

        Args:
            frame_length: The size of the frame along the axis, in pixels.
            scale_factor: The number of crop pixels for each source pixel.
            generator: The random number generator of the item.
            anchor: A source coordinate that the interval must contain.

        Returns:
            The interval, and its length after resizing, which is below the crop size if the frame is short.
        """
        length = max(1, round(self.crop / scale_factor))
        if length > frame_length:
            return slice(0, frame_length), max(1, round(frame_length * scale_factor))
        if anchor is None:
            start = int(generator.integers(frame_length - length + 1))
        else:
            start = anchor - int(generator.integers(length))
            start = min(max(start, 0), frame_length - length)
        return slice(start, start + length), self.crop

    def _augment_region(
        self, region: CropRegion, generator: np.random.Generator, python_generator: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the image and the masks after resizing, flipping and color jitter."""
        resize = albumentations.Resize(
            region.height,
            region.width,
            interpolation=cv2.INTER_LINEAR,
            mask_interpolation=cv2.INTER_NEAREST_EXACT,
        )
        targets = {"image": region.image, "mask": region.masks}
        # albumentations.Compose would mix the data loader's worker seed into the random state.
        for transform in (resize, self.flip_transform, self.jitter_transform):
            transform.set_random_state(generator, python_generator)
            targets = transform(**targets)
        return targets["image"], targets["mask"]


def _sample_labeled_pixel(labels: np.ndarray, generator: np.random.Generator) -> tuple[int, int]:
    """Sample the row and column of a pixel that is not ignored. ``labels`` must have one."""
    is_labeled = (labels != IGNORE_INDEX).view(np.uint8)
    row_counts = cv2.reduce(is_labeled, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    row = int(generator.choice(len(labels), p=row_counts / row_counts.sum()))
    return row, int(generator.choice(np.flatnonzero(is_labeled[row])))


@lru_cache(maxsize=4)
def _shuffle_frame_indices(seed: int, epoch: int, frame_count: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "order", epoch)).permutation(frame_count)
