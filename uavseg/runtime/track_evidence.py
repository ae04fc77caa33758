"""Accumulation of a track's detections into one class and one score."""

import numpy as np

_HALF_LIFE_SECONDS = 2.0
_PRIOR_FRAME_COUNT = 1.0
"""The number of frames without a detection that each track starts with, so that a new track scores lower."""
_MAX_CONTINUOUS_GAP_SECONDS = 0.1
_MAX_FRAMES_AFTER_GAP = 3.0
"""After a longer gap, a track may continue with another object, so its past weighs only this many frames."""


class TrackEvidence:
    """Exponentially decaying sums over the frames of one track. Their size does not depend on its length.

    Args:
        class_count: The number of classes.

    Attributes:
        class_sums: For each class, the sum of the detection scores times the probabilities of that class.
        frame_count: The number of frames since the first detection, with or without a detection.
        gap_seconds: The time from the latest detection to the latest frame.
    """

    def __init__(self, class_count: int) -> None:
        self.class_sums = np.zeros(class_count)
        self.frame_count = 0.0
        self.gap_seconds = 0.0

    def add_frame(self, class_scores: np.ndarray | None, elapsed_seconds: float) -> None:
        """Decay the sums, and add one frame.

        Args:
            class_scores: The detection's score times its probability of each class, or None without one.
            elapsed_seconds: The time since the previous frame.
        """
        decay = 0.5 ** (elapsed_seconds / _HALF_LIFE_SECONDS)
        if class_scores is None:
            self.gap_seconds += elapsed_seconds
            self.class_sums = decay * self.class_sums
        else:
            if self.gap_seconds > _MAX_CONTINUOUS_GAP_SECONDS:
                decay *= min(1, _MAX_FRAMES_AFTER_GAP / self.frame_count)
            self.gap_seconds = 0.0
            self.class_sums = decay * self.class_sums + class_scores
        self.frame_count = decay * self.frame_count + 1


def classify_track(evidence: TrackEvidence) -> tuple[int, float]:
    """Return the index of a track's class, and its score from 0 to 1: the mean evidence for it per frame."""
    class_index = int(evidence.class_sums.argmax())
    return class_index, float(evidence.class_sums[class_index] / (evidence.frame_count + _PRIOR_FRAME_COUNT))
