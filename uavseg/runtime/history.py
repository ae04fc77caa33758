"""The recent frames of a video, and the motion image that a video model searches for objects."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

FRAME_INTERVAL_SECONDS = 0.1
"""The spacing of the past frames that a model reads."""
PAST_FRAME_COUNT = 3
HISTORY_SECONDS = (PAST_FRAME_COUNT + 0.5) * FRAME_INTERVAL_SECONDS
"""Older frames are discarded."""
DIFFERENCE_LAGS = (0.1, 0.3)
"""The ages in seconds of the frames that channels 0 and 2 of a motion image subtract."""
NEUTRAL_LEVEL = 128
"""The level of a difference of zero."""
_MIN_STORED_INTERVAL_SECONDS = 1 / 64
_MAX_THUMBNAIL_SIZE = 256
_GRID_FRACTIONS = np.array([((x + 0.5) / 4, (y + 0.5) / 5) for x in range(4) for y in range(5)], np.float32)
"""The x and y of the points whose optical flow is measured, as fractions of the frame."""
_FLOW_WINDOW = (16, 16)
_MIN_FLOW_POINTS = 3


class GrayFrame:
    """A frame as a video model reads it.

    Args:
        image: H×W×3 uint8 RGB, or H×W uint8.
        seconds: Its timestamp.

    Attributes:
        pixels: H×W uint8, a copy that the caller's buffer does not alias.
    """

    def __init__(self, image: np.ndarray, seconds: float = 0.0) -> None:
        self.pixels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image.copy()
        self.seconds = seconds

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """The frame, halved until it is at most ``_MAX_THUMBNAIL_SIZE`` pixels on each side."""
        pixels = self.pixels
        while max(pixels.shape) > _MAX_THUMBNAIL_SIZE:
            pixels = cv2.pyrDown(pixels)
        return pixels


class FrameHistory:
    """The last ``HISTORY_SECONDS`` of one video. Memory is bounded at any frame rate."""

    def __init__(self) -> None:
        self._frames: deque[GrayFrame] = deque()

    def add_frame(self, frame: GrayFrame) -> list[GrayFrame]:
        """Store a frame, and return it with the past frames that a model reads, newest first.

        Those are the frames nearest to each multiple of ``FRAME_INTERVAL_SECONDS``, without repetitions.
        A change of size, or a timestamp that decreases, clears the history.
        """
        frames = self._frames
        if frames and (frames[-1].seconds > frame.seconds or frames[-1].pixels.shape != frame.pixels.shape):
            frames.clear()
        while frames and frame.seconds - frames[0].seconds > HISTORY_SECONDS:
            frames.popleft()
        lags = (FRAME_INTERVAL_SECONDS * step for step in range(1, PAST_FRAME_COUNT + 1) if frames)
        past_frames = list(dict.fromkeys(_find_nearest_frame(frames, frame.seconds - lag) for lag in lags))
        if not frames or frame.seconds - frames[-1].seconds >= _MIN_STORED_INTERVAL_SECONDS:
            frames.append(frame)
        return [frame, *past_frames]


def build_motion_image(frames: Sequence[GrayFrame]) -> np.ndarray:
    """Combine a frame with its differences from two past frames, after canceling the camera's translation.

    Args:
        frames: The result of :meth:`FrameHistory.add_frame`. A single frame has differences of zero.

    Returns:
        H×W×3 uint8. Channel 1 is the frame, and the others are differences plus ``NEUTRAL_LEVEL``.
    """
    current = frames[0]
    recent, older = (
        _subtract_aligned(current, _find_nearest_frame(frames[1:] or frames, current.seconds - lag))
        for lag in DIFFERENCE_LAGS
    )
    return cv2.merge([recent, current.pixels, older])


def estimate_camera_shift(current: GrayFrame, past: GrayFrame) -> tuple[int, int]:
    """Estimate how many pixels the scene has moved right and down since ``past``.

    This is the median Lucas-Kanade flow at a grid of points. It is (0, 0) if too few of them have texture.
    """
    size = np.array(current.thumbnail.shape[::-1], np.float32)
    points = _GRID_FRACTIONS * size
    past_points, is_found, _ = cv2.calcOpticalFlowPyrLK(
        current.thumbnail, past.thumbnail, points, points.copy(), winSize=_FLOW_WINDOW, maxLevel=3
    )
    flow = (points - past_points)[is_found.ravel() == 1]
    if len(flow) < _MIN_FLOW_POINTS:
        return 0, 0
    right, down = np.median(flow, axis=0) * current.pixels.shape[::-1] / size
    height, width = current.pixels.shape
    return (round(right), round(down)) if abs(right) < width and abs(down) < height else (0, 0)


def _find_nearest_frame(frames: Sequence[GrayFrame], seconds: float) -> GrayFrame:
    return min(frames, key=lambda frame: abs(frame.seconds - seconds))


def _subtract_aligned(current: GrayFrame, past: GrayFrame) -> np.ndarray:
    """Return the saturated difference plus ``NEUTRAL_LEVEL``. It is zero where ``past`` has no pixels."""
    difference = np.full_like(current.pixels, NEUTRAL_LEVEL)
    if past is current:
        return difference
    right, down = estimate_camera_shift(current, past)
    height, width = difference.shape
    window = np.s_[max(down, 0) : height + min(down, 0), max(right, 0) : width + min(right, 0)]
    past_window = np.s_[max(-down, 0) : height - max(down, 0), max(-right, 0) : width - max(right, 0)]
    cv2.addWeighted(
        current.pixels[window], 1, past.pixels[past_window], -1, NEUTRAL_LEVEL, dst=difference[window]
    )
    return difference
