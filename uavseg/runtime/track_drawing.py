"""Rendering of a sequence's tracks, each with its own color, a caption and a trail."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from uavseg.runtime.drawing import UNTRACKED_COLOR, draw_box, draw_caption, draw_polyline, draw_zones
from uavseg.runtime.tracks import TrackedBox, select_drone_tracks
from uavseg.runtime.zones import NO_ZONES, IgnoredZones
from uavseg.structures import Box, Color, compute_box_center

TRAIL_SECONDS = 4.0
_MAX_TRAIL_POINTS = 240
_MAX_STEP_DIAGONALS = 0.1
"""A longer step is a jump of the camera, and restarts the trail."""
# Light enough for black text, and without the blues, whites and grays of the sky.
_TRACK_COLORS: tuple[Color, ...] = (
    (255, 214, 0),
    (255, 105, 220),
    (70, 235, 70),
    (255, 140, 20),
    (0, 240, 200),
    (255, 90, 90),
    (195, 140, 255),
    (190, 255, 60),
)


class _TrailPoint(NamedTuple):
    seconds: float
    center: tuple[float, float]


class TrackRenderer:
    """Draws the frames of one sequence in order. It stores only the last ``TRAIL_SECONDS`` of each track.

    Args:
        zones: The zones to outline.
    """

    def __init__(self, zones: IgnoredZones = NO_ZONES) -> None:
        self._zones = zones
        self._trails: dict[int, deque[_TrailPoint]] = {}

    def draw_frame(
        self, image: np.ndarray, seconds: float, boxes: list[Box], tracks: list[TrackedBox]
    ) -> np.ndarray:
        """Draw on a copy of a frame. The pixels inside a track's box are not covered by its trail.

        Args:
            image: H×W×3 uint8 RGB.
            seconds: The frame's timestamp.
            boxes: The detections. Those without a track get a white rectangle and no caption.
            tracks: The tracks. Only a drone's caption has a colored background.
        """
        self._update_trails(tracks, seconds, math.hypot(*image.shape[:2]))
        canvas = image.copy()
        draw_zones(canvas, self._zones)
        for track in tracks:
            centers = [point.center for point in self._trails[track["id"]]]
            draw_polyline(canvas, centers, get_track_color(track["id"]))
        tracked_boxes = [track["box"][:4] for track in tracks]
        for box in boxes:
            if box[:4] not in tracked_boxes:
                draw_box(canvas, box, UNTRACKED_COLOR)
        drone_tracks = select_drone_tracks(tracks)
        for track in sorted(tracks, key=drone_tracks.__contains__):  # No other caption hides a drone.
            color = get_track_color(track["id"])
            draw_box(canvas, track["box"], color, interior=image)
            text = f"#{track['id']} {track['class']} {track['score']:.2f}"
            draw_caption(canvas, track["box"], text, color, is_filled=track in drone_tracks)
        return canvas

    def _update_trails(self, tracks: list[TrackedBox], seconds: float, diagonal: float) -> None:
        for track in tracks:
            trail = self._trails.setdefault(track["id"], deque(maxlen=_MAX_TRAIL_POINTS))
            center = compute_box_center(track["box"])
            if trail and math.dist(trail[-1].center, center) > _MAX_STEP_DIAGONALS * diagonal:
                trail.clear()
            trail.append(_TrailPoint(seconds, center))
        for track_id, trail in list(self._trails.items()):
            while trail and abs(seconds - trail[0].seconds) > TRAIL_SECONDS:
                trail.popleft()
            if not trail:
                del self._trails[track_id]


def get_track_color(track_id: int) -> Color:
    """Return the color of a track. The colors repeat after eight ids."""
    return _TRACK_COLORS[(track_id - 1) % len(_TRACK_COLORS)]
