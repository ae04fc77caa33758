"""Drone localization scores, accumulated over a dataset and grouped by modality and target size."""

import math
from bisect import bisect_right
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from uavseg.data.index import MODALITIES, Boxes
from uavseg.data.labels import resize_labels_to_square
from uavseg.metrics.arithmetic import safe_divide
from uavseg.metrics.detection import compute_detection_scores, count_hits
from uavseg.metrics.scene import SceneScores
from uavseg.runtime.postprocess import find_blobs, find_true_boxes
from uavseg.structures import DRONE_CLASSES, IGNORE_INDEX, Classes

# The ThinDyUNet paper's protocol: image size, threshold, and the term added to numerators and denominators.
PER_IMAGE_SIZE = 512
PER_IMAGE_THRESHOLD = 0.9
PER_IMAGE_SMOOTHING = 1e-6

SIZE_BANDS = {"tiny": 0, "small": 16, "medium": 32, "large": 96}
"""The lower bound of each band, in pixels. The size of a box is the square root of its area."""

_SIZE_GROUPS = ("no_target", *SIZE_BANDS)
_OVERLAP_NAMES = ("precision", "recall", "dice", "iou")
_COUNT_NAMES = ("images", "intersection", "predicted", "true", "hits", "blobs", "boxes")
_FRACTION_NAMES = (*_OVERLAP_NAMES, "soft_intersection", "soft_total")
# Fractions are summed in fixed point, so that the sums do not depend on how frames are divided among ranks.
_FIXED_POINT_SCALE = 2**40


class DroneScores(SceneScores):
    """The scene scores of two classes, and three families of drone scores.

    ``pixels`` are pooled over the dataset at native resolution. ``per_image`` are means over the frames, as
    in the ThinDyUNet paper. ``detection`` matches blobs with boxes. A frame belongs to the size band of its
    largest box.

    Args:
        classes: The background class and the drone class.
    """

    # Modality × size group × (counts, then fractions). The last row is for frames of unknown modality.
    group_sums: Tensor

    def __init__(self, classes: Classes = DRONE_CLASSES) -> None:
        super().__init__(classes, boundary_tolerance=None)
        shape = (len(MODALITIES) + 1, len(_SIZE_GROUPS), len(_COUNT_NAMES) + len(_FRACTION_NAMES))
        self._add_counter("group_sums", shape)

    def update(
        self,
        prediction: np.ndarray,
        labels: np.ndarray,
        *,
        logits: np.ndarray | None = None,
        blobs: Boxes | None = None,
        boxes: Boxes | None = None,
        modality: str | None = None,
    ) -> None:
        """Add one frame.

        Args:
            prediction: H×W uint8, with 1 on drones.
            labels: H×W uint8, with 1 on drones and 255 on ignored pixels.
            logits: The drone logits of the whole frame, at any resolution. By default, ``prediction`` is
                taken as the probability.
            blobs: The detections in descending order of score. By default, the blobs of ``prediction``.
            boxes: The ground-truth boxes. By default, the blobs of ``labels``.
            modality: One of ``MODALITIES``, if it is known.
        """
        super().update(prediction, labels)
        if blobs is None:
            blobs = find_blobs(prediction)
        boxes = find_true_boxes(labels, boxes)
        pixel_counts = _count_overlap(prediction == 1, labels)
        counts = [1, *pixel_counts, count_hits(blobs, boxes), len(blobs), len(boxes)]

        probability: np.ndarray
        if logits is None:
            probability = resize_labels_to_square(prediction, PER_IMAGE_SIZE).astype(np.float32)
        else:
            # The sigmoid, in a form that cannot overflow.
            probability = 0.5 + 0.5 * np.tanh(cv2.resize(logits, (PER_IMAGE_SIZE, PER_IMAGE_SIZE)) / 2)
        fractions = _compute_frame_fractions(probability, resize_labels_to_square(labels, PER_IMAGE_SIZE))
        fixed_point_fractions = [round(_FIXED_POINT_SCALE * fraction) for fraction in fractions]

        modality_index = MODALITIES.index(modality) if modality in MODALITIES else len(MODALITIES)
        max_box_size = max((math.sqrt(box[2] * box[3]) for box in boxes), default=-1)
        size_index = bisect_right(list(SIZE_BANDS.values()), max_box_size)
        frame_values = torch.tensor([*counts, *fixed_point_fractions])
        self.group_sums[modality_index, size_index] += frame_values.to(self.device)

    def compute(self) -> dict[str, Any]:
        """Return the scores of all frames, and under ``by_modality`` and ``by_size`` those of each group."""
        group_sums = self.group_sums.cpu().numpy()
        modality_sums = zip(MODALITIES, group_sums.sum(axis=1), strict=False)
        size_sums = zip(_SIZE_GROUPS, group_sums.sum(axis=0), strict=True)
        return {
            **super().compute(),
            **_compute_group_scores(group_sums.sum(axis=(0, 1))),
            "by_modality": {name: _compute_group_scores(sums) for name, sums in modality_sums},
            "by_size": {name: _compute_group_scores(sums) for name, sums in size_sums},
        }

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that the scores depend on, as JSON-serializable values."""
        return super().protocol | {
            "per_image_side": PER_IMAGE_SIZE,
            "per_image_threshold": PER_IMAGE_THRESHOLD,
            "size_bands": dict(SIZE_BANDS),
        }


def _count_overlap(predicted_mask: np.ndarray, labels: np.ndarray) -> tuple[int, int, int]:
    """Count the true positive, the predicted and the true pixels. Ignored pixels are excluded."""
    true_mask = labels == 1
    return (
        int(np.count_nonzero(predicted_mask & true_mask)),
        int(np.count_nonzero(predicted_mask & (labels != IGNORE_INDEX))),
        int(np.count_nonzero(true_mask)),
    )


def _list_overlap_terms(intersection: int, predicted_count: int, true_count: int) -> list[tuple[int, int]]:
    """Return the numerator and the denominator of each of ``_OVERLAP_NAMES``."""
    total = predicted_count + true_count
    return [
        (intersection, predicted_count),
        (intersection, true_count),
        (2 * intersection, total),
        (intersection, total - intersection),
    ]


def _compute_frame_fractions(probability: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return one frame's value for each of ``_FRACTION_NAMES``. The smoothing turns 0 / 0 into 1."""
    intersection, predicted_count, true_count = _count_overlap(probability > PER_IMAGE_THRESHOLD, labels)
    overlaps = [
        (numerator + PER_IMAGE_SMOOTHING) / (denominator + PER_IMAGE_SMOOTHING)
        for numerator, denominator in _list_overlap_terms(intersection, predicted_count, true_count)
    ]
    soft_intersection = probability[labels == 1].sum(dtype=float)
    soft_predicted_count = probability[labels != IGNORE_INDEX].sum(dtype=float)
    return [*overlaps, soft_intersection / labels.size, (soft_predicted_count + true_count) / labels.size]


def _compute_group_scores(values: np.ndarray) -> dict[str, Any]:
    sums = dict(zip((*_COUNT_NAMES, *_FRACTION_NAMES), values.tolist(), strict=True))
    image_count = sums["images"]
    overlap_terms = _list_overlap_terms(sums["intersection"], sums["predicted"], sums["true"])
    return {
        "images": image_count,
        "pixels": {
            name: safe_divide(*terms) for name, terms in zip(_OVERLAP_NAMES, overlap_terms, strict=True)
        },
        "per_image": {
            name: safe_divide(sums[name], _FIXED_POINT_SCALE * image_count) for name in _OVERLAP_NAMES
        },
        "detection": compute_detection_scores(sums["hits"], sums["blobs"], sums["boxes"], image_count),
        "dice_loss": safe_divide(sums["soft_total"] - 2 * sums["soft_intersection"], sums["soft_total"]),
    }
