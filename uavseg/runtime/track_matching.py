"""The motion state of a track, and the rules that associate detections and tracks."""

import math
from dataclasses import dataclass, field

import numpy as np

from uavseg.runtime.track_evidence import TrackEvidence
from uavseg.structures import Box, compute_box_center

_GATE_EXTENTS = 1.5
# A camera that follows a drone moves abruptly, so the gate also grows with the time since the last detection.
_GATE_DIAGONALS_PER_SECOND = 1.0
_MAX_GATE_DIAGONALS = 0.1
_COST_PER_MISSED_SECOND = 2.0
_SIZE_COST = 1.0
_CLASS_COST = 8.0
_VELOCITY_GAIN = 0.3
_EXTENT_HALF_LIFE_SECONDS = 2.0
_DUPLICATE_EXTENTS = 2.0
_MAX_DUPLICATE_GAP_EXTENTS = 4.0
_MAX_JUMP_DIAGONALS = 0.35
_MAX_EXTENT_RATIO = 3.0
_MIN_CLASS_SIMILARITY = 0.5
_MAX_SHIFT_OBJECTS = 16
_SHIFT_TOLERANCE_EXTENTS = 0.5


@dataclass(eq=False)
class Track:
    """The state of one object. ``id`` is None until the track is confirmed by a second detection.

    Attributes:
        box: The latest detection.
        center: Its x and y, moved by the camera shifts since then.
        seconds: The timestamp of ``box``.
        first_seconds: The timestamp of the first detection.
        evidence: The input of the track's class and score.
        extent: A decaying maximum of the longer side of the boxes, which may cover only a part of the object.
        velocity: A moving average, in pixels per second.
        detection_count: The number of frames with a detection.
    """

    box: Box
    center: np.ndarray
    seconds: float
    first_seconds: float
    evidence: TrackEvidence
    extent: float
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    detection_count: int = 1
    id: int | None = None

    @classmethod
    def from_detection(cls, box: Box, seconds: float, class_scores: np.ndarray) -> Track:
        """Create an unconfirmed track.

        Args:
            box: The detection.
            seconds: Its timestamp.
            class_scores: Its score times its probability of each class.
        """
        evidence = TrackEvidence(len(class_scores))
        evidence.add_frame(class_scores, 0)
        return cls(box, np.array(compute_box_center(box)), seconds, seconds, evidence, max(*box[2:4], 1))

    def add_detection(self, detection: Track, *, velocity: np.ndarray | None = None) -> None:
        """Move to a detection. The evidence is not updated.

        Args:
            detection: The unconfirmed track of the new box.
            velocity: Replaces the velocity, if the displacement is not the object's own motion.
        """
        elapsed = max(detection.seconds - self.seconds, 0)
        if velocity is not None:
            self.velocity = velocity
        elif elapsed:
            displacement = detection.center - self.center
            gain = 1 if self.id is None else _VELOCITY_GAIN
            self.velocity += gain * (displacement / elapsed - self.velocity)
        self.extent = max(detection.extent, self.extent * 0.5 ** (elapsed / _EXTENT_HALF_LIFE_SECONDS))
        self.box = detection.box
        self.center = detection.center
        self.seconds = detection.seconds
        self.detection_count += 1


def estimate_camera_shift(tracks: list[Track], detections: list[Track], diagonal: float) -> np.ndarray | None:
    """Return the translation that aligns the most tracks with detections.

    Args:
        tracks: The confirmed tracks of the previous frame.
        detections: The unconfirmed tracks of this frame's boxes.
        diagonal: The frame's diagonal in pixels.

    Returns:
        The x and y in pixels, or None unless it aligns at least two tracks, and more than no translation.
    """
    tracks = tracks[:_MAX_SHIFT_OBJECTS]
    if min(len(tracks), len(detections)) < 2:
        return None
    residuals, _ = _compute_residuals(tracks, detections[:_MAX_SHIFT_OBJECTS])
    shifts = np.vstack([np.zeros(2), *residuals])
    shifts = shifts[np.linalg.norm(shifts, axis=1) <= _MAX_JUMP_DIAGONALS * diagonal]
    errors = np.linalg.norm(residuals - shifts[:, None, None], axis=3)
    is_aligned = errors <= _SHIFT_TOLERANCE_EXTENTS * _stack_extents(tracks)[:, None]
    support = np.minimum(is_aligned.any(axis=1).sum(axis=1), is_aligned.any(axis=2).sum(axis=1))
    return shifts[support.argmax()] if support.max() > max(support[0], 1) else None


def match_detections(tracks: list[Track], detections: list[Track], diagonal: float) -> dict[Track, Track]:
    """Match detections with the tracks that predict them: confirmed tracks first, then by increasing cost.

    Args:
        tracks: The tracks that may continue.
        detections: The unconfirmed tracks of one frame's boxes.
        diagonal: The frame's diagonal in pixels.

    Returns:
        The track of each matched detection.
    """
    if not tracks or not detections:
        return {}
    residuals, elapsed = _compute_residuals(tracks, detections)
    distances = np.linalg.norm(residuals, axis=2)
    extents = _stack_extents(tracks)[:, None]
    drift = diagonal * np.minimum(_GATE_DIAGONALS_PER_SECOND * elapsed, _MAX_GATE_DIAGONALS)
    gate_radii = _GATE_EXTENTS * extents + drift
    costs = distances / gate_radii + _compute_identity_costs(tracks, detections)
    rows, columns = np.nonzero(distances <= gate_radii)
    is_unconfirmed = np.array([track.id is None for track in tracks])
    order = np.lexsort([costs[rows, columns], is_unconfirmed[rows]])
    return _assign_greedily(tracks, detections, rows[order], columns[order])


def find_duplicates(tracks: list[Track]) -> set[Track]:
    """Return the unconfirmed tracks that are next to an earlier track of a similar class.

    Args:
        tracks: The tracks that were detected in one frame, in descending order of priority.
    """
    if len(tracks) < 2 or all(track.id for track in tracks):
        return set()
    extents = _stack_extents(tracks)
    distances = np.linalg.norm(_compute_offsets(tracks, tracks), axis=2)
    larger = np.maximum.outer(extents, extents)
    smaller = np.minimum.outer(extents, extents)
    # The second limit keeps a large box, such as one on a cloud, from hiding small objects far from its edge.
    radii = np.minimum(_DUPLICATE_EXTENTS * larger, larger / 2 + _MAX_DUPLICATE_GAP_EXTENTS * smaller)
    is_adjacent = (distances <= radii) & (_compare_classes(tracks, tracks) >= _MIN_CLASS_SIMILARITY)
    is_original = np.zeros(len(tracks), bool)
    for index, track in enumerate(tracks):
        is_original[index] = track.id is not None or not (is_adjacent[index] & is_original).any()
    return {tracks[index] for index in np.flatnonzero(~is_original)}


def match_lost_tracks(
    lost_tracks: list[Track], new_tracks: list[Track], diagonal: float
) -> dict[Track, Track]:
    """Match new tracks with lost tracks of a similar size and class, by increasing cost.

    Args:
        lost_tracks: The confirmed tracks without a detection in this frame.
        new_tracks: The tracks that this frame confirms.
        diagonal: The frame's diagonal in pixels.

    Returns:
        The lost track that each matched new track continues.
    """
    if not lost_tracks or not new_tracks:
        return {}
    distances = np.linalg.norm(_compute_offsets(lost_tracks, new_tracks), axis=2)
    max_distance = _MAX_JUMP_DIAGONALS * diagonal
    rows, columns = np.nonzero(
        (distances <= max_distance)
        & (_compare_extents(lost_tracks, new_tracks) <= math.log(_MAX_EXTENT_RATIO))
        & (_compare_classes(lost_tracks, new_tracks) >= _MIN_CLASS_SIMILARITY)
    )
    costs = distances / max_distance + _compute_identity_costs(lost_tracks, new_tracks)
    order = np.argsort(costs[rows, columns], kind="stable")
    return _assign_greedily(lost_tracks, new_tracks, rows[order], columns[order])


def _compute_identity_costs(tracks: list[Track], successors: list[Track]) -> np.ndarray:
    """Return M×N costs that grow with the time since a track's detection, and with size and class changes."""
    return (
        _COST_PER_MISSED_SECOND * _compute_elapsed_times(tracks, successors[0].seconds)
        + _SIZE_COST * _compare_extents(tracks, successors)
        + _CLASS_COST * (1 - _compare_classes(tracks, successors))
    )


def _compute_elapsed_times(tracks: list[Track], seconds: float) -> np.ndarray:
    """Return the M×1 times from each track's latest detection to ``seconds``."""
    return np.array([[max(seconds - track.seconds, 0)] for track in tracks])


def _stack_extents(tracks: list[Track]) -> np.ndarray:
    return np.array([track.extent for track in tracks])


def _compute_offsets(origins: list[Track], targets: list[Track]) -> np.ndarray:
    """Return the M×N×2 vectors from the center of each origin to that of each target."""
    origin_centers = np.array([track.center for track in origins])
    return np.array([track.center for track in targets]) - origin_centers[:, None]


def _compute_residuals(tracks: list[Track], detections: list[Track]) -> tuple[np.ndarray, np.ndarray]:
    """Return the M×N×2 vectors from each predicted position to each detection, and the M×1 elapsed times."""
    elapsed = _compute_elapsed_times(tracks, detections[0].seconds)
    motion = np.array([track.velocity for track in tracks]) * elapsed
    return _compute_offsets(tracks, detections) - motion[:, None], elapsed


def _compare_extents(first: list[Track], second: list[Track]) -> np.ndarray:
    """Return the M×N absolute logarithms of the ratios of the extents."""
    return abs(np.log(np.divide.outer(_stack_extents(first), _stack_extents(second))))


def _compare_classes(first: list[Track], second: list[Track]) -> np.ndarray:
    """Return the M×N Bhattacharyya coefficients of the class distributions, which are 1 for equal ones."""

    def compute_roots(tracks: list[Track]) -> np.ndarray:
        sums = np.array([track.evidence.class_sums for track in tracks]) + np.finfo(float).tiny
        return np.sqrt(sums / sums.sum(axis=1, keepdims=True))

    return compute_roots(first) @ compute_roots(second).T


def _assign_greedily(
    tracks: list[Track], successors: list[Track], rows: np.ndarray, columns: np.ndarray
) -> dict[Track, Track]:
    """Map successors to tracks one to one, given the index pairs in descending order of priority."""
    matches: dict[Track, Track] = {}
    matched_rows = set()
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        if row not in matched_rows and successors[column] not in matches:
            matched_rows.add(row)
            matches[successors[column]] = tracks[row]
    return matches
