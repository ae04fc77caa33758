"""Finding the val frames that a model predicts worst, and drawing their errors."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import cv2
import numpy as np

from uavseg.data.frames import LabeledFrame
from uavseg.data.target_window import find_target_window
from uavseg.evaluation.frames import EvaluationFrame, read_cropped_frames
from uavseg.evaluation.scoring import compute_logits
from uavseg.metrics.detection import count_hits
from uavseg.reports.examples import MAX_EXAMPLE_SIZE, PredictionExample, draw_boxes
from uavseg.runtime.postprocess import find_true_boxes
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import IGNORE_INDEX, Boxes, TaskType
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.console import format_percent, show_progress

WORST_FRAME_COUNT = 3
MAX_RANKED_FRAMES = 64
MAX_RANKED_PIXELS = 2**27  # 16 frames of 4K
ERROR_COLOR = (255, 64, 64)
MISSED_DRONE_COLOR = (64, 170, 255)


@dataclass(frozen=True)
class WorstFrames:
    """The frames with the most errors.

    Attributes:
        examples: Up to ``WORST_FRAME_COUNT`` frames, the worst first. Frames without an error are excluded.
        ranked_count: The number of frames from which they were selected.
        scored_count: The number of frames that validation scores.
    """

    examples: list[PredictionExample]
    ranked_count: int
    scored_count: int


@dataclass(frozen=True)
class _FrameResult:
    """A frame's prediction and errors.

    Attributes:
        severity: The sort key: the number of wrong boxes, then the fraction of wrong pixels.
        summary: The errors as a phrase.
    """

    frame: EvaluationFrame
    prediction: np.ndarray
    true_boxes: Boxes
    detected_boxes: Boxes
    severity: tuple[int, float]
    summary: str


def find_worst_frames(
    frames: Sequence[LabeledFrame], scored_indices: Sequence[int], segmenter: Segmenter, crop_size: int | None
) -> WorstFrames:
    """Predict evenly spaced frames, within ``MAX_RANKED_FRAMES`` and ``MAX_RANKED_PIXELS``, and rank them.

    Args:
        frames: All frames of the val split.
        scored_indices: Those that validation scores.
        segmenter: The model.
        crop_size: The size to which validation crops the frames, or None for whole frames.
    """
    task = segmenter.info.task
    indices = [scored_indices[offset] for offset in sample_evenly(len(scored_indices), MAX_RANKED_FRAMES)]
    (first_frame,) = read_cropped_frames(frames, indices[:1], task, crop_size)
    max_count = max(WORST_FRAME_COUNT, MAX_RANKED_PIXELS // first_frame.labels.size)
    indices = [indices[offset] for offset in sample_evenly(len(indices), max_count)]

    def predict_frames() -> Iterator[_FrameResult]:
        candidates = read_cropped_frames(frames, indices, task, crop_size)
        for frame in show_progress(candidates, "Ranking val frames", len(indices)):
            yield _predict_frame(frame, segmenter)

    worst_results = heapq.nlargest(WORST_FRAME_COUNT, predict_frames(), key=attrgetter("severity"))
    examples = [
        _create_example(frames[result.frame.index].name, result, task)
        for result in worst_results
        if any(result.severity)
    ]
    return WorstFrames(examples, len(indices), len(scored_indices))


def _compute_error_mask(prediction: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (prediction != labels) & (labels != IGNORE_INDEX)


def _predict_frame(frame: EvaluationFrame, segmenter: Segmenter) -> _FrameResult:
    labels = frame.labels
    prediction, detected_boxes = segmenter.decode_mask_and_boxes(
        compute_logits(segmenter, frame), labels.shape
    )
    wrong_count = int(np.count_nonzero(_compute_error_mask(prediction, labels)))
    error_rate = wrong_count / max(1, int(np.count_nonzero(labels != IGNORE_INDEX)))
    if segmenter.info.task is TaskType.SEGMENTATION:
        summary = f"{format_percent(error_rate)}% of the labeled pixels are wrong"
        return _FrameResult(frame, prediction, [], [], (0, error_rate), summary)

    true_boxes = find_true_boxes(labels, frame.boxes)
    hit_count = count_hits(detected_boxes, true_boxes)
    miss_count = len(true_boxes) - hit_count
    false_alarm_count = len(detected_boxes) - hit_count
    summary = (
        f"{miss_count} missed drone(s), {false_alarm_count} false alarm(s), {wrong_count:,} wrong pixel(s)"
    )
    severity = (miss_count + false_alarm_count, error_rate)
    return _FrameResult(frame, prediction, true_boxes, detected_boxes, severity, summary)


def _create_example(name: str, result: _FrameResult, task: TaskType) -> PredictionExample:
    """Downscale a scene for display, or crop a drone frame to its largest error."""
    image = result.frame.image
    labels = result.frame.labels
    prediction = result.prediction
    overview = None
    if task is TaskType.DETECTION:
        overview = draw_boxes(image, result.true_boxes, result.detected_boxes)
        window = find_target_window(_compute_error_mask(prediction, labels).astype(np.uint8))
        image, labels, prediction = (array[window] for array in (image, labels, prediction))
    image = _downscale(image, cv2.INTER_AREA)
    labels, prediction = (_downscale(mask, cv2.INTER_NEAREST) for mask in (labels, prediction))

    error_map = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
    error_mask = _compute_error_mask(prediction, labels)
    error_map[error_mask] = ERROR_COLOR
    if task is TaskType.DETECTION:
        error_map[error_mask & (labels == 1)] = MISSED_DRONE_COLOR
    return PredictionExample(
        name, image, labels, prediction, overview=overview, error_map=error_map, error_summary=result.summary
    )


def _downscale(array: np.ndarray, interpolation: int) -> np.ndarray:
    height, width = array.shape[:2]
    scale = min(1, MAX_EXAMPLE_SIZE / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return cv2.resize(array, size, interpolation=interpolation)
