"""A buffer of decoded training frames. Decoding a frame costs ten times as much as one small crop."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from thindyunet.crops import DISTRACTOR_STRIDE, downsample_to_gray
from uavseg.data.frames import LabeledFrame
from uavseg.runtime.postprocess import find_blobs
from uavseg.utils.seed import derive_seed

BUFFER_BYTES = 2**30
CROPS_PER_FRAME = 32
"""The number of crops after which the buffer's window advances by one frame."""
_BYTES_PER_PIXEL = 4
_SIZE_SAMPLE_COUNT = 16
_DISTRACTOR_COUNT = 64


class BufferedFrame(NamedTuple):
    """A decoded frame with the points that crops are positioned on.

    Attributes:
        image: (H, W, 3) uint8 RGB.
        labels: (H, W) uint8.
        drone_points: (N, 2) centers of the drones, as x and y.
        distractor_points: (M, 2) high-contrast background points, as x and y.
    """

    image: np.ndarray
    labels: np.ndarray
    drone_points: np.ndarray
    distractor_points: np.ndarray


class FrameBuffer:
    """A window of about ``BUFFER_BYTES`` that slides over the shuffled frames. A small data set fits whole.

    The window depends only on the crop index, not on earlier reads, so crops are reproducible.

    Args:
        frames: The training frames.
        seed: The seed of the shuffle.
    """

    def __init__(self, frames: Sequence[LabeledFrame], seed: int) -> None:
        self.frames = frames
        self.order = np.random.default_rng(derive_seed(seed, "shelf")).permutation(len(frames))
        self.cache: dict[int, BufferedFrame] = {}

    @cached_property
    def capacity(self) -> int:
        """The number of frames in the window, estimated from the sizes of the first frames."""
        pixel_counts = [self.frames[int(index)].labels.size for index in self.order[:_SIZE_SAMPLE_COUNT]]
        return int(np.clip(BUFFER_BYTES / (_BYTES_PER_PIXEL * np.mean(pixel_counts)), 1, len(self.frames)))

    def sample_frame(self, crop_index: int, generator: np.random.Generator) -> BufferedFrame:
        """Sample a frame uniformly from the window.

        Args:
            crop_index: The window starts at position ``crop_index // CROPS_PER_FRAME`` of the shuffle.
            generator: The random generator of this crop.
        """
        start = crop_index // CROPS_PER_FRAME
        frame_count = len(self.order)
        position = int(start + generator.integers(self.capacity)) % frame_count
        if position not in self.cache:
            self.cache = {
                cached_position: frame
                for cached_position, frame in self.cache.items()
                if (cached_position - start) % frame_count < self.capacity
            }
            self.cache[position] = _load_frame(self.frames[int(self.order[position])])
        return self.cache[position]


def _load_frame(frame: LabeledFrame) -> BufferedFrame:
    image = np.array(frame.image)
    labels = np.array(frame.labels)
    boxes = np.array(find_blobs(labels == 1)).reshape(-1, 5)
    centers = boxes[:, :2] + boxes[:, 2:4] / 2
    points = sample_distractor_points(image, labels, np.random.default_rng(0), _DISTRACTOR_COUNT)
    return BufferedFrame(image, labels, centers, points)


def sample_distractor_points(
    image: np.ndarray, labels: np.ndarray, generator: np.random.Generator, count: int
) -> np.ndarray:
    """Sample points by contrast relative to the local mean contrast, so that a bird outweighs a forest."""
    gray = downsample_to_gray(image)
    height, width = gray.shape
    contrast = np.abs(cv2.Laplacian(gray, cv2.CV_32F)).astype(float)
    weights = contrast**4 / (cv2.blur(contrast, (15, 15)) + 2) ** 3
    drone_mask = cv2.resize((labels == 1).view(np.uint8), (width, height))
    drone_mask = cv2.dilate(drone_mask, np.ones((3, 3), np.uint8))
    weights = np.where(drone_mask, 0, weights).ravel() + 1e-6
    indices = generator.choice(weights.size, count, p=weights / weights.sum())
    return (np.stack([indices % width, indices // width], axis=1) + 0.5) * DISTRACTOR_STRIDE
