"""The interpolation functions of the config files."""

import math
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_dir

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.unlabeled import find_unlabeled_data
from uavseg.errors import UserError
from uavseg.io.discovery import is_video
from uavseg.runs.datasets import FingerprintedIndex
from uavseg.utils.arrays import sample_evenly

_MAX_MEASURED_IMAGES = 64


def register_resolvers() -> None:
    """Register the functions with OmegaConf."""
    resolvers: dict[str, Any] = {
        "ratio": lambda part, whole: part / whole,
        "all": lambda *values: all(values),
        "any": lambda *values: any(values),
        "user_cache": lambda: user_cache_dir("uavseg"),
        "steps_in": _count_steps,
        "steps_for_data": _scale_steps_to_data,
        "if_unlabeled": lambda value, *, _root_: value if _has_unlabeled_data(_root_) else None,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def _count_steps(epochs: float, *, _root_: DictConfig) -> int:
    """Return the number of steps in ``epochs`` passes over the train split."""
    crops_per_step = _root_.budget.batch * _root_.trainer.accumulate_grad_batches
    if not (0 < epochs < math.inf and crops_per_step > 0):
        raise UserError(
            f"{epochs:g} epochs at {crops_per_step} crops per step cannot be converted to steps. Give "
            "positive, finite values for budget.epochs, budget.batch and trainer.accumulate_grad_batches."
        )
    steps_per_epoch = math.ceil(len(_open_dataset(_root_).index.get_split("train")) / crops_per_step)
    return max(1, round(epochs * steps_per_epoch))


def _scale_steps_to_data(factor: int, minimum: int, maximum: int, *, _root_: DictConfig) -> int:
    """Return ``factor`` times the square root of the training data's megapixels, to the nearest hundred."""
    dataset = _open_dataset(_root_)
    image_megapixels = _measure_image_megapixels(dataset)
    megapixels = image_megapixels * len(dataset.index.get_split("train"))
    if _has_unlabeled_data(_root_):
        paths = find_unlabeled_data(_parse_dataset_settings(_root_), Path(_root_.cache_dir)).files.values()
        limits = _root_.loss.footage
        frame_count = limits.frames if any(map(is_video, paths)) else min(len(paths), limits.frames)
        megapixels += min(image_megapixels * frame_count, limits.megapixels)
    return min(max(100 * round(factor * math.sqrt(megapixels) / 100), minimum), maximum)


def _has_unlabeled_data(config: DictConfig) -> bool:
    """Return whether the loss reads unlabeled frames, and the data set has any."""
    return "footage" in config.loss and _parse_dataset_settings(config).has_unlabeled_source


@cache
def _measure_image_megapixels(dataset: FingerprintedIndex) -> float:
    """Return the mean size of evenly spaced train images, from their headers."""
    from uavseg.io.raster import read_pixel_count

    samples = dataset.index.get_split("train")
    indices = sample_evenly(len(samples), _MAX_MEASURED_IMAGES)
    return fmean(read_pixel_count(samples[index].image) for index in indices) / 1e6


def _get_dataset_values(config: DictConfig) -> Any:
    return OmegaConf.to_container(config.dataset, resolve=True, throw_on_missing=True)


def _parse_dataset_settings(config: DictConfig) -> DatasetSettings:
    return parse_settings(DatasetSettings, _get_dataset_values(config), "dataset")


def _open_dataset(config: DictConfig) -> FingerprintedIndex:
    return FingerprintedIndex.open({"dataset": _get_dataset_values(config), "cache_dir": config.cache_dir})
