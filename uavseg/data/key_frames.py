"""The frames of videos that validation scores, each with the past frames that a video model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np

from uavseg.data.clips import LazySequence
from uavseg.data.frames import LabeledFrame
from uavseg.data.videos import VideoSample
from uavseg.runtime.history import PAST_FRAME_COUNT, FrameHistory, GrayFrame
from uavseg.runtime.postprocess import render_boxes
from uavseg.structures import Boxes
from uavseg.utils.arrays import sample_evenly

KEY_FRAMES_PER_VIDEO = 8
_MAX_CACHE_BYTES = 2**29


@dataclass(frozen=True, eq=False)
class KeyFrame:
    """A ``LabeledFrame`` of a video, in grayscale. Its labels are its filled drone boxes.

    Attributes:
        history: The frame and its past frames, newest first.
    """

    name: str
    modality: str | None
    boxes: Boxes
    history: list[GrayFrame]

    @property
    def image(self) -> np.ndarray:
        """H×W×3 uint8."""
        return self.history[0].pixels[..., None].repeat(3, axis=2)

    @property
    def labels(self) -> np.ndarray:
        """H×W uint8, 1 in the drone boxes."""
        return render_boxes(self.boxes, self.history[0].pixels.shape)

    @property
    def small(self) -> np.ndarray:
        """H×W uint8. Every drone counts as small."""
        return self.labels


class KeyFrames(LazySequence[LabeledFrame]):
    """Up to ``KEY_FRAMES_PER_VIDEO`` evenly spaced frames of each video, without those with an invalid box.

    An access decodes the key frames of one video. The latest are kept, up to ``_MAX_CACHE_BYTES``.

    Args:
        videos: The videos of a split.
    """

    def __init__(self, videos: Sequence[VideoSample]) -> None:
        self.videos = videos
        self._frame_numbers = [_select_frame_numbers(video) for video in videos]
        self._keys = [(index, number) for index, group in enumerate(self._frame_numbers) for number in group]
        self._cache: dict[int, dict[int, list[GrayFrame]]] = {}
        self._cached_bytes = 0
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Sequence[VideoSample]]]:
        return KeyFrames, (self.videos,)

    def __len__(self) -> int:
        return len(self._keys)

    def build_item(self, index: int) -> KeyFrame:
        """Return the key frame at ``index``."""
        video_index, number = self._keys[index]
        video = self.videos[video_index]
        with self._lock:
            if video_index not in self._cache:
                while self._cached_bytes > _MAX_CACHE_BYTES:
                    self._cached_bytes -= _count_bytes(self._cache.pop(next(iter(self._cache))))
                self._cache[video_index] = _read_histories(video, self._frame_numbers[video_index])
                self._cached_bytes += _count_bytes(self._cache[video_index])
            history = self._cache[video_index][number]
        boxes = video.get_drone_boxes(number)
        assert boxes is not None
        return KeyFrame(f"{video.name}, frame {number}", video.modality, boxes, history)


def _select_frame_numbers(video: VideoSample) -> list[int]:
    numbers = [frame.position for frame in video.annotations if all(box.is_valid for box in frame.boxes)]
    return [numbers[index] for index in sample_evenly(len(numbers), KEY_FRAMES_PER_VIDEO)]


def _read_histories(video: VideoSample, key_numbers: list[int]) -> dict[int, list[GrayFrame]]:
    lags = [video.frame_step * step for step in range(PAST_FRAME_COUNT + 1)]
    numbers = sorted({number - lag for number in key_numbers for lag in lags if lag <= number})
    history = FrameHistory()
    histories = {}
    for frame in video.read_frames(numbers):
        frames = history.add_frame(GrayFrame(frame.image, frame.seconds))
        if frame.number in key_numbers:
            histories[frame.number] = frames
    return histories


def _count_bytes(histories: dict[int, list[GrayFrame]]) -> int:
    return sum(frame.pixels.nbytes for frames in histories.values() for frame in frames)
