"""Online association of a video's detections into tracks, each with an id, a class and a score."""

import math
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from uavseg.runtime.track_evidence import classify_track
from uavseg.runtime.track_matching import (
    Track,
    estimate_camera_shift,
    find_duplicates,
    match_detections,
    match_lost_tracks,
)
from uavseg.structures import DRONE_CLASS_NAME, Box

MAX_BOXES_PER_FRAME = 100
"""Only this many of a frame's highest-scoring boxes are tracked."""
MAX_TRACKS = 2 * MAX_BOXES_PER_FRAME
TRACK_TIMEOUT_SECONDS = 5.0
UNKNOWN_CLASS_NAME = "unknown"
_PREDICTION_TIMEOUT_SECONDS = 0.5
"""After a longer gap, a track continues only with two consecutive detections."""

TrackedBox = TypedDict("TrackedBox", {"id": int, "box": Box, "class": str, "score": float})
"""A track in one frame: its id from 1, its detection, and its class and score given the frames so far."""


class TrackSummary(NamedTuple):
    """A track up to its latest detection.

    Attributes:
        id: The track's id.
        class_name: Its class at the latest detection.
        score: Its score at the latest detection.
        first_seconds: The timestamp of its first detection, which is one frame before its first report.
        last_seconds: The timestamp of its latest detection.
        frame_count: The number of frames in which it was reported.
        drone_frame_count: The number of those in which its class was ``drone``.
        box: Its latest detection.
    """

    id: int
    class_name: str
    score: float
    first_seconds: float
    last_seconds: float
    frame_count: int
    drone_frame_count: int
    box: Box


class Tracker:
    """Tracks the boxes of one video. It uses no future frames, and its memory is bounded.

    A track starts when an object is detected in two consecutive frames, so a single-frame false positive
    starts none. A track keeps its id through a jump of the camera and through a gap of up to
    ``TRACK_TIMEOUT_SECONDS``, and is not reported during the gap. A box next to a tracked box of a similar
    class is a duplicate, and starts no track.

    Args:
        class_names: The columns of ``class_probabilities`` in :meth:`update`.
        drone_threshold: A track that is most likely a drone has the class ``unknown`` while its score is
            below this.

    Attributes:
        ended_tracks: The tracks that the latest :meth:`update` has ended.
    """

    def __init__(self, class_names: Sequence[str] = (DRONE_CLASS_NAME,), drone_threshold: float = 0) -> None:
        self.drone_threshold = drone_threshold
        self.class_names = tuple(class_names)
        self.ended_tracks: list[TrackSummary] = []
        self._tracks: list[Track] = []
        self._summaries: dict[Track, TrackSummary] = {}
        self._ids = count(1)
        self._seconds = 0.0

    @property
    def active_tracks(self) -> list[TrackSummary]:
        """The tracks that have not ended, in the order of their ids."""
        return list(self._summaries.values())

    def update(
        self,
        boxes: list[Box],
        seconds: float,
        size: tuple[int, ...],
        class_probabilities: ArrayLike | None = None,
    ) -> list[TrackedBox]:
        """Associate the next frame's detections with the existing tracks.

        Args:
            boxes: The frame's N detections as [x, y, width, height, score], in descending order of score.
            seconds: The frame's timestamp. Frames need not be evenly spaced.
            size: The frame's height and width. Further dimensions are ignored.
            class_probabilities: N×C, each box's distribution over ``class_names``. By default, every box
                is a drone.

        Returns:
            The boxes that belong to a track of any class, in the order of ``boxes``.

        Raises:
            ValueError: ``class_probabilities`` does not fit ``boxes`` and ``class_names``.
        """
        probabilities = self._check_probabilities(class_probabilities, len(boxes))
        detections = [
            Track.from_detection(box, seconds, box[4] * row)
            for box, row in zip(boxes[:MAX_BOXES_PER_FRAME], probabilities, strict=False)
        ]
        track_by_detection = self._associate_detections(detections, seconds, math.hypot(*size[:2]))
        detection_by_track = {track: detection for detection, track in track_by_detection.items()}
        for track in self._tracks:
            detection = detection_by_track.get(track)
            class_scores = detection.evidence.class_sums if detection else None
            track.evidence.add_frame(class_scores, max(seconds - self._seconds, 0))
        detected_tracks = list(track_by_detection.values())
        tracked_boxes = [self._report_track(track) for track in detected_tracks if track.detection_count > 1]
        missed_tracks = [
            track
            for track in self._tracks
            if track.id
            and track not in detection_by_track
            and 0 <= seconds - track.seconds < TRACK_TIMEOUT_SECONDS
        ]
        self._tracks = (detected_tracks + missed_tracks)[:MAX_TRACKS]
        ended_tracks = self._summaries.keys() - self._tracks
        self.ended_tracks = sorted(self._summaries.pop(track) for track in ended_tracks)
        self._seconds = seconds
        return tracked_boxes

    def _check_probabilities(self, class_probabilities: ArrayLike | None, box_count: int) -> np.ndarray:
        """Return ``class_probabilities`` as an N×C array."""
        shape = (box_count, len(self.class_names))
        if class_probabilities is None:
            if box_count and DRONE_CLASS_NAME not in self.class_names:
                raise ValueError(f"class_names={self.class_names} lacks 'drone'. Pass class_probabilities.")
            return np.broadcast_to([float(name == DRONE_CLASS_NAME) for name in self.class_names], shape)
        probabilities = np.asarray(class_probabilities, float)
        if probabilities.shape != shape and (box_count or probabilities.size):
            raise ValueError(
                f"class_probabilities has the shape {probabilities.shape}, but {shape} is required: "
                f"a row for each box, and a column for each of class_names={self.class_names}."
            )
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError("class_probabilities has a value that is not between 0 and 1.")
        return probabilities

    def _associate_detections(
        self, detections: list[Track], seconds: float, diagonal: float
    ) -> dict[Track, Track]:
        """Return the moved or new track of each detection that is not a duplicate, in the same order."""
        visible_tracks = [track for track in self._tracks if track.id and track.seconds == self._seconds]
        if (shift := estimate_camera_shift(visible_tracks, detections, diagonal)) is not None:
            for track in self._tracks:
                track.center = track.center + shift
        oldest_seconds = min(self._seconds, seconds - _PREDICTION_TIMEOUT_SECONDS)
        recent_tracks = [track for track in self._tracks if track.seconds >= oldest_seconds]
        matches = match_detections(recent_tracks, detections, diagonal)
        for detection, track in matches.items():
            track.add_detection(detection)
        tracks = [matches.get(detection, detection) for detection in detections]
        duplicates = find_duplicates(sorted(tracks, key=lambda track: (not track.id, -track.detection_count)))
        matched_tracks = set(matches.values())
        lost_tracks = [track for track in self._tracks if track.id and track not in matched_tracks]
        new_tracks = [track for track in matches.values() if not track.id and track not in duplicates]
        predecessors = match_lost_tracks(lost_tracks, new_tracks, diagonal)
        for new_track, lost_track in predecessors.items():
            lost_track.add_detection(new_track, velocity=new_track.velocity)
        return {
            detection: predecessors.get(track, track)
            for detection, track in zip(detections, tracks, strict=True)
            if track not in duplicates
        }

    def _report_track(self, track: Track) -> TrackedBox:
        """Give a track its id if it has none, classify it, and update its summary."""
        track.id = track.id or next(self._ids)
        class_index, raw_score = classify_track(track.evidence)
        class_name = self.class_names[class_index]
        if class_name == DRONE_CLASS_NAME and raw_score < self.drone_threshold:
            class_name = UNKNOWN_CLASS_NAME
        score = round(raw_score, 4)
        previous_summary = self._summaries.get(track)
        drone_frame_count = previous_summary.drone_frame_count if previous_summary else 0
        self._summaries[track] = TrackSummary(
            track.id,
            class_name,
            score,
            track.first_seconds,
            track.seconds,
            track.detection_count - 1,
            drone_frame_count + (class_name == DRONE_CLASS_NAME),
            track.box,
        )
        return {"id": track.id, "box": track.box, "class": class_name, "score": score}


def select_drone_tracks(tracks: Iterable[TrackedBox]) -> list[TrackedBox]:
    """Return the tracks that are drone reports."""
    return [track for track in tracks if track["class"] == DRONE_CLASS_NAME]
