"""The frame type of video files and live sources. Importing it does not load PyAV."""

from typing import NamedTuple

import numpy as np


class VideoFrame(NamedTuple):
    """A decoded frame.

    Attributes:
        number: The zero-based frame number. Skipped and dropped frames leave gaps.
        seconds: The time since the first frame.
        image: H×W×3 uint8 RGB.
    """

    number: int
    seconds: float
    image: np.ndarray
