"""The frames that the scoring loop consumes, read from a dataset's files or from prepared data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from uavseg.data.frames import LabeledFrame
from uavseg.data.index import Boxes, DataIndex
from uavseg.data.target_window import find_target_window
from uavseg.io.resize import crop_center
from uavseg.io.resolution import read_gsd
from uavseg.runtime.history import GrayFrame
from uavseg.structures import TaskType
from uavseg.utils.concurrency import map_threads, submit_ahead


@dataclass(frozen=True, eq=False)
class EvaluationFrame:
    """An image and its ground truth.

    Attributes:
        index: The frame's index in its split.
        image: H×W×3 uint8 RGB.
        labels: H×W uint8 class ids in the model's order, or ``IGNORE``.
        boxes: The ground-truth boxes. With None, the blobs of ``labels`` are used.
        modality: The sensor type, if it is known.
        gsd: The image's meters per pixel, if it is known.
        name: Identifies the frame in error messages.
        history: For a frame of a video, the frame and its past frames, newest first.
    """

    index: int
    image: np.ndarray
    labels: np.ndarray
    boxes: Boxes | None = None
    modality: str | None = None
    gsd: float | None = None
    name: str = "The frame"
    history: Sequence[GrayFrame] = ()


def read_split_frames(index: DataIndex, split: str, class_id_map: np.ndarray) -> Iterator[EvaluationFrame]:
    """Yield every frame of a split, decoded from its files on background threads.

    Args:
        index: The dataset.
        split: The name of the split.
        class_id_map: A 256-element lookup table from the dataset's class ids to the model's.
    """
    for frame_index, (sample, future) in enumerate(submit_ahead(index.read_sample, index.get_split(split))):
        image, labels = future.result()
        labels = cv2.LUT(labels, class_id_map)
        gsd = index.gsd or read_gsd(sample.image)
        yield EvaluationFrame(frame_index, image, labels, sample.boxes, sample.modality, gsd, sample.name)


def read_cropped_frames(
    frames: Sequence[LabeledFrame], indices: Sequence[int], task: TaskType, crop_size: int | None
) -> Iterator[EvaluationFrame]:
    """Return an iterator over selected frames of prepared data, which are read on background threads.

    Args:
        frames: All frames of a split.
        indices: The frames to read, in order.
        task: Segmentation crops the center. Detection crops around the largest drone, which the center
            would seldom contain.
        crop_size: The maximum height and width in pixels, or None for whole frames.
    """

    def read_frame(index: int) -> EvaluationFrame:
        frame = frames[index]
        window = np.s_[:, :]
        if crop_size and task is TaskType.DETECTION:
            window = find_target_window(frame.labels, crop_size)
        image = np.array(crop_center(frame.image[window], crop_size))
        labels = np.array(crop_center(frame.labels[window], crop_size))
        # The boxes are in the coordinates of the whole frame, so they do not apply to a crop.
        boxes = frame.boxes if labels.shape == frame.labels.shape else None
        history = [
            GrayFrame(crop_center(past.pixels[window], crop_size), past.seconds)
            for past in getattr(frame, "history", ())
        ]
        return EvaluationFrame(index, image, labels, boxes, frame.modality, history=history)

    return map_threads(read_frame, indices)
