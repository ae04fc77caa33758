"""Scores that depend on track ids: id switches, false tracks and the time to a first report."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from uavseg.metrics.detection import count_hits, match_boxes
from uavseg.runtime.tracks import TrackedBox
from uavseg.structures import Boxes, compute_box_center

_ABSENCE_COST = 1e6
"""In pixels. It exceeds any distance, so that a true box continues a visible target before an absent one."""


@dataclass(eq=False)
class _Target:
    center: tuple[float, float]
    first_seconds: float
    is_visible: bool = True
    track_id: int | None = None
    report_delay: float | None = None


class IdentityScores:
    """Follows the true targets of one sequence, and the tracks that hit them.

    True boxes have no ids, so they are linked between frames by the least total distance. A sequence has as
    many targets as its frame with the most boxes.

    Attributes:
        switch_count: How often a target was hit by another track than at its previous hit, as in CLEAR MOT.
    """

    def __init__(self) -> None:
        self.switch_count = 0
        self._targets: list[_Target] = []
        self._report_counts: Counter[int] = Counter()
        self._hit_counts: Counter[int] = Counter()

    @property
    def track_count(self) -> int:
        """The number of track ids."""
        return len(self._report_counts)

    @property
    def false_track_count(self) -> int:
        """The number of tracks that hit a target in fewer than half of their frames."""
        return sum(2 * self._hit_counts[track_id] < count for track_id, count in self._report_counts.items())

    @property
    def report_delays(self) -> list[float | None]:
        """For each target, the seconds from its first frame to its first hit, or None if it had none."""
        return [target.report_delay for target in self._targets]

    def update(self, tracks: Sequence[TrackedBox], boxes: Boxes, seconds: float) -> None:
        """Add one frame.

        Args:
            tracks: The drone reports, in descending order of priority.
            boxes: The true boxes as (x, y, width, height).
            seconds: The frame's timestamp.
        """
        targets = self._link_targets(boxes, seconds)
        box_by_id = {track["id"]: track["box"] for track in tracks}
        self._report_counts.update(box_by_id.keys())
        unmatched_indices = []
        for index, target in enumerate(targets):
            # A target keeps its track while that hits it, even if another track is a better match.
            if target.track_id in box_by_id and count_hits([box_by_id[target.track_id]], [boxes[index]]):
                self._hit_counts[target.track_id] += 1
                del box_by_id[target.track_id]
            else:
                unmatched_indices.append(index)
        matches = match_boxes(list(box_by_id.values()), [boxes[index] for index in unmatched_indices])
        for track_id, match in zip(box_by_id, matches, strict=True):
            if match is None:
                continue
            target = targets[unmatched_indices[match]]
            if target.track_id is None:
                target.report_delay = seconds - target.first_seconds
            else:
                self.switch_count += 1
            target.track_id = track_id
            self._hit_counts[track_id] += 1

    def _link_targets(self, boxes: Boxes, seconds: float) -> list[_Target]:
        """Return the target of each true box, and move it there."""
        centers = [compute_box_center(box) for box in boxes]
        targets = [_Target(center, seconds) for center in centers]
        if centers and self._targets:
            from scipy.optimize import linear_sum_assignment

            costs = [
                [
                    math.dist(center, target.center) + _ABSENCE_COST * (not target.is_visible)
                    for center in centers
                ]
                for target in self._targets
            ]
            for target_index, box_index in zip(*linear_sum_assignment(costs), strict=True):
                targets[box_index] = self._targets[target_index]
                targets[box_index].center = centers[box_index]
        self._targets += [target for target in targets if target not in self._targets]
        for target in self._targets:
            target.is_visible = target in targets
        return targets
