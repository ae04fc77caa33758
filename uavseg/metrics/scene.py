"""Scene segmentation scores, accumulated over a dataset."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from uavseg.metrics.boundary import compute_class_boundary_f, count_boundaries
from uavseg.metrics.confusion import (
    compute_class_f1,
    compute_class_iou,
    compute_overall_accuracy,
    count_confusion,
)
from uavseg.structures import Classes


class SceneScores(Metric):
    """IoU, F1, accuracy and boundary F-score from integer pixel counts, which sum exactly across ranks.

    Args:
        classes: Those in ``classes.unscored`` get an IoU and count in ``oa``, but not in the means.
        boundary_tolerance: The maximum distance between matching boundaries, in pixels. A value below 1 is
            a fraction of each frame's diagonal, rounded up to whole pixels. None skips the boundary score.
    """

    full_state_update = False
    is_differentiable = False

    confusion: Tensor
    boundary_counts: Tensor
    image_count: Tensor

    def __init__(self, classes: Classes, *, boundary_tolerance: float | None = 3) -> None:
        super().__init__()
        if boundary_tolerance is not None and boundary_tolerance < 0:
            raise ValueError(f"boundary_tolerance={boundary_tolerance} must not be negative.")
        self.classes = classes
        self.boundary_tolerance = boundary_tolerance
        self.scored_classes = [name for name in classes.names if name not in classes.unscored]
        class_count = len(classes.names)
        self._add_counter("confusion", (class_count, class_count))
        self._add_counter("boundary_counts", (2, 2, class_count))
        self._add_counter("image_count", ())

    def update(self, prediction: np.ndarray, labels: np.ndarray) -> None:
        """Add one frame.

        Args:
            prediction: H×W uint8 class ids.
            labels: H×W uint8 class ids, with 255 on ignored pixels.

        Raises:
            ValueError: The masks differ in shape, are not uint8, or contain an unknown class id.
        """
        if labels.ndim != 2 or prediction.shape != labels.shape:
            raise ValueError(
                f"Expected two H×W masks of the same shape, but prediction is {prediction.shape} "
                f"and labels is {labels.shape}."
            )
        if prediction.dtype != np.uint8 or labels.dtype != np.uint8:
            raise ValueError(
                f"Expected uint8 masks, but prediction is {prediction.dtype} and labels is {labels.dtype}."
            )
        class_count = len(self.classes.names)
        confusion = count_confusion(prediction, labels, class_count)
        self.confusion += torch.as_tensor(confusion, device=self.device)
        if self.boundary_tolerance is not None:
            tolerance = self.boundary_tolerance
            radius = tolerance if tolerance >= 1 else math.ceil(tolerance * math.hypot(*labels.shape))
            boundary_counts = count_boundaries(prediction, labels, class_count, radius)
            self.boundary_counts += torch.as_tensor(boundary_counts, device=self.device)
        self.image_count += 1

    def compute(self) -> dict[str, Any]:
        """Return the scores as JSON-serializable fractions. An undefined score is None."""
        confusion = self.confusion.cpu().numpy()
        iou = compute_class_iou(confusion)
        boundary_f = compute_class_boundary_f(self.boundary_counts.cpu().numpy())
        return {
            "miou": self._average_classes(iou, self.scored_classes),
            "mf1": self._average_classes(compute_class_f1(confusion), self.scored_classes),
            "oa": compute_overall_accuracy(confusion),
            "iou": {
                name: None if math.isnan(score) else score
                for name, score in zip(self.classes.names, iou.tolist(), strict=True)
            },
            "confusion": confusion.tolist(),
            "small_miou": self._average_classes(iou, self.classes.small),
            "rare_miou": self._average_classes(iou, self.classes.rare),
            "boundary_f": self._average_classes(boundary_f, self.scored_classes),
            "images": int(self.image_count),
        }

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that the scores depend on, as JSON-serializable values."""
        return {
            "scored_classes": list(self.scored_classes),
            "small_classes": list(self.classes.small),
            "rare_classes": list(self.classes.rare),
            "boundary_tolerance": self.boundary_tolerance,
        }

    def _add_counter(self, name: str, shape: tuple[int, ...]) -> None:
        self.add_state(name, torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def _average_classes(self, class_scores: np.ndarray, names: Iterable[str]) -> float | None:
        selected_scores = class_scores[[self.classes.names.index(name) for name in names]]
        defined_scores = selected_scores[~np.isnan(selected_scores)]
        return float(defined_scores.mean()) if defined_scores.size else None
