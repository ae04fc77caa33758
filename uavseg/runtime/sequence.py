"""Inference on the consecutive frames of one video, camera or stream."""

import numpy as np

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.runtime.detections import Detections
from uavseg.runtime.history import FrameHistory, GrayFrame
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.postprocess import render_boxes
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tracks import TrackedBox, Tracker
from uavseg.runtime.video_detector import FrameObjects, find_objects
from uavseg.structures import Box, TaskType

MIN_OBJECT_PROBABILITY = 0.3
"""A video model's objects are tracked from this probability, or from its threshold if that is lower."""

type FrameOutput = np.ndarray | FrameObjects
"""The objects that a video model finds in a frame, or the logits of another model."""


class SequencePredictor:
    """Holds the state of one source: its recent frames and its tracks. Create a new one for each source.

    Args:
        segmenter: Any model. It keeps no state, so several predictors can share it.

    Attributes:
        tracker: The tracker that :meth:`track_frame` updates.
    """

    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter = segmenter
        self.tracker = create_tracker(segmenter.info)
        self._history = FrameHistory()

    def run_network(self, image: np.ndarray, seconds: float) -> FrameOutput:
        """Run the network on the next frame.

        Args:
            image: H×W×3 uint8 RGB.
            seconds: Its timestamp. Frames need not be evenly spaced.
        """
        segmenter = self.segmenter
        if segmenter.info.video is None:
            return segmenter.compute_logits(image)
        frames = self._history.add_frame(GrayFrame(image, seconds))
        return find_objects(segmenter.engine, segmenter.info, frames)

    def detect_objects(self, image: np.ndarray, seconds: float) -> Detections:
        """Return the objects of all classes in the next frame.

        Args:
            image: An H×W×3 RGB or H×W grayscale array of 8 or 16 bits.
            seconds: Its timestamp.

        Raises:
            UserError: The model's task is segmentation.
        """
        if self.segmenter.info.task is not TaskType.DETECTION:
            raise UserError("Tracking requires a detection model, but this model segments scenes.")
        output = self.run_network(convert_to_rgb8(image), seconds)
        _, detections = decode_output(self.segmenter, output, image.shape[:2])
        return detections

    def track_frame(self, image: np.ndarray, seconds: float) -> list[TrackedBox]:
        """Return the tracks in the next frame. The arguments are those of :meth:`detect_objects`."""
        boxes, class_probabilities = self.detect_objects(image, seconds)
        return self.tracker.update(boxes, seconds, image.shape, class_probabilities)


def create_tracker(info: ModelInfo) -> Tracker:
    """Return a new tracker for a model's classes. A video model's threshold applies to its tracks."""
    if info.video is None:
        return Tracker()
    return Tracker(info.video.class_names, drone_threshold=info.threshold or 0)


def decode_output(
    segmenter: Segmenter, output: FrameOutput, size: tuple[int, ...]
) -> tuple[np.ndarray, Detections]:
    """Convert a frame's output to H×W uint8 class ids and the detections of all classes.

    Args:
        segmenter: The model.
        output: The result of :meth:`SequencePredictor.run_network`, or of ``compute_logits``.
        size: The height and width of the frame.
    """
    if not isinstance(output, FrameObjects):
        mask, boxes = segmenter.decode_mask_and_boxes(output, size)
        return mask, Detections(boxes)
    scores = output.probabilities.sum(axis=1)
    min_score = min(MIN_OBJECT_PROBABILITY, segmenter.info.threshold or 0)
    indices = [index for index in np.argsort(-scores, kind="stable") if scores[index] > min_score]
    detections = Detections(
        [[*output.boxes[index].tolist(), round(float(scores[index]), 4)] for index in indices],
        output.probabilities[indices] / scores[indices, None],
    )
    return render_boxes(select_drone_boxes(detections, segmenter.info), size), detections


def select_drone_boxes(detections: Detections, info: ModelInfo) -> list[Box]:
    """Return the boxes whose drone probability exceeds the model's threshold, with that as their score."""
    if detections.class_probabilities is None:
        return detections.boxes
    probabilities = detections.class_probabilities[:, 0].tolist()
    boxes = [
        [*box[:4], round(box[4] * probability, 4)]
        for box, probability in zip(detections.boxes, probabilities, strict=True)
    ]
    return sorted((box for box in boxes if box[4] > (info.threshold or 0)), key=lambda box: -box[4])


def get_logits(segmenter: Segmenter, output: FrameOutput, size: tuple[int, ...]) -> np.ndarray:
    """Return a frame's output as the logits that the ``decode`` methods of ``segmenter`` take."""
    if not isinstance(output, FrameObjects):
        return output
    return output.render_logits(size, segmenter.info.size_multiple)[..., None]
