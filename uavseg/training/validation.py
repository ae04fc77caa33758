"""Scoring a task's output heads within the run's budget, with the scoring loop of ``uavseg eval``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from uavseg.config import Config
from uavseg.data.preparation import PreparedData
from uavseg.evaluation.frames import EvaluationFrame, read_cropped_frames
from uavseg.evaluation.scoring import build_metric, score_frames
from uavseg.evaluation.thresholds import sample_search_indices, search_threshold
from uavseg.runs.identity import flatten_settings
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import TaskType
from uavseg.utils.console import show_progress

type FrameWrapper = Callable[[Iterable[EvaluationFrame], str, int], Iterable[EvaluationFrame]]
"""Takes frames, a description and their number, and yields the frames while it reports progress."""


class ScorableModel(Protocol):
    """The part of a task that scoring uses. A saved model provides the same."""

    config: Config
    data: PreparedData
    info: ModelInfo

    @property
    def device(self) -> Any:
        """The device that holds the network."""

    def get_validation_heads(self) -> tuple[list[str], nn.Module]:
        """Return the names of the heads, and a network that concatenates their logits in that order."""


class SplitScorer:
    """Accumulates the scores of each output head over the frames of one split.

    Args:
        model: The model, in evaluation mode.
        split: The name of the split.
        dtype: The precision of inference.
    """

    def __init__(self, model: ScorableModel, split: str, dtype: torch.dtype) -> None:
        config = model.config
        info = model.info
        self.model = model
        self.split = split
        self.head_names, network = model.get_validation_heads()
        engine = TorchEngine(network, info, model.device, dtype, winograd=config.trainer.winograd)
        self.segmenter = Segmenter(engine, info)
        # Only the first head has a boundary score.
        tolerances = [config.evaluation.boundary_tolerance, *[None] * (len(self.head_names) - 1)]
        self.metrics = [build_metric(info.task, model.data.classes, tolerance) for tolerance in tolerances]
        self.cached_logits: dict[int, np.ndarray] = {}

    @property
    def needs_threshold(self) -> bool:
        """Whether this is a detection model whose ``evaluation.threshold`` is null."""
        return self.model.info.task is TaskType.DETECTION and self.model.config.evaluation.threshold is None

    def select_threshold(self, wrap_frames: FrameWrapper) -> ModelInfo:
        """Search for the best threshold, score with it from now on, and return the updated metadata."""
        # Every rank searches the same frames, so all select the same threshold.
        indices = sample_search_indices(list_scored_indices(self.model, self.split))
        frames = wrap_frames(
            read_frames(self.model, self.split, indices), "Choosing the threshold", len(indices)
        )
        threshold, self.cached_logits = search_threshold(self.segmenter, frames)
        self.segmenter.info = replace(self.segmenter.info, threshold=threshold)
        return self.segmenter.info

    def update(self, frame: EvaluationFrame) -> None:
        """Predict one frame, and add it to each head's metric."""
        score_frames(self.segmenter, [frame], self.metrics, self.cached_logits)

    def compute(self) -> dict[str, dict[str, Any]]:
        """Return the scores and their ``protocol`` by head name, summed over the ranks."""
        budget = self.model.config.budget
        limits = {"max_images": budget.validation_images, "central_side": budget.validation_side}
        head_scores = {}
        for name, metric in zip(self.head_names, self.metrics, strict=True):
            protocol = self.segmenter.protocol | metric.protocol | limits
            head_scores[name] = metric.to(self.model.device).compute() | {"protocol": protocol}
        return head_scores


def score_heads(model: ScorableModel, split: str, dtype: torch.dtype) -> dict[str, dict[str, Any]]:
    """Score a model outside a trainer, with the threshold that it has.

    Args:
        model: The model, in evaluation mode.
        split: The name of the split.
        dtype: The precision of inference.

    Returns:
        The result of :meth:`SplitScorer.compute`.
    """
    scorer = SplitScorer(model, split, dtype)
    indices = list_scored_indices(model, split)
    for frame in show_progress(read_frames(model, split, indices), f"Scoring {split}", len(indices)):
        scorer.update(frame)
    return scorer.compute()


def list_scored_indices(model: ScorableModel, split: str) -> range:
    """Return the indices of the frames to score, at most ``budget.validation_images``.

    Args:
        model: Segmentation takes the first frames. Detection takes evenly spaced frames, because its splits
            consist of long clips.
        split: The name of the split.
    """
    frame_count = len(model.data.splits[split])
    max_count = model.config.budget.validation_images
    step = 1
    if max_count and model.info.task is TaskType.DETECTION:
        step = max(1, frame_count // max_count)
    return range(step // 2, frame_count, step)[:max_count]


def read_frames(model: ScorableModel, split: str, indices: Sequence[int]) -> Iterable[EvaluationFrame]:
    """Read frames on background threads, cropped to ``budget.validation_side``.

    Args:
        model: Provides the data and the settings.
        split: The name of the split.
        indices: The frames to read, in order.
    """
    crop_size = model.config.budget.validation_side
    return read_cropped_frames(model.data.splits[split], indices, model.info.task, crop_size)


def flatten_scores(split: str, scores: dict[str, Any]) -> dict[str, float]:
    """Return the numbers among a split's scores under the names that loggers and callbacks see.

    Args:
        split: The prefix of the names, which are like ``val/miou`` and ``val/iou/road``.
        scores: Nested scores. Their ``protocol`` is left out.
    """
    flattened = flatten_settings({key: value for key, value in scores.items() if key != "protocol"})
    return {
        f"{split}/{key.replace('.', '/')}": float(value)
        for key, value in flattened.items()
        if isinstance(value, int | float)
    }
