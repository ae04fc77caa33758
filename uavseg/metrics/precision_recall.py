"""The precision and recall of scored reports at each threshold."""

from collections import Counter
from typing import Any

import numpy as np

from uavseg.metrics.arithmetic import safe_divide

CURVE_THRESHOLDS = np.arange(101) / 100


def compute_precision_recall(
    report_counts: Counter[float], hit_counts: Counter[float], box_count: int
) -> dict[str, Any]:
    """Score the reports whose score is at least each of ``CURVE_THRESHOLDS``.

    Args:
        report_counts: The number of reports with each score.
        hit_counts: The number of those that are hits.
        box_count: The number of true boxes.

    Returns:
        The lists ``thresholds``, ``precision`` and ``recall``, with None for an undefined value, and the
        ``average_precision`` over all distinct scores, without interpolation.
    """
    scores = np.array(sorted(report_counts, reverse=True))
    # Index i has the totals of the i highest scores.
    reports = np.cumsum([0, *(report_counts[score] for score in scores)])
    hits = np.cumsum([0, *(hit_counts[score] for score in scores)])
    indices = np.searchsorted(-scores, -CURVE_THRESHOLDS, side="right")
    return {
        "average_precision": safe_divide(float(np.diff(hits) @ (hits[1:] / reports[1:])), box_count),
        "thresholds": CURVE_THRESHOLDS.tolist(),
        "precision": [safe_divide(int(hits[index]), int(reports[index])) for index in indices],
        "recall": [safe_divide(int(hits[index]), box_count) for index in indices],
    }
