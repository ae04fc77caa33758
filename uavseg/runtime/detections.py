"""The detections of one frame, as a detector passes them to the tracker."""

from typing import NamedTuple

import numpy as np

from uavseg.structures import Box


class Detections(NamedTuple):
    """The boxes of one frame.

    Attributes:
        boxes: N boxes, in descending order of score.
        class_probabilities: N×C, each box's distribution over the detector's classes. None if every box is
            a drone.
    """

    boxes: list[Box]
    class_probabilities: np.ndarray | None = None

    def select_indices(self, indices: list[int]) -> Detections:
        """Return the detections at ``indices``."""
        probabilities = None if self.class_probabilities is None else self.class_probabilities[indices]
        return Detections([self.boxes[index] for index in indices], probabilities)
