"""Run-length encoding of a mask whose windows arrive in any order."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from uavseg.structures import IGNORE_INDEX


class RunLengthMask(NamedTuple):
    """A mask as horizontal runs of one class, in row-major order. Adjacent runs can have the same class.

    The mask is padded with ``IGNORE_INDEX``: by a row above, a row below, and a column on the right. So every
    run with a class has neighbors on all sides, and ends where the next run starts.

    Attributes:
        row_offsets: int64, the index of the first run of each padded row, and then the number of runs.
        starts: int32, the first column of each run.
        class_ids: uint8, the class of each run.
        confidence_sums: uint32, the sum of the confidence values of each run's pixels.
    """

    row_offsets: np.ndarray
    starts: np.ndarray
    class_ids: np.ndarray
    confidence_sums: np.ndarray


class _WindowRuns(NamedTuple):
    row_run_counts: np.ndarray
    starts: np.ndarray
    class_ids: np.ndarray
    confidence_sums: np.ndarray


class RunLengthEncoder:
    """Collects the windows of a mask. They must tile it, and those with the same top must have one height.

    Args:
        size: The mask's height and width.
    """

    def __init__(self, size: tuple[int, ...]) -> None:
        self._height, self._width = size
        self._strips: dict[int, dict[int, _WindowRuns]] = defaultdict(dict)

    def add_window(self, top: int, left: int, mask: np.ndarray, confidence: np.ndarray) -> None:
        """Encode a window.

        Args:
            top: The window's first row.
            left: The window's first column.
            mask: H×W uint8 class ids.
            confidence: H×W uint8.
        """
        height, width = mask.shape
        is_start = np.ones(mask.shape, bool)
        np.not_equal(mask[:, 1:], mask[:, :-1], out=is_start[:, 1:])
        indices = np.flatnonzero(is_start)
        rows, columns = np.divmod(indices, width)
        self._strips[top][left] = _WindowRuns(
            np.bincount(rows, minlength=height),
            (columns + left).astype(np.int32),
            mask[rows, columns],
            np.add.reduceat(confidence.ravel(), indices, dtype=np.uint32),
        )

    def build_mask(self) -> RunLengthMask:
        """Join the windows, and release them."""
        for top in (-1, self._height):
            self._add_padding(top, 0, (1, self._width))
        strips = []
        for top in sorted(self._strips):
            self._add_padding(top, self._width, (len(self._strips[top][0].row_run_counts), 1))
            strips.append(_join_windows([runs for _, runs in sorted(self._strips.pop(top).items())]))
        row_run_counts, *arrays = map(np.concatenate, zip(*strips, strict=True))
        return RunLengthMask(np.cumulative_sum(row_run_counts, include_initial=True), *arrays)

    def _add_padding(self, top: int, left: int, size: tuple[int, int]) -> None:
        self.add_window(top, left, np.full(size, IGNORE_INDEX, np.uint8), np.zeros(size, np.uint8))


def _join_windows(windows: list[_WindowRuns]) -> _WindowRuns:
    """Interleave the rows of windows that are ordered from left to right."""
    row_run_counts, *fields = zip(*windows, strict=True)
    rows = np.concatenate([np.arange(len(counts)).repeat(counts) for counts in row_run_counts])
    order = np.argsort(rows, kind="stable")
    return _WindowRuns(np.sum(row_run_counts, axis=0), *(np.concatenate(field)[order] for field in fields))
