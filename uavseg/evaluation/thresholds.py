"""Selecting a detection model's threshold by its F1 score."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from uavseg.data.index import Boxes
from uavseg.evaluation.frames import EvaluationFrame
from uavseg.evaluation.scoring import compute_logits
from uavseg.metrics.detection import count_hits
from uavseg.runtime.postprocess import find_true_boxes
from uavseg.runtime.segmenter import Segmenter
from uavseg.utils.arrays import sample_evenly

CANDIDATE_THRESHOLDS = (1 / (1 + np.exp(-np.arange(-2, 12.5, 0.5)))).round(6).tolist()
"""Probabilities from 0.12 to 0.999994, evenly spaced in logit space."""
FALLBACK_THRESHOLD = 0.99
"""Used when no candidate detects any drone."""
MAX_SEARCH_FRAMES = 1000
_MAX_CACHE_BYTES = 2**29

type FramePrediction = tuple[np.ndarray, tuple[int, ...], Boxes]
"""A frame's logits, its (height, width), and its ground-truth boxes."""


def sample_search_indices(indices: Sequence[int]) -> list[int]:
    """Return at most ``MAX_SEARCH_FRAMES`` evenly spaced elements of ``indices``."""
    offsets = sample_evenly(len(indices), MAX_SEARCH_FRAMES, include_endpoints=True)
    return [indices[offset] for offset in offsets]


def search_threshold(
    segmenter: Segmenter, frames: Iterable[EvaluationFrame]
) -> tuple[float, dict[int, np.ndarray]]:
    """Predict labeled frames, and select the threshold with :func:`select_threshold`.

    Args:
        segmenter: A detection model.
        frames: Validation frames.

    Returns:
        The threshold, and about 512 MiB at most of the logits by frame index, for ``score_frames`` to reuse.
    """
    cached_logits: dict[int, np.ndarray] = {}

    def predict_frames() -> Iterator[FramePrediction]:
        for frame in frames:
            logits = compute_logits(segmenter, frame)
            if len(cached_logits) * logits.nbytes < _MAX_CACHE_BYTES:
                cached_logits[frame.index] = logits
            boxes = find_true_boxes(frame.labels, frame.boxes)
            yield logits, frame.labels.shape, boxes

    threshold = select_threshold(segmenter, predict_frames())
    return threshold, cached_logits


def select_threshold(segmenter: Segmenter, predictions: Iterable[FramePrediction]) -> float:
    """Return the candidate threshold with the highest detection F1.

    Each F1 is averaged with those of its neighbors, so that an isolated peak is not selected. Among equal
    candidates, the middle one is selected.

    Args:
        segmenter: The detection model that decodes the logits. Its current threshold is not used.
        predictions: The logits and the ground truth of each frame.
    """
    decoders = [
        Segmenter(segmenter.engine, replace(segmenter.info, threshold=threshold))
        for threshold in CANDIDATE_THRESHOLDS
    ]
    hit_counts = np.zeros(len(decoders))
    total_counts = np.zeros(len(decoders))
    for logits, frame_size, boxes in predictions:
        for index, decoder in enumerate(decoders):
            _, blobs = decoder.decode_mask_and_boxes(logits, frame_size)
            hit_counts[index] += count_hits(blobs, boxes)
            total_counts[index] += len(blobs) + len(boxes)
    if not hit_counts.any():
        return FALLBACK_THRESHOLD
    f1_scores = 2 * hit_counts / total_counts
    smoothed_scores = np.convolve(np.pad(f1_scores, 1, mode="edge"), [1, 2, 1], mode="valid")
    best_indices = np.flatnonzero(np.isclose(smoothed_scores, smoothed_scores.max()))
    return CANDIDATE_THRESHOLDS[best_indices[(len(best_indices) - 1) // 2]]
