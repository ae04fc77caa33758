"""Selection of the training tiles that calibrate INT8, and of the validation frames that evaluate it."""

from dataclasses import replace

import cv2
import numpy as np

from uavseg.data.index import DataIndex
from uavseg.evaluation.frames import EvaluationFrame
from uavseg.evaluation.scoring import build_class_id_map
from uavseg.io.raster import read_pixel_count
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tiling import preprocess_image
from uavseg.structures import IGNORE_INDEX, Window
from uavseg.utils.arrays import count_labels, sample_evenly
from uavseg.utils.console import show_progress

MAX_TILE_SIZE = 512
MAX_VALIDATION_PIXELS = 100_000_000


def subsample_validation_split(index: DataIndex) -> DataIndex:
    """Return an index of evenly spaced ``val`` frames with about ``MAX_VALIDATION_PIXELS`` in total.

    The total assumes that all frames have the size of the first.
    """
    samples = index.get_split("val")
    frame_count = max(1, MAX_VALIDATION_PIXELS // read_pixel_count(samples[0].image))
    selected = [samples[sample_index] for sample_index in sample_evenly(len(samples), frame_count)]
    return replace(index, splits={"val": selected})


def read_calibration_tiles(index: DataIndex, info: ModelInfo, tile_count: int) -> list[EvaluationFrame]:
    """Crop tiles from evenly spaced frames of the ``train`` split.

    Args:
        index: The data set.
        info: The model. Unless ``feed`` is ``tiled``, each tile is a whole frame.
        tile_count: The maximum number of tiles. A frame that is not cropped is used only once.

    Returns:
        The tiles. Their images are preprocessed for the network, and their labels have the source resolution.
    """
    samples = index.get_split("train")
    class_id_map = build_class_id_map(info.classes, index)
    generator = np.random.default_rng(0)
    sample_indices = sample_evenly(len(samples), tile_count)
    crop_counts = map(len, np.array_split(np.arange(tile_count), len(sample_indices)))
    frames = zip(sample_indices, crop_counts, strict=True)
    tiles: list[EvaluationFrame] = []
    for sample_index, crop_count in show_progress(frames, "Reading tiles", len(sample_indices)):
        image, labels = index.read_sample(samples[sample_index])
        labels = cv2.LUT(labels, class_id_map)
        frame_size = max(labels.shape)
        crop_size = min(MAX_TILE_SIZE, info.tile) if info.feed == "tiled" else frame_size
        for _ in range(crop_count if crop_size < frame_size else 1):
            window = _sample_class_balanced_window(labels, crop_size, generator)
            tile_image = preprocess_image(image[window], info).copy()
            tiles.append(EvaluationFrame(len(tiles), tile_image, labels[window].copy()))
    return tiles


def _sample_class_balanced_window(labels: np.ndarray, size: int, generator: np.random.Generator) -> Window:
    """Center a window on a uniformly drawn class of the frame, so that rare classes count as in mIoU."""
    class_ids = np.flatnonzero(count_labels(labels)[:IGNORE_INDEX])
    pixel_index = 0
    if len(class_ids):
        class_id = generator.choice(class_ids)
        pixel_index = int(generator.choice(np.flatnonzero(labels == class_id)))
    center = np.unravel_index(pixel_index, labels.shape)
    starts = (
        max(0, min(coordinate - size // 2, length - size))
        for coordinate, length in zip(center, labels.shape, strict=True)
    )
    return tuple(slice(start, start + size) for start in starts)
