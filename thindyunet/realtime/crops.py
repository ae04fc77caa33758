"""Small crops of drones and distractors, augmented to cover conditions that the training set lacks."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from thindyunet.crops import DRONE_PROBABILITY
from thindyunet.realtime.frame_buffer import BufferedFrame, FrameBuffer
from uavseg.data.crops import CropDataset
from uavseg.data.frames import LabeledFrame
from uavseg.data.photometric import (
    add_clutter,
    add_gaussian_blob,
    add_line_distractor,
    add_pixel_noise,
    add_sensor_noise,
    jitter_colors,
)
from uavseg.utils.seed import derive_seed

_MAX_ROTATION_DEGREES = 20
_MAX_CENTER_OFFSET = 0.35
"""The maximum offset of the target point from the crop's center, as a fraction of the crop size."""


class RealtimeCropDataset(CropDataset):
    """An endless sequence of crops, each with ``image`` and ``labels``. The zoom is log-uniform.

    A training step of the real-time network takes milliseconds, so a crop costs only one affine warp and
    one color transform.

    Args:
        frames: The training frames.
        focus_probability: The probability that a crop is positioned on a drone or a distractor.
        clutter_probability: The probability of adding the texture of another frame.
        blob_probability: The probability of a Gaussian blob, like a small cloud or dirt on the lens.
        pixel_noise_probability: The probability of sharp low-contrast patches, like defective pixels.
        line_probability: The probability of a line distractor, like a lamp post or a branch.
        invert_probability: The probability of inversion, as with a thermal camera set to black-hot.
        flip: The probability of a horizontal flip.
        jitter: The strength of the color jitter and the sensor noise, from 0 to 1.
        **options: The other arguments of :class:`~uavseg.data.crops.CropDataset`.
    """

    def __init__(
        self,
        frames: Sequence[LabeledFrame],
        *,
        focus_probability: float,
        clutter_probability: float,
        blob_probability: float,
        pixel_noise_probability: float,
        line_probability: float,
        invert_probability: float,
        flip: float,
        jitter: float,
        **options: Any,
    ) -> None:
        super().__init__(frames, flip=flip, jitter=jitter, **options)
        self._probabilities = (
            focus_probability,
            DRONE_PROBABILITY,
            clutter_probability,
            blob_probability,
            line_probability,
            invert_probability,
        )
        self._pixel_noise_probability = pixel_noise_probability
        self._flip_probability = flip
        self._jitter_strength = jitter
        self._buffer = FrameBuffer(frames, self.seed)

    def sample_crop(self, index: int) -> dict[str, np.ndarray]:
        """Warp one crop, and add its distractors and color jitter."""
        generator = np.random.default_rng(derive_seed(self.seed, "crop", int(index)))
        frame = self._buffer.sample_frame(index, generator)
        decisions = generator.random(len(self._probabilities)) < self._probabilities
        is_targeted, prefers_drone, has_clutter, has_blob, has_line, is_inverted = decisions

        points = None
        if is_targeted:
            has_drone_target = prefers_drone and len(frame.drone_points) > 0
            points = frame.drone_points if has_drone_target else frame.distractor_points
        image, labels = self._warp_frame(frame, points, generator)
        image = image.astype(np.float32)

        if has_clutter:
            texture_frame = self._buffer.sample_frame(index, generator)
            texture_points = texture_frame.distractor_points if generator.random() < 0.5 else None
            texture, texture_labels = self._warp_frame(texture_frame, texture_points, generator)
            if not texture_labels.any():
                image = add_clutter(image, labels, texture, generator)
        if has_line:
            image = add_line_distractor(image, labels, generator)
        image = jitter_colors(image, self._jitter_strength, generator, invert=is_inverted)
        if has_blob:
            image = add_gaussian_blob(image, generator)
        image = add_sensor_noise(image, self._jitter_strength, generator)
        # This decision is sampled last, so that its probability changes nothing else in a crop.
        if generator.random() < self._pixel_noise_probability:
            image = add_pixel_noise(image, generator)
        return {"image": image.clip(0, 255).astype(np.uint8), "labels": labels}

    def _warp_frame(
        self, frame: BufferedFrame, points: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Warp the image and labels around one of ``points``, or around a uniform point if it is None."""
        if points is None:
            source_point = generator.random(2) * frame.labels.shape[::-1]
        else:
            source_point = points[generator.integers(len(points))]
        zoom = np.exp(generator.uniform(*np.log(self.scale)))
        degrees = generator.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES)
        matrix = cv2.getRotationMatrix2D((0, 0), degrees, zoom)
        if generator.random() < self._flip_probability:
            matrix[0] *= -1
        crop_point = self.crop * (0.5 + generator.uniform(-_MAX_CENTER_OFFSET, _MAX_CENTER_OFFSET, 2))
        matrix[:, 2] = crop_point - matrix[:, :2] @ source_point
        size = (self.crop, self.crop)
        border = cv2.BORDER_REFLECT_101
        image = cv2.warpAffine(frame.image, matrix, size, flags=cv2.INTER_LINEAR, borderMode=border)
        labels = cv2.warpAffine(frame.labels, matrix, size, flags=cv2.INTER_NEAREST, borderMode=border)
        return image, labels
