"""The parts of the training frames that a video model learns from, extracted once into the cache.

A video is decoded frame by frame. Only small regions around its objects and around some background points are
stored, and their number is limited, so neither memory nor the cache grows with the length of the videos.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from thindyunet.crops import DISTRACTOR_STRIDE
from thindyunet.realtime.frame_buffer import sample_distractor_points
from uavseg.data.fingerprint import get_video_digest
from uavseg.data.frames import LabeledFrame
from uavseg.data.preparation import PreparedData
from uavseg.data.store import ArrayStore, EntryMetadata, StoredArray
from uavseg.data.videos import VideoSample
from uavseg.io.reader_hash import hash_reader_source
from uavseg.runtime.history import PAST_FRAME_COUNT, FrameHistory, GrayFrame, build_motion_image
from uavseg.runtime.patches import extract_aligned_patches, extract_window
from uavseg.runtime.postprocess import find_true_boxes
from uavseg.structures import DRONE_CLASS_NAME, Boxes
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules

WINDOW_SIZE = 128
STORED_PATCH_SIZE = 48
"""Larger than the classifier's input, to leave a margin for rotation and zoom."""
MAX_VIDEO_FRAMES = 12_000
"""The approximate limit on the number of video frames that excerpts are taken from."""
MAX_STILLS = 2000
_WINDOW_SHAPE = (WINDOW_SIZE, WINDOW_SIZE, 3)
_PATCHES_SHAPE = (STORED_PATCH_SIZE, STORED_PATCH_SIZE, PAST_FRAME_COUNT + 1)
_MIN_FRAME_STEPS = 3
"""Excerpts are at least this many times ``FRAME_INTERVAL_SECONDS`` apart."""
_STILLS_PER_GROUP = 64
_MAX_OBJECTS_PER_FRAME = 2
_MAX_OBJECT_SIZE = 64
"""The window of a larger object is downscaled."""
_BACKGROUND_BOX_SIZES = (10, 48)
_BACKGROUND_MARGIN = 8
_SOURCE_MODULES = (
    __name__,
    "thindyunet.realtime.frame_buffer",
    "uavseg.data.videos",
    "uavseg.io.video",
    "uavseg.runtime.history",
    "uavseg.runtime.patches",
)


class Excerpt(NamedTuple):
    """A region of a frame around one object or background point.

    Attributes:
        window: ``WINDOW_SIZE``×``WINDOW_SIZE``×3, a part of the motion image.
        boxes: N×4, the center x, center y, width and height of the frame's objects, in the window's pixels.
        patches: ``STORED_PATCH_SIZE``×``STORED_PATCH_SIZE``×T, aligned on the center, newest first. They
            repeat if the frame has fewer past frames.
    """

    window: np.ndarray
    boxes: Boxes
    patches: np.ndarray


@dataclass(frozen=True, eq=False)
class ExcerptGroup:
    """The excerpts of one video, or of several stills.

    Attributes:
        modality: The sensor type, if it is known.
        pixels: One row for each excerpt, with its flattened window and patches.
        records: For each excerpt, its ``class`` (None for the background) and ``boxes``.
    """

    modality: str | None
    pixels: StoredArray
    records: list[dict[str, Any]]

    def read_excerpt(self, index: int) -> Excerpt:
        """Read one excerpt from the cache."""
        row = self.pixels.read_row(index)
        window_length = math.prod(_WINDOW_SHAPE)
        return Excerpt(
            row[:window_length].reshape(_WINDOW_SHAPE),
            self.records[index]["boxes"],
            row[window_length:].reshape(_PATCHES_SHAPE),
        )


class _AnnotatedHistory(NamedTuple):
    """A frame with its past frames, its N×4 boxes as x, y, width and height, and their classes."""

    frames: list[GrayFrame]
    boxes: np.ndarray
    class_names: list[str]


def load_excerpts(data: PreparedData, cache_dir: Path) -> list[ExcerptGroup]:
    """Return the excerpts of the training videos and stills, and extract those that are not cached."""
    store = ArrayStore(cache_dir)
    source_key = hash_json(hash_reader_source(), hash_modules(*_SOURCE_MODULES))

    def load_group(key: str, modality: str | None, read: Callable[[], Iterable[Any]]) -> ExcerptGroup:
        pixels, metadata = store.get_or_compute(hash_json(source_key, key), lambda: _extract_excerpts(read()))
        return ExcerptGroup(modality, pixels, metadata["records"])

    step_count = sum(len(video.annotations) / video.frame_step for video in data.videos)
    interval = max(_MIN_FRAME_STEPS, math.ceil(step_count / MAX_VIDEO_FRAMES))

    def load_video(video: VideoSample) -> ExcerptGroup:
        key = hash_json(get_video_digest(video, cache_dir), interval)
        return load_group(key, video.modality, partial(_read_video, video, interval))

    groups = list(show_progress(map_threads(load_video, data.videos), "Reading videos", len(data.videos)))
    stills = data.stills if data.videos else data.splits["train"]
    for indices in batched(sample_evenly(len(stills), MAX_STILLS), _STILLS_PER_GROUP, strict=False):
        groups.append(
            load_group(hash_json(data.fingerprint, indices), None, partial(_read_stills, stills, indices))
        )
    return groups


def _read_video(video: VideoSample, interval: int) -> Iterator[_AnnotatedHistory]:
    """Yield every ``interval``-th of the frames that are ``frame_step`` apart, unless a box is invalid."""
    history = FrameHistory()
    numbers = range(0, len(video.annotations), video.frame_step)
    selected_numbers = {numbers[index] for index in sample_evenly(len(numbers), -(-len(numbers) // interval))}
    for frame in video.read_frames(numbers):
        frames = history.add_frame(GrayFrame(frame.image, frame.seconds))
        annotation = video.annotations[frame.number]
        if frame.number not in selected_numbers or not all(box.is_valid for box in annotation.boxes):
            continue
        corners = annotation.compute_corners(*frame.image.shape[1::-1])
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        if (boxes[:, 2:] > 0).all():
            yield _AnnotatedHistory(frames, boxes, [box.class_name for box in annotation.boxes])


def _read_stills(stills: Sequence[LabeledFrame], indices: Sequence[int]) -> Iterator[_AnnotatedHistory]:
    for index in indices:
        still = stills[index]
        boxes = find_true_boxes(still.labels, still.boxes)
        box_array = np.array([box[:4] for box in boxes], float).reshape(-1, 4)
        yield _AnnotatedHistory([GrayFrame(still.image)], box_array, [DRONE_CLASS_NAME] * len(boxes))


def _extract_excerpts(histories: Iterable[_AnnotatedHistory]) -> tuple[np.ndarray, EntryMetadata]:
    """Extract some objects and one background point from each frame."""
    generator = np.random.default_rng(0)
    rows = []
    records = []
    for frames, boxes, class_names in histories:
        motion_image = build_motion_image(frames)
        centers = boxes[:, :2] + boxes[:, 2:] / 2
        indices = generator.permutation(len(boxes))[:_MAX_OBJECTS_PER_FRAME]
        targets: list[tuple[np.ndarray, str | None]] = [
            (boxes[index], class_names[index]) for index in indices
        ]
        targets += [(box, None) for box in _sample_background_boxes(motion_image, boxes, generator)]
        for box, class_name in targets:
            center = box[:2] + box[2:] / 2
            step = max(1.0, box[2:].max() / _MAX_OBJECT_SIZE)
            window = extract_window(motion_image, center, step, WINDOW_SIZE)
            patches = extract_aligned_patches(frames, box.tolist(), STORED_PATCH_SIZE)
            stacked_patches = patches[np.arange(PAST_FRAME_COUNT + 1) % len(patches)].transpose(1, 2, 0)
            rows.append(np.concatenate([window.ravel(), stacked_patches.ravel()]))
            window_boxes = np.hstack([(centers - center) / step + WINDOW_SIZE / 2, boxes[:, 2:] / step])
            records.append({"class": class_name, "boxes": window_boxes.round(2).tolist()})
    return np.array(rows, np.uint8), {"records": records}


def _sample_background_boxes(
    motion_image: np.ndarray, boxes: np.ndarray, generator: np.random.Generator
) -> list[np.ndarray]:
    """Return a box around a point of high contrast or motion, or none if objects cover the frame."""
    object_mask = np.zeros(motion_image.shape[:2], np.uint8)
    for x, y, width, height in boxes.astype(int).tolist():
        top_left = (x - _BACKGROUND_MARGIN, y - _BACKGROUND_MARGIN)
        bottom_right = (x + width + _BACKGROUND_MARGIN, y + height + _BACKGROUND_MARGIN)
        cv2.rectangle(object_mask, top_left, bottom_right, (1,), cv2.FILLED)
    (point,) = sample_distractor_points(motion_image, object_mask, generator, 1)
    point += generator.uniform(-0.5, 0.5, 2) * DISTRACTOR_STRIDE
    column, row = np.minimum(point.astype(int), np.array(object_mask.shape[::-1]) - 1)
    if object_mask[row, column]:
        return []
    size = np.exp(generator.uniform(*np.log(_BACKGROUND_BOX_SIZES)))
    return [np.array([*(point - size / 2), size, size])]
