"""The scores of sequences: Anti-UAV's state accuracy (Jiang et al.), and those of detections and tracks."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np

from uavseg.metrics.arithmetic import safe_divide
from uavseg.metrics.detection import compute_detection_scores, count_hits, match_boxes
from uavseg.metrics.identity import IdentityScores
from uavseg.metrics.precision_recall import compute_precision_recall
from uavseg.runtime.tracks import TrackedBox, select_drone_tracks
from uavseg.structures import Boxes

# Later editions of the challenge subtract 0.2 · (the fraction of target frames reported as empty) ** 0.3.
PENALTY_WEIGHT = 0.2
PENALTY_EXPONENT = 0.3
_SECONDS_PER_HOUR = 3600


class SequenceScores:
    """The scores of one sequence. Only tracks of the class ``drone`` are reports.

    The predicted state of a frame is the box of its first report, or "absent" if it has none.

    Attributes:
        counts: The numbers of frames, true boxes, detections, reports and hits.
        identities: The scores that depend on the track ids.
        report_counts: The number of reports with each track score.
        hit_counts: The number of those that are hits.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.identities = IdentityScores()
        self.report_counts: Counter[float] = Counter()
        self.hit_counts: Counter[float] = Counter()
        self._state_score_sum = 0.0
        self._first_seconds = 0.0
        self._last_seconds = 0.0

    @property
    def duration(self) -> float:
        """The seconds from the first frame to the end of the last, which lasts one mean frame interval."""
        frame_count = self.counts["images"] + self.counts["skipped"]
        return (self._last_seconds - self._first_seconds) * frame_count / max(frame_count - 1, 1)

    @property
    def has_drone(self) -> bool:
        """Whether any frame shows a drone."""
        return bool(self.counts["boxes"] or self.counts["skipped"])

    def update(self, blobs: Boxes, tracks: Sequence[TrackedBox], boxes: Boxes, seconds: float = 0.0) -> None:
        """Add one frame.

        Args:
            blobs: The detected drones as (x, y, width, height, ...), in descending order of score.
            tracks: The tracks in this frame, in the same order.
            boxes: The true box of each drone.
            seconds: The frame's timestamp, which the durations and the rates require.
        """
        self._record_time(seconds)
        reports = select_drone_tracks(tracks)
        tracked_boxes = [track["box"] for track in reports]
        if tracked_boxes and boxes:
            self._state_score_sum += max(compute_box_iou(tracked_boxes[0], box) for box in boxes)
        elif boxes:
            self.counts["lost"] += 1
        elif not tracked_boxes:
            self._state_score_sum += 1
        self.counts.update(images=1, boxes=len(boxes), target_images=int(bool(boxes)))
        for family, detections in (("detection", blobs), ("tracked", tracked_boxes)):
            self.counts[f"{family}_hits"] += count_hits(detections, boxes)
            self.counts[f"{family}_blobs"] += len(detections)
        self.identities.update(reports, boxes, seconds)
        self._count_scores(reports, boxes)

    def skip_frame(self, seconds: float) -> None:
        """Add the timestamp of a frame that is not scored, because its drone has no usable box."""
        self._record_time(seconds)
        self.counts["skipped"] += 1

    def compute(self) -> dict[str, Any]:
        """Return the scores as JSON-serializable fractions. At least one frame must have been added."""
        accuracy = self._state_score_sum / self.counts["images"]
        lost_fraction = safe_divide(self.counts["lost"], self.counts["target_images"]) or 0
        return {
            "state_accuracy": accuracy,
            "penalised_state_accuracy": accuracy - PENALTY_WEIGHT * lost_fraction**PENALTY_EXPONENT,
            **_pool_scores([self]),
        }

    def _record_time(self, seconds: float) -> None:
        if not self.counts["images"] and not self.counts["skipped"]:
            self._first_seconds = seconds
        self._last_seconds = seconds

    def _count_scores(self, reports: list[TrackedBox], boxes: Boxes) -> None:
        """Match by descending track score, so that a threshold changes no match of the reports above it."""
        ranked = sorted(((track["score"], track["box"]) for track in reports), reverse=True)
        matches = match_boxes([box for _, box in ranked], boxes)
        for (score, _), match in zip(ranked, matches, strict=True):
            self.report_counts[score] += 1
            self.hit_counts[score] += match is not None


def aggregate_sequences(sequences: Mapping[str, SequenceScores]) -> dict[str, Any]:
    """Average the state accuracies over the sequences, and pool their frames for the other scores.

    The scores of each sequence are under ``sequences``, by name.
    """
    sequence_scores = {name: sequence.compute() for name, sequence in sequences.items()}
    mean_accuracies = {
        key: fmean(scores[key] for scores in sequence_scores.values())
        for key in ("state_accuracy", "penalised_state_accuracy")
    }
    pooled_scores = _pool_scores(sequences.values())
    report_counts: Counter[float] = Counter()
    hit_counts: Counter[float] = Counter()
    for sequence in sequences.values():
        report_counts.update(sequence.report_counts)
        hit_counts.update(sequence.hit_counts)
    return {
        **mean_accuracies,
        **pooled_scores,
        "precision_recall": compute_precision_recall(
            report_counts, hit_counts, pooled_scores["tracked"]["boxes"]
        ),
        "sequences": sequence_scores,
    }


def compute_box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the intersection over union of two boxes.

    Args:
        first: (x, y, width, height, ...).
        second: A box in the same format.
    """
    starts = np.array([first[:2], second[:2]])
    sizes = np.array([first[2:4], second[2:4]])
    intersection = ((starts + sizes).min(axis=0) - starts.max(axis=0)).clip(min=0).prod()
    return float(intersection / (sizes.prod(axis=1).sum() - intersection))


def _pool_scores(sequences: Collection[SequenceScores]) -> dict[str, Any]:
    """Return the scores that are computed from the summed counts of ``sequences``."""
    counts: Counter[str] = sum((sequence.counts for sequence in sequences), Counter())
    drone_free_counts: Counter[str] = sum(
        (sequence.counts for sequence in sequences if not sequence.has_drone), Counter()
    )
    families = {
        family: {
            **compute_detection_scores(
                counts[f"{family}_hits"], counts[f"{family}_blobs"], counts["boxes"], counts["images"]
            ),
            "false_alarms_per_drone_free_frame": safe_divide(
                drone_free_counts[f"{family}_blobs"], drone_free_counts["images"]
            ),
        }
        for family in ("detection", "tracked")
    }
    identities = [sequence.identities for sequence in sequences]
    duration = sum(sequence.duration for sequence in sequences)
    false_track_count = sum(identity.false_track_count for identity in identities)
    delays = [delay for identity in identities for delay in identity.report_delays]
    reported_delays = [delay for delay in delays if delay is not None]
    return {
        "tracks": sum(identity.track_count for identity in identities),
        "images": counts["images"],
        "drone_free_images": drone_free_counts["images"],
        "seconds": duration,
        **families,
        "id_switches": sum(identity.switch_count for identity in identities),
        "false_tracks": false_track_count,
        "false_tracks_per_hour": safe_divide(_SECONDS_PER_HOUR * false_track_count, duration),
        "first_report": {
            "drones": len(delays),
            "missed": len(delays) - len(reported_delays),
            "within_one_second": sum(delay <= 1 for delay in reported_delays),
            "median_seconds": median(reported_delays) if reported_delays else None,
            "max_seconds": max(reported_delays, default=None),
        },
    }
