"""Training crops for a frozen backbone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uavseg.data.crops import CropDataset
from uavseg.data.frames import LabeledFrame


class RepeatedCropDataset(CropDataset):
    """Repeats each pool of consecutive batches, so that a frozen backbone's features can be reused.

    Args:
        frames: The labeled frames.
        passes: Number of passes over each pool.
        **options: Keyword arguments of :class:`CropDataset`.
    """

    POOL_SIZE = 32  # Batches in a pool.

    def __init__(self, frames: Sequence[LabeledFrame], *, passes: int, **options: Any) -> None:
        super().__init__(frames, **options)
        self.pass_count = passes

    def get_batch_index(self, step: int) -> int:
        """Return the index of the distinct batch that ``step`` uses."""
        pool_index = step // (self.POOL_SIZE * self.pass_count)
        return pool_index * self.POOL_SIZE + step % self.POOL_SIZE

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        step, sample_index = divmod(int(index), self.batch)
        return super().__getitem__(self.get_batch_index(step) * self.batch + sample_index)
