"""The training samples of a video model: crops for the locator, and patches for the classifier."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from thindyunet.video.config import VideoLossSettings
from thindyunet.video.excerpts import load_excerpts
from thindyunet.video.sampling import ExcerptSampler
from thindyunet.video.targets import render_centered_boxes, render_targets
from thindyunet.video.transforms import add_camera_jerk, augment_patches, erase_object, warp_randomly
from uavseg.data.crops import CropDataset
from uavseg.data.photometric import add_clutter, add_sensor_noise
from uavseg.data.preparation import PreparedData
from uavseg.runtime.history import NEUTRAL_LEVEL, PAST_FRAME_COUNT
from uavseg.runtime.patches import PATCH_SIZE, encode_patches
from uavseg.utils.seed import derive_seed

_CROP_BACKGROUND_PROBABILITY = 0.45
_PATCH_BACKGROUND_PROBABILITY = 0.18
_MAX_CROP_OFFSET = 0.3
"""The maximum offset of an excerpt's center from the crop's, as a fraction of the crop size."""
_MAX_PATCH_OFFSET = 2.4
_PATCH_SCALE = (0.62, 1.8)
_ERASURE_PROBABILITY = 0.2
_JERK_PROBABILITY = 0.15


class VideoCropDataset(CropDataset):
    """An endless sequence of samples, each with one crop and several patches from independent excerpts.

    An item has ``image`` (crop×crop×3 uint8), its ``labels`` (crop×crop uint8, 1 in the boxes), the result of
    ``render_targets`` as ``targets``, ``patches`` (P×32×32×3 uint8) and their class ids ``patch_classes``.

    Args:
        data: The data set.
        cache_dir: The root directory of the cache of excerpts.
        settings: The ``loss`` group.
        flip: The probability of a horizontal flip.
        jitter: The strength of the changes of brightness and contrast and of the noise, from 0 to 1.
        **options: The other arguments of :class:`~uavseg.data.crops.CropDataset`.
    """

    def __init__(
        self,
        data: PreparedData,
        cache_dir: Path,
        settings: VideoLossSettings,
        *,
        flip: float,
        jitter: float,
        **options: Any,
    ) -> None:
        super().__init__(data.splits["train"], flip=flip, jitter=jitter, **options)
        self._data = data
        self._cache_dir = cache_dir
        self._settings = settings
        self._warp = partial(warp_randomly, flip_probability=flip)
        self._jitter_strength = jitter

    @cached_property
    def sampler(self) -> ExcerptSampler:
        """The source of the excerpts. The first access extracts those that are not cached."""
        return ExcerptSampler(load_excerpts(self._data, self._cache_dir), self._data.object_classes)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self.sample_crop(index)

    def sample_crop(self, index: int) -> dict[str, np.ndarray]:
        """Return the item at ``index``."""
        generator = np.random.default_rng(derive_seed(self.seed, "crop", int(index)))
        class_ids = [
            self.sampler.sample_class_id(_PATCH_BACKGROUND_PROBABILITY, generator)
            for _ in range(self._settings.patches_per_crop)
        ]
        patches = self._sample_patches(class_ids, generator)
        return self._sample_window(generator) | {"patches": patches, "patch_classes": np.array(class_ids)}

    def _sample_window(self, generator: Generator) -> dict[str, np.ndarray]:
        class_id = self.sampler.sample_class_id(_CROP_BACKGROUND_PROBABILITY, generator)
        pixels, boxes = self._warp_window(class_id, generator)
        labels = render_centered_boxes(boxes, self.crop)
        targets = render_targets(boxes, self.crop)
        image: np.ndarray = pixels.astype(np.float32)
        if self._sample_clutter_decision(generator):
            texture, texture_boxes = self._warp_window(0, generator)
            if not render_centered_boxes(texture_boxes, self.crop).any():
                image = add_clutter(image, labels, texture, generator)

        jitter = self._jitter_strength
        gain = (1 + jitter) ** generator.uniform(-1.5, 2)
        if generator.random() < self._settings.invert:
            gain = -gain
        mean = cv2.mean(image)[1]
        new_mean = (mean if gain > 0 else 255 - mean) + NEUTRAL_LEVEL * generator.uniform(-jitter, jitter)
        offsets = np.array([NEUTRAL_LEVEL * (1 - gain), new_mean - gain * mean, NEUTRAL_LEVEL * (1 - gain)])
        image = cv2.transform(image, np.column_stack([gain * np.eye(3), offsets]))
        image = add_sensor_noise(image, jitter, generator)
        if generator.random() < self._settings.single_frames:
            image[..., ::2] = NEUTRAL_LEVEL
        return {"image": (image + 0.5).clip(0, 255).astype(np.uint8), "labels": labels, "targets": targets}

    def _warp_window(self, class_id: int, generator: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a crop of a random excerpt, and its boxes as center x, center y, width and height."""
        excerpt = self.sampler.sample_excerpt(class_id, generator)
        max_offset = _MAX_CROP_OFFSET * self.crop
        image, matrix = self._warp(
            excerpt.window, self.crop, generator, scale=self.scale, max_offset=max_offset
        )
        boxes = np.reshape(excerpt.boxes, (-1, 4))
        centers = (boxes[:, :2] - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5
        return image, np.hstack([centers, math.hypot(*matrix[0, :2]) * boxes[:, 2:]])

    def _sample_patches(self, class_ids: list[int], generator: Generator) -> np.ndarray:
        """Augment the patches of a random excerpt of each class, and encode them as inference does."""

        def sample_patch(class_id: int) -> np.ndarray:
            stored = self.sampler.sample_excerpt(class_id, generator).patches
            warped, _ = self._warp(
                stored, PATCH_SIZE, generator, scale=_PATCH_SCALE, max_offset=_MAX_PATCH_OFFSET
            )
            return warped.transpose(2, 0, 1)

        patches = np.empty((len(class_ids), PAST_FRAME_COUNT + 1, PATCH_SIZE, PATCH_SIZE), np.uint8)
        for row, class_id in zip(patches, class_ids, strict=True):
            if class_id == 0 and generator.random() < _ERASURE_PROBABILITY:
                row[:] = sample_patch(self.sampler.sample_class_id(0, generator))
                erase_object(row, generator)
            else:
                row[:] = sample_patch(class_id)
            if generator.random() < _JERK_PROBABILITY:
                add_camera_jerk(row, generator)
        clutter = np.zeros_like(patches)
        for row in clutter:
            if self._sample_clutter_decision(generator):
                row[:] = sample_patch(0)
        augmented = augment_patches(patches, clutter, generator, invert_probability=self._settings.invert)
        for row in augmented:
            # One past frame or none, as in a single image, at the start of a video or at a low frame rate.
            if generator.random() < self._settings.single_frames:
                past_index = generator.integers(1, len(row)) if generator.random() < 0.5 else 0
                row[:] = row[np.resize([0, past_index], len(row))]
        return encode_patches(augmented)

    def _sample_clutter_decision(self, generator: Generator) -> bool:
        return generator.random() < self._settings.clutter and 0 in self.sampler.class_ids
