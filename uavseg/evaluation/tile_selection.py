"""Selecting the cheapest tiling that keeps a model's mIoU.

Tiles that overlap less save work, but a pixel near their border sees less context. Larger tiles have fewer
borders, but change what a network with global pooling or attention computes. So each candidate is scored.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, chain

import numpy as np

from uavseg.data.index import DataIndex
from uavseg.evaluation.frames import EvaluationFrame, read_split_frames
from uavseg.evaluation.scoring import build_class_id_map, build_metric, score_frames
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.resampling import compute_scale
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.tiling import TileGrid, round_up_to_multiple
from uavseg.structures import IGNORE_INDEX, TaskType

logger = logging.getLogger(__name__)

MAX_MIOU_LOSS = 0.3
"""The limit on the mIoU that a cheaper tiling loses, in percentage points."""
_CANDIDATES = ((2, 64), (2, 192), (1, 64), (1, 128))
"""``max_tile`` as a multiple of the model's tile size, and ``min_overlap``."""
_MAX_TILE_SIZE = 2048
_MAX_SCORED_TILES = 32
"""The frames are limited to the area of this many of the model's tiles."""
_FRAME_SHAPE_IN_TILES = (2160 / 1024, 3840 / 1024)
"""The frame on which costs are compared: 4K for the default tile size."""


def supports_fitted_tiles(info: ModelInfo) -> bool:
    """Return whether the model segments scenes in tiles."""
    return info.task is TaskType.SEGMENTATION and info.feed == "tiled"


def select_tiling(segmenter: Segmenter, index: DataIndex, max_loss: float = MAX_MIOU_LOSS) -> ModelInfo:
    """Find the cheapest fitted tiles that keep the mIoU of the model's own tiling on ``val``.

    Args:
        segmenter: The model.
        index: Labeled data with the model's classes.
        max_loss: The limit on the loss in percentage points, which is capped at ``MAX_MIOU_LOSS``.

    Returns:
        The model's description with that tiling. It is unchanged if no candidate passes, if the data is too
        small to have tile borders, or if this is not a segmentation model that is fed tiles.
    """
    info = segmenter.info
    if not supports_fitted_tiles(info):
        return info
    frames = read_tiled_frames(index, info)
    reference_miou = measure_miou(segmenter, frames) if frames else None
    if reference_miou is None:
        logger.info(
            f"Keeping the model's tiles: val has too few labeled pixels to test others than {info.tile}²."
        )
        return info
    for candidate in list_candidates(info):
        change = (measure_miou(Segmenter(segmenter.engine, candidate), frames) or 0) - reference_miou
        is_accepted = -change < min(max_loss, MAX_MIOU_LOSS)
        logger.info(
            f"Tiles of up to {candidate.max_tile}² that overlap by {candidate.min_overlap} pixels take "
            f"{_compute_cost(candidate) / _compute_cost(info):.0%} of the work, and change mIoU by "
            f"{change:+.2f} points: {'selected' if is_accepted else 'rejected'}."
        )
        if is_accepted:
            return candidate
    return info


def list_candidates(info: ModelInfo) -> list[ModelInfo]:
    """Return the fitted tilings that are cheaper than the model's own, in ascending order of cost."""
    tilings = dict.fromkeys(
        (
            factor * info.tile if factor * info.tile <= _MAX_TILE_SIZE else info.tile,
            round_up_to_multiple(overlap, info.size_multiple),
        )
        for factor, overlap in _CANDIDATES
    )
    candidates = [
        replace(info, max_tile=size, min_overlap=overlap) for size, overlap in tilings if overlap < size
    ]
    return sorted(
        (item for item in candidates if _compute_cost(item) < _compute_cost(info)), key=_compute_cost
    )


def measure_miou(segmenter: Segmenter, frames: Iterable[EvaluationFrame]) -> float | None:
    """Return the mIoU in percent, or None if no class can be scored.

    Args:
        segmenter: A segmentation model.
        frames: The frames to score.
    """
    metric = build_metric(TaskType.SEGMENTATION, segmenter.info.classes, boundary_tolerance=None)
    score_frames(segmenter, frames, [metric])
    miou = metric.compute()["miou"]
    return None if miou is None else 100 * miou


def read_tiled_frames(index: DataIndex, info: ModelInfo) -> list[EvaluationFrame]:
    """Read evenly spread ``val`` frames, joined into mosaics if they are too small to have tile borders.

    Args:
        index: Labeled data with the model's classes.
        info: The model. Each result exceeds two of its tiles in both directions.

    Returns:
        The frames or mosaics. There are none if ``val`` cannot fill one mosaic.
    """
    samples = index.get_split("val")
    # A fixed random order makes any prefix a sample of the whole split.
    order = np.random.default_rng(0).permutation(len(samples))
    shuffled_index = replace(index, splits={"val": [samples[sample_index] for sample_index in order]})
    frames = read_split_frames(shuffled_index, "val", build_class_id_map(info.classes, index))
    mosaics: list[EvaluationFrame] = []
    for mosaic in _join_frames(frames, info):
        mosaics.append(mosaic)
        if len(mosaics) * mosaic.labels.size >= _MAX_SCORED_TILES * info.tile**2:
            break
    return mosaics


def _join_frames(frames: Iterator[EvaluationFrame], info: ModelInfo) -> Iterator[EvaluationFrame]:
    """Yield full grids of frames, each cropped or padded to the size of the first frame."""
    first_frame = next(frames)
    height, width = first_frame.labels.shape
    min_length = (2 * info.tile + 1) / compute_scale(first_frame.gsd, info.gsd, first_frame.name)
    row_count, column_count = (math.ceil(min_length / length) for length in (height, width))
    for group in batched(chain([first_frame], frames), row_count * column_count, strict=False):
        if len(group) < row_count * column_count:
            return
        image = np.empty((row_count * height, column_count * width, 3), np.uint8)
        labels = np.empty(image.shape[:2], np.uint8)
        for cell_index, frame in enumerate(group):
            row, column = divmod(cell_index, column_count)
            cell = np.s_[row * height : (row + 1) * height, column * width : (column + 1) * width]
            cell_labels = frame.labels[:height, :width]
            padding = [(0, height - cell_labels.shape[0]), (0, width - cell_labels.shape[1])]
            image[cell] = np.pad(frame.image[:height, :width], [*padding, (0, 0)], mode="reflect")
            labels[cell] = np.pad(cell_labels, padding, constant_values=IGNORE_INDEX)
        yield EvaluationFrame(group[0].index, image, labels, gsd=group[0].gsd, name=group[0].name)


def _compute_cost(info: ModelInfo) -> int:
    return TileGrid(tuple(round(info.tile * length) for length in _FRAME_SHAPE_IN_TILES), info).pixel_count
