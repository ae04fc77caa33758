"""Selecting a few labeled frames, and predicting them for reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np

from uavseg.config.constraints import SIZE_MULTIPLE
from uavseg.config.schemas import BudgetSettings
from uavseg.data.small_objects import compute_small_object_mask
from uavseg.data.target_window import find_target_window
from uavseg.evaluation.frames import read_cropped_frames
from uavseg.evaluation.scoring import compute_logits
from uavseg.io.resize import crop_center
from uavseg.runtime.postprocess import find_true_boxes
from uavseg.structures import IGNORE_INDEX, Boxes, TaskType
from uavseg.utils.arrays import sample_evenly

if TYPE_CHECKING:
    from uavseg.data.frames import LabeledFrame
    from uavseg.data.preparation import PreparedData
    from uavseg.runtime.segmenter import Segmenter

REPORT_EXAMPLE_COUNT = 3
MAX_EXAMPLE_SIZE = 768
CANDIDATES_PER_EXAMPLE = 8
TRUE_BOX_COLOR = (40, 220, 60)
DETECTED_BOX_COLOR = (255, 64, 64)


class PriorProvider(Protocol):
    """A training task, as far as a report needs it."""

    def compute_priors(self, labels: np.ndarray, small_objects: np.ndarray) -> dict[str, np.ndarray]:
        """Return named (H, W) maps in [0, 1].

        Args:
            labels: (H, W) class ids.
            small_objects: (H, W) mask of the small objects.
        """


@dataclass(frozen=True)
class PredictionExample:
    """A frame or a crop of it, with a model's prediction.

    Attributes:
        name: The frame's name.
        image: (H, W, 3) uint8 RGB.
        labels: (H, W) true class ids.
        prediction: (H, W) predicted class ids.
        priors: Named (H, W) maps in [0, 1].
        overview: For a detection model, the whole frame with the true and the detected boxes.
        error_map: (H, W, 3) uint8 RGB with the wrong pixels colored, if the frame is among the worst.
        error_summary: The errors of such a frame, as a phrase.
    """

    name: str
    image: np.ndarray
    labels: np.ndarray
    prediction: np.ndarray
    priors: dict[str, np.ndarray] = field(default_factory=dict)
    overview: np.ndarray | None = None
    error_map: np.ndarray | None = None
    error_summary: str = ""


def predict_examples(
    frames: Sequence[LabeledFrame], segmenter: Segmenter, count: int, crop_size: int = MAX_EXAMPLE_SIZE
) -> list[PredictionExample]:
    """Predict evenly spaced frames. All models of one task type get the same frames and the same crops.

    Args:
        frames: A split's labeled frames.
        segmenter: The model.
        count: The maximum number of examples.
        crop_size: The size of a segmentation model's central crop. A detection model gets whole frames.
    """
    if segmenter.info.task is TaskType.DETECTION:
        return [_predict_detection(frame, segmenter) for frame in _select_drone_frames(frames, count)]
    return [_predict_center(frame, segmenter, crop_size) for frame in _select_evenly(frames, count)]


def create_report_examples(
    data: PreparedData, budget: BudgetSettings, segmenter: Segmenter, task: PriorProvider | None
) -> list[PredictionExample]:
    """Predict the validation frames that a run's report shows.

    Args:
        data: The run's dataset.
        budget: Limits the frames and the crop size to those of the validation.
        segmenter: The trained model.
        task: Derives the priors of a segmentation example from its labels. None omits them.
    """
    frames = data.splits["val"]
    if segmenter.info.task is TaskType.DETECTION:
        return predict_examples(frames, segmenter, REPORT_EXAMPLE_COUNT)
    crop_size = min(MAX_EXAMPLE_SIZE, budget.validation_side or MAX_EXAMPLE_SIZE)
    examples = []
    for frame in _select_evenly(frames[: budget.validation_images], REPORT_EXAMPLE_COUNT):
        example = _predict_center(frame, segmenter, crop_size)
        if task is not None:
            small_objects = crop_center(compute_small_object_mask(frame.labels, data.small_area), crop_size)
            example = replace(example, priors=_compute_priors(task, example.labels, small_objects))
        examples.append(example)
    return examples


def draw_boxes(image: np.ndarray, true_boxes: Boxes, detected_boxes: Boxes) -> np.ndarray:
    """Return a copy of a frame with boxes drawn on it.

    Args:
        image: (H, W, 3) uint8 RGB.
        true_boxes: Drawn in ``TRUE_BOX_COLOR``.
        detected_boxes: Drawn in ``DETECTED_BOX_COLOR``.
    """
    overview = image.copy()
    thickness = 1 + max(image.shape) // 400
    # The margins differ, so that a correct detection does not hide the true box.
    for boxes, color, margin in (
        (true_boxes, TRUE_BOX_COLOR, thickness),
        (detected_boxes, DETECTED_BOX_COLOR, 3 * thickness),
    ):
        for x, y, width, height, *_ in boxes:
            rectangle = (x - margin, y - margin, width + 2 * margin, height + 2 * margin)
            cv2.rectangle(overview, tuple(map(round, rectangle)), color, thickness)
    return overview


def _select_evenly(frames: Sequence[LabeledFrame], count: int) -> list[LabeledFrame]:
    return [frames[index] for index in sample_evenly(len(frames), count, include_endpoints=True)]


def _select_drone_frames(frames: Sequence[LabeledFrame], count: int) -> list[LabeledFrame]:
    """Prefer frames that contain a drone, and alternate between the modalities."""
    candidates = _select_evenly(frames, CANDIDATES_PER_EXAMPLE * count)
    frames_with_drones = [frame for frame in candidates if (frame.labels == 1).any()]
    frames_by_modality: dict[str | None, list[LabeledFrame]] = {}
    for frame in frames_with_drones or candidates:
        frames_by_modality.setdefault(frame.modality, []).append(frame)
    count_per_modality = math.ceil(count / len(frames_by_modality))
    selections = [_select_evenly(group, count_per_modality) for group in frames_by_modality.values()]
    interleaved = chain.from_iterable(zip_longest(*selections))
    return [frame for frame in interleaved if frame is not None][:count]


def _predict_center(frame: LabeledFrame, segmenter: Segmenter, crop_size: int) -> PredictionExample:
    image = np.array(crop_center(frame.image, crop_size))
    labels = np.array(crop_center(frame.labels, crop_size))
    return PredictionExample(frame.name, image, labels, segmenter(image))


def _predict_detection(frame: LabeledFrame, segmenter: Segmenter) -> PredictionExample:
    (scored_frame,) = read_cropped_frames([frame], [0], TaskType.DETECTION, crop_size=None)
    image, labels = scored_frame.image, scored_frame.labels
    prediction, detected_boxes = segmenter.decode_mask_and_boxes(
        compute_logits(segmenter, scored_frame), labels.shape
    )
    overview = draw_boxes(image, find_true_boxes(labels, frame.boxes), detected_boxes)
    window = find_target_window(labels)
    return PredictionExample(frame.name, image[window], labels[window], prediction[window], overview=overview)


def _compute_priors(
    task: PriorProvider, labels: np.ndarray, small_objects: np.ndarray
) -> dict[str, np.ndarray]:
    """Pad the inputs to a multiple of ``SIZE_MULTIPLE``, as tasks require, and crop the priors back."""
    padding = [(0, -length % SIZE_MULTIPLE) for length in labels.shape]
    priors = task.compute_priors(
        np.pad(labels, padding, constant_values=IGNORE_INDEX), np.pad(small_objects, padding)
    )
    height, width = labels.shape
    return {name: prior[:height, :width] for name, prior in priors.items()}
