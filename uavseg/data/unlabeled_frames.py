"""A bounded sample of the frames of unlabeled images and videos, decoded once into the cache."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import av
import numpy as np

from uavseg.data.store import ArrayStore, EntryMetadata, StoredArray
from uavseg.errors import UserError
from uavseg.io.contrast import DEPTH_RULE
from uavseg.io.discovery import is_video
from uavseg.io.raster import read_image
from uavseg.io.reader_hash import hash_reader_source
from uavseg.io.video import FrameConverter, VideoReader
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.seed import derive_seed
from uavseg.utils.source import hash_modules

logger = logging.getLogger(__name__)

# The most frames to decode after a key frame to reach one frame. Encoders put key frames up to 250 apart.
_MAX_DECODED_FRAMES = 300


@dataclass(frozen=True)
class FrameLocation:
    """An image file, or a time interval of a video from which one frame is read.

    Attributes:
        digest: The content hash of the file.
        path: The file.
        interval: The start and end in seconds, or None for an image.
    """

    digest: str
    path: Path
    interval: tuple[float, float] | None = None


def select_frame_locations(files: dict[str, Path], max_count: int) -> list[FrameLocation]:
    """Select evenly spaced frames. An image has the same weight as one second of video.

    Args:
        files: Images and videos, by content hash.
        max_count: The maximum number of frames.
    """
    durations = [_read_duration(path) if is_video(path) else 1 for path in files.values()]
    end_times = np.cumsum([max(1, int(duration)) for duration in durations])
    file_indices = np.searchsorted(end_times, sample_evenly(int(end_times[-1]), max_count), side="right")
    frame_counts = np.bincount(file_indices, minlength=len(files)).tolist()
    locations = []
    for (digest, path), duration, frame_count in zip(files.items(), durations, frame_counts, strict=True):
        for index in range(frame_count):
            interval = (index * duration / frame_count, (index + 1) * duration / frame_count)
            locations.append(FrameLocation(digest, path, interval if is_video(path) else None))
    return locations


def _read_duration(path: Path) -> float:
    video = VideoReader(path)
    if video.frame_count is None:
        raise UserError(f"{path} does not store its duration. Repair it with: ffmpeg -i FILE -c copy NEW.mkv")
    return float(video.frame_count / video.frame_rate)


def read_frame_in_interval(path: Path, start: float, end: float) -> np.ndarray | None:
    """Read the frame of a time interval that needs the least decoding.

    Args:
        path: The video file.
        start: The start of the interval, in seconds from the start of the video.
        end: Its end.

    Returns:
        The H×W×3 uint8 RGB frame, or None if that part of the video cannot be decoded.
    """
    video = VideoReader(path)
    # A seek finds the key frame before its target. MPEG streams have no index and find the one after it, so
    # the second attempt seeks to an earlier time.
    for seek_time in ((start + end) / 2, start - _MAX_DECODED_FRAMES / float(video.frame_rate)):
        with suppress(av.FFmpegError), video.open_stream() as (container, stream):
            origin = (container.start_time or 0) / av.time_base
            if seek_time > 0 and stream.time_base:
                container.seek(round((origin + seek_time) / float(stream.time_base)), stream=stream)
            frames = dropwhile(lambda frame: not frame.key_frame, container.decode(stream))
            for index, frame in enumerate(frames):
                if frame.time is None or frame.time >= origin + start or index == _MAX_DECODED_FRAMES:
                    return FrameConverter(stream, str(path)).convert_frame(frame)
    return None


def crop_to_pixel_limit(image: np.ndarray, max_pixels: int, seed: int) -> np.ndarray:
    """Return a view of a window at a random position, as square as the image allows.

    Args:
        image: An H×W×C array. It is returned whole if it is within the limit.
        max_pixels: The maximum area of the window.
        seed: The seed of the position.
    """
    height, width = image.shape[:2]
    if height * width <= max_pixels:
        return image
    row_count = min(height, max(math.isqrt(max_pixels), max_pixels // width))
    column_count = min(width, max_pixels // row_count)
    top, left = np.random.default_rng(seed).integers([height - row_count + 1, width - column_count + 1])
    return image[top : top + row_count, left : left + column_count]


def sample_unlabeled_frames(
    files: dict[str, Path], cache_dir: Path, *, max_frames: int, megapixels: float
) -> list[StoredArray]:
    """Decode evenly spaced frames into the cache. Frames are cropped to fit the limit, and never resized.

    Args:
        files: Images and videos, by content hash.
        cache_dir: The root directory of the cache.
        max_frames: The maximum number of frames.
        megapixels: The maximum total area of the frames.

    Returns:
        An H×W×3 RGB array for each result of :func:`select_frame_locations` that can be decoded, in order.

    Raises:
        UserError: A file is unreadable, or no frame can be decoded.
    """
    locations = select_frame_locations(files, max_frames)
    store = ArrayStore(cache_dir)
    max_pixels = max(1, int(megapixels * 1e6 / len(locations)))
    reader_key = hash_json(hash_reader_source(), hash_modules(__name__, VideoReader.__module__))

    def load_frame(location: FrameLocation) -> StoredArray:
        """Return the cached window, which is empty if the frame cannot be decoded."""
        # This key seeds the window, so it must not depend on the reader's code.
        key = hash_json("footage", location.digest, location.interval, max_pixels, DEPTH_RULE)

        def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
            image = _read_frame(location)
            if image is None:
                return np.empty(0, np.uint8), {}
            return crop_to_pixel_limit(image, max_pixels, derive_seed(key)), {}

        return store.get_or_compute(hash_json(key, reader_key), compute_entry)[0]

    images = []
    damaged_paths = []
    for location in show_progress(locations, "Reading unlabeled frames"):
        image = load_frame(location)
        if image.shape[0]:
            images.append(image)
        else:
            damaged_paths.append(location.path)
    if not images:
        raise UserError(f"No frame of {locations[0].path} can be decoded. Copy it again.")
    for path in dict.fromkeys(damaged_paths):
        logger.warning(f"{path} is damaged or truncated, so part of it is skipped. Copy it again.")
    return images


def _read_frame(location: FrameLocation) -> np.ndarray | None:
    if location.interval is None:
        return read_image(location.path)
    return read_frame_in_interval(location.path, *location.interval)
