"""Preparation of a data set for training: checks, the frame cache and class statistics."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from uavseg.data.clips import ClipSamples
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.frame_cache import CachedFrame, FrameCache
from uavseg.data.frames import LabeledFrame, SourceFrames
from uavseg.data.ground_resolution import find_dataset_gsd
from uavseg.data.index import DataIndex
from uavseg.data.integrity import check_labeled_pixels, raise_first_problem, warn_about_absent_classes
from uavseg.data.key_frames import KeyFrames
from uavseg.data.overlap import check_overlap
from uavseg.data.small_objects import compute_area_threshold
from uavseg.data.statistics import TARGET_AREA, compute_split_statistics
from uavseg.data.videos import VideoSample
from uavseg.errors import UserError
from uavseg.structures import DRONE_CLASS_NAME, Classes
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress


@dataclass(frozen=True, eq=False)
class PreparedData:
    """A checked data set, and the statistics of its K classes on the training split.

    Attributes:
        classes: The class names and display colors.
        fingerprint: The content hash of the data set; see ``compute_fingerprint``.
        splits: The frames of each split, in the order of its samples.
        class_pixels: (K,) int64, the pixel count of each class.
        small_area: The area threshold τ_s of Eq. 19 of MEKD-UAVSeg, in pixels.
        small_fractions: (K,) float64, the fraction of each class's pixels that belong to small objects.
        overlaps: A sentence for each accepted overlap between the splits.
        gsd: The meters per pixel of the training images, or None if it is unknown or varies.
        videos: The training videos of ``dataset=antiuav``. ``splits`` then has only their key frames.
        stills: The images that are added to those videos.
        object_classes: The classes of the boxes in ``videos``, starting with the drone.
    """

    classes: Classes
    fingerprint: str
    splits: dict[str, Sequence[LabeledFrame]]
    class_pixels: np.ndarray
    small_area: float
    small_fractions: np.ndarray
    overlaps: Sequence[str] = ()
    gsd: float | None = None
    videos: Sequence[VideoSample] = ()
    stills: Sequence[LabeledFrame] = ()
    object_classes: tuple[str, ...] = (DRONE_CLASS_NAME,)


def prepare_dataset(index: DataIndex, cache_dir: Path, *, small_quantile: float = 0.5) -> PreparedData:
    """Check every labeled sample, and compute the cache entries that are missing.

    Args:
        index: The data set. It needs a train and a val split.
        cache_dir: The root directory of the cache.
        small_quantile: The quantile q of the component areas that defines small objects (Eq. 19).

    Raises:
        UserError: A split is missing, a sample is invalid, or the splits overlap without permission.
    """
    if index.has_videos:
        return _prepare_videos(index, cache_dir)
    # Accessing a sample also parses boxes.json, so that its errors are reported before training.
    index.get_split("val")[0]
    overlaps = check_overlap(index, cache_dir)
    if isinstance(index.get_split("train"), ClipSamples):
        data = _prepare_source_frames(index, cache_dir, small_quantile)
    else:
        data = _prepare_cached_frames(index, cache_dir, small_quantile)
    return replace(data, overlaps=overlaps, gsd=find_dataset_gsd(index))


def _prepare_cached_frames(index: DataIndex, cache_dir: Path, small_quantile: float) -> PreparedData:
    """Decode every sample into the cache, and add small-object masks to the training frames."""
    cache = FrameCache(index, cache_dir)
    splits = {}
    pixel_counts = {}
    for split, samples in index.splits.items():
        results = _map_with_progress(cache.load_frame, samples, f"Reading {split}")
        if index.has_map_blocks:
            results = _weight_blocks(list(results))
        splits[split], pixel_counts[split] = _collect_frames(results, len(index.classes))
        check_labeled_pixels(index, split, pixel_counts[split])
    class_pixels = pixel_counts["train"]
    warn_about_absent_classes(index, class_pixels)

    area_counts: Counter[int] = Counter()
    for frame_area_counts in _map_with_progress(cache.count_areas, splits["train"], "Measuring objects"):
        area_counts.update(frame_area_counts)
    small_area = compute_area_threshold(area_counts, small_quantile)

    add_mask = partial(cache.add_small_object_mask, area_threshold=small_area)
    results = _map_with_progress(add_mask, splits["train"], "Finding small objects")
    splits["train"], small_pixels = _collect_frames(results, len(index.classes))
    return PreparedData(
        classes=index.classes,
        fingerprint=compute_fingerprint(index, cache_dir),
        splits=dict(splits),
        class_pixels=class_pixels,
        small_area=small_area,
        small_fractions=small_pixels / np.maximum(class_pixels, 1),
    )


def _prepare_source_frames(index: DataIndex, cache_dir: Path, small_quantile: float) -> PreparedData:
    """Check the frames without caching their pixels. Only a frame's largest drone counts as an object."""
    statistics = {}
    for split in index.splits:
        statistics[split] = compute_split_statistics(index, split, cache_dir)
        raise_first_problem(statistics[split].problems)
    class_pixels = statistics["train"].class_pixels
    warn_about_absent_classes(index, class_pixels)

    areas = statistics["train"].target_measurements[:, TARGET_AREA]
    small_area = compute_area_threshold(Counter(areas.tolist()), small_quantile)
    small_pixels = np.array([0, areas[areas < small_area].sum()])
    return PreparedData(
        classes=index.classes,
        fingerprint=compute_fingerprint(index, cache_dir),
        splits={split: SourceFrames(index, samples, small_area) for split, samples in index.splits.items()},
        class_pixels=class_pixels,
        small_area=small_area,
        small_fractions=small_pixels / np.maximum(class_pixels, 1),
    )


def _prepare_videos(index: DataIndex, cache_dir: Path) -> PreparedData:
    """Select the key frames. No pixel statistics are measured, because videos have no masks."""
    videos = cast("dict[str, Sequence[VideoSample]]", index.splits)
    splits: dict[str, Sequence[LabeledFrame]] = {split: KeyFrames(videos[split]) for split in videos}
    for split in ("train", "val"):
        if not splits.get(split):
            raise UserError(
                f"{index.root} has no {split} video with usable boxes. Put some in a directory named "
                f"{split}, or hold out a fifth of the train videos with dataset.folds=5 dataset.fold=0."
            )
    class_names = {
        box.class_name for video in videos["train"] for frame in video.annotations for box in frame.boxes
    }
    return PreparedData(
        classes=index.classes,
        fingerprint=compute_fingerprint(index, cache_dir),
        splits=splits,
        class_pixels=np.array([1, 0]),
        small_area=0.0,
        small_fractions=np.zeros(2),
        overlaps=check_overlap(index, cache_dir),
        videos=videos["train"],
        stills=() if index.stills is None else SourceFrames(index.stills, index.stills.splits["train"]),
        object_classes=(DRONE_CLASS_NAME, *sorted(class_names - {DRONE_CLASS_NAME})),
    )


def _weight_blocks(results: list[tuple[CachedFrame, list[int]]]) -> Iterator[tuple[CachedFrame, list[int]]]:
    """Lower the sampling weight of the blocks that have less than the mean pixel count of every class.

    The edge of a polygon often reaches into a neighboring block, whose crops would be almost unlabeled.
    """
    mean_counts = np.mean([pixel_counts for _, pixel_counts in results], axis=0)
    is_present = mean_counts > 0
    for frame, pixel_counts in results:
        ratios = np.array(pixel_counts)[is_present] / mean_counts[is_present]
        yield replace(frame, sampling_weight=min(1.0, float(ratios.max(initial=0)))), pixel_counts


def _map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    return show_progress(map_threads(function, items), description, len(items))


def _collect_frames(
    results: Iterator[tuple[CachedFrame, list[int]]], class_count: int
) -> tuple[list[CachedFrame], np.ndarray]:
    """Return the frames, and the sum of their pixel counts for each class."""
    frames = []
    total_counts = np.zeros(class_count, np.int64)
    for frame, pixel_counts in results:
        frames.append(frame)
        total_counts += pixel_counts
    return frames, total_counts
