"""Summary statistics over seeds or folds."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from uavseg.tables.expansion import Replicate

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class SampleSummary:
    """The statistics of a sample.

    Attributes:
        mean: The arithmetic mean.
        std: The sample standard deviation, or None for a single value.
        count: The number of values.
    """

    mean: float
    std: float | None
    count: int

    @property
    def confidence_interval(self) -> tuple[float, float] | None:
        """Student's t interval of the mean at ``CONFIDENCE_LEVEL``, or None for a single value."""
        if self.std is None:
            return None
        from scipy.special import stdtrit

        quantile = float(stdtrit(self.count - 1, (1 + CONFIDENCE_LEVEL) / 2))
        margin = quantile * self.std / math.sqrt(self.count)
        return self.mean - margin, self.mean + margin


def summarize_scores(scores: Mapping[Replicate, float]) -> SampleSummary | None:
    """Return the statistics of a row's scores over its seeds or its folds, or None if there are none.

    The seeds of one fold share their val images, so they are averaged and count as one value.
    """
    groups = defaultdict(list)
    for replicate, score in scores.items():
        groups[replicate.seed if replicate.fold is None else replicate.fold].append(score)
    values = [statistics.fmean(group) for group in groups.values()]
    if not values:
        return None
    std = statistics.stdev(values) if len(values) > 1 else None
    return SampleSummary(statistics.fmean(values), std, len(values))


def summarize_differences(
    scores: Mapping[Replicate, float], reference_scores: Mapping[Replicate, float]
) -> SampleSummary | None:
    """Summarize paired differences, since the runs of one replicate share initial weights and crops.

    Args:
        scores: A row's scores.
        reference_scores: The scores to subtract. Replicates that only one of the two has are skipped.
    """
    return summarize_scores(
        {key: score - reference_scores[key] for key, score in scores.items() if key in reference_scores}
    )
