"""Statistics of a split: frame sizes, class pixel counts, and the position and area of drones."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from uavseg.data.clips import Clip, ClipSamples
from uavseg.data.index import DataIndex, Sample
from uavseg.data.integrity import find_box_problems
from uavseg.data.store import ArrayStore, EntryMetadata
from uavseg.errors import UserError
from uavseg.io.reader_hash import hash_reader_source
from uavseg.structures import DRONE_CLASSES
from uavseg.utils.arrays import count_labels
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules

# The columns of a frame's measurements. The four target columns are 0 unless the classes are DRONE_CLASSES.
FRAME_WIDTH, FRAME_HEIGHT, TARGET_COUNT, TARGET_X, TARGET_Y, TARGET_AREA = range(6)
CLASS_PIXELS = slice(6, None)
_NO_TARGETS = (0, 0, 0, 0)


@dataclass
class SplitStatistics:
    """The measurements of the frames of a split.

    Attributes:
        measurements: N×(6+K) int32, a row per valid frame: its size, its drone count, the centroid and
            area of the largest, all in pixels, and then the pixel counts of the K classes.
        problems: An error message for each invalid frame.
    """

    measurements: np.ndarray
    problems: list[str] = field(default_factory=list)

    @property
    def class_pixels(self) -> np.ndarray:
        """(K,) int64, the total pixel count of each class."""
        return self.measurements[:, CLASS_PIXELS].sum(axis=0, dtype=np.int64)

    @property
    def target_measurements(self) -> np.ndarray:
        """The rows of the frames that contain at least one drone."""
        return self.measurements[self.measurements[:, TARGET_COUNT] > 0]

    @property
    def size_counts(self) -> Counter[tuple[int, int]]:
        """The number of frames for each (width, height)."""
        widths = self.measurements[:, FRAME_WIDTH].tolist()
        heights = self.measurements[:, FRAME_HEIGHT].tolist()
        return Counter(zip(widths, heights, strict=True))


def compute_split_statistics(index: DataIndex, split: str, cache_dir: Path) -> SplitStatistics:
    """Decode and measure every frame of a split. Invalid frames are reported in the result, not raised.

    The measurements of a valid clip are cached by content, so a large data set is decoded only once.

    Args:
        index: The data set.
        split: A key of ``index.splits``.
        cache_dir: The root directory of the cache.
    """
    samples = index.splits[split]
    description = f"Reading {split}"
    if not isinstance(samples, ClipSamples):
        return _measure_samples(index, show_progress(samples, description, len(samples)))

    measurements = []
    problems: list[str] = []
    for clip in show_progress(samples.clips, description):
        statistics = _measure_clip(index, clip, cache_dir)
        measurements.append(statistics.measurements)
        # Boxes are not part of the cache key, so they are checked on every call.
        frame_sizes = statistics.measurements[:, [FRAME_WIDTH, FRAME_HEIGHT]]
        problems += statistics.problems or find_box_problems(clip, frame_sizes, samples.box_file)
    return SplitStatistics(np.concatenate(measurements), problems)


class _InvalidClipError(Exception):
    """Keeps the statistics of a clip with invalid frames out of the cache."""

    def __init__(self, statistics: SplitStatistics) -> None:
        self.statistics = statistics


def _measure_clip(index: DataIndex, clip: Clip, cache_dir: Path) -> SplitStatistics:
    def compute_entry() -> tuple[np.ndarray, EntryMetadata]:
        statistics = _measure_samples(index, clip.iterate_samples())
        if statistics.problems:
            raise _InvalidClipError(statistics)
        return statistics.measurements.view(np.uint8), {}

    key = hash_json("survey", hash_reader_source(), hash_modules(__name__), clip.hash_content(cache_dir))
    try:
        stored_array, _ = ArrayStore(cache_dir).get_or_compute(key, compute_entry)
    except _InvalidClipError as error:
        return error.statistics
    return SplitStatistics(np.array(stored_array.open()).view("<i4"))


def _measure_samples(index: DataIndex, samples: Iterable[Sample]) -> SplitStatistics:
    has_drone_classes = index.classes.names == DRONE_CLASSES.names

    def measure_sample(sample: Sample) -> list[int] | str:
        """Return the sample's row, or an error message."""
        try:
            _, labels = index.read_sample(sample)
        except UserError as error:
            return str(error)
        height, width = labels.shape
        target_columns = _measure_targets(labels) if has_drone_classes else _NO_TARGETS
        return [width, height, *target_columns, *count_labels(labels)[: len(index.classes)]]

    results = list(map_threads(measure_sample, samples))
    rows = np.array([result for result in results if not isinstance(result, str)], "<i4")
    problems = [result for result in results if isinstance(result, str)]
    return SplitStatistics(rows.reshape(-1, CLASS_PIXELS.start + len(index.classes)), problems)


def _measure_targets(labels: np.ndarray) -> tuple[int, int, int, int]:
    """Return the number of 8-connected drones, and the centroid (x, y) and area of the largest."""
    foreground = (labels == 1).view(np.uint8)
    left, top, width, height = cv2.boundingRect(foreground)
    if not width:
        return _NO_TARGETS
    window = foreground[top : top + height, left : left + width]
    component_count, _, statistics, centroids = cv2.connectedComponentsWithStats(window, connectivity=8)
    largest = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
    x, y = centroids[largest].round()
    return component_count - 1, left + x, top + y, statistics[largest, cv2.CC_STAT_AREA]
