"""An exponential moving average of the weights."""

from collections.abc import Sequence

import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor


class ExponentialMovingAverage(WeightAveraging):
    """Validates, and saves as the model, an average of the weights and buffers. Each stage starts a new one.

    Args:
        decay: The final decay. After n updates it is at most (1 + n) / (10 + n), so that the average of a
            short run does not consist of its initial weights.
    """

    def __init__(self, decay: float = 0.999) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay={decay} must be at least 0 and below 1.")
        super().__init__(multi_avg_fn=self._update_averages)
        self.decay = decay

    @torch.no_grad()
    def _update_averages(
        self, averages: Sequence[Tensor], tensors: Sequence[Tensor], update_count: Tensor
    ) -> None:
        """Update tensors of one device and dtype in place. Counters are copied."""
        if not averages[0].is_floating_point():
            torch._foreach_copy_(list(averages), list(tensors))
            return
        count = int(update_count)
        torch._foreach_lerp_(list(averages), list(tensors), 1 - min(self.decay, (1 + count) / (10 + count)))
