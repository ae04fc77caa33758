"""Dividing the cells of maps among splits or folds, so that each has its share of every class."""

from collections.abc import Sequence

import numpy as np

from uavseg.utils.seed import derive_seed

# The cost of a held-out part, in descending priority. Squared errors of fractions add to these.
_EMPTY_COST = 1e9
_UNTRAINED_CLASS_COST = 1e6
_UNSCORED_CLASS_COST = 1e3
# A smaller improvement does not move a cell, so that editing a few labels seldom changes the split.
_MIN_IMPROVEMENT = 2e-3
_MOVES_PER_CLASS_AND_PART = 8


def partition_cells(names: Sequence[str], pixel_counts: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """Assign N cells to P parts: pseudo-randomly by name, and then by the moves that most improve balance.

    Args:
        names: A distinct name for each cell. N is at least P.
        pixel_counts: N×2×K, each class's pixels in the cell, and in its part that no gap can remove.
        fractions: The expected fraction of the cells and of each class in each part. They sum to 1.

    Returns:
        (N,), the part of each cell. No part is empty, and each has every class if single moves achieve that.
    """
    cell_count = len(names)
    part_count = len(fractions)
    ranks = np.argsort(np.argsort([derive_seed("block", name) for name in names], kind="stable"))
    parts = np.searchsorted(np.cumsum(fractions) * cell_count, ranks + 0.5)

    # The first column counts the cells, as if they were one more class.
    counts = np.concatenate([np.ones((cell_count, 2, 1), np.int64), pixel_counts], axis=2)
    counts = counts[..., counts[:, 0].any(axis=0)]
    totals = counts[:, 0].sum(axis=0)
    targets = np.array(fractions)

    def compute_cost(sums: np.ndarray, part_indices: np.ndarray) -> np.ndarray:
        """Return the cost of parts that have the ...×2×(1+K) pixel counts ``sums``."""
        target = targets[part_indices]
        is_absent = sums == 0
        # The largest part trains, unless all are folds. Its classes matter more, and it has no gap.
        is_train = (target > 0.5)[..., None]
        absence_costs = np.where(
            is_train,
            _UNTRAINED_CLASS_COST * is_absent[..., 0, :],
            _UNSCORED_CLASS_COST * is_absent.sum(axis=-2),
        )
        errors = (sums[..., 0, :] / totals - target[..., None]) ** 2
        return _EMPTY_COST * is_absent[..., 0, 0] + (absence_costs + errors).sum(axis=-1)

    for _ in range(_MOVES_PER_CLASS_AND_PART * counts.shape[2] * part_count):
        sums = np.stack([counts[parts == part].sum(axis=0) for part in range(part_count)])
        costs = compute_cost(sums, np.arange(part_count))
        removal_changes = compute_cost(sums[parts] - counts, parts) - costs[parts]
        changes = np.stack(
            [compute_cost(sums[part] + counts, np.array(part)) - costs[part] for part in range(part_count)]
        )
        changes += removal_changes
        changes[parts, np.arange(cell_count)] = 0
        part, cell = np.unravel_index(changes.argmin(), changes.shape)
        if changes[part, cell] > -_MIN_IMPROVEMENT:
            break
        parts[cell] = part
    return parts
