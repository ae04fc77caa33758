"""The authors' learning-rate and early-stopping schedule.

Each decision is a pure function of the validation losses, so a resumed run needs no scheduler state.
"""

from collections.abc import Sequence

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from thindyunet.config import PlateauScheduleSettings


def compute_lr_factor(losses: Sequence[float], schedule: PlateauScheduleSettings) -> float:
    """Replay ``ReduceLROnPlateau``, and return the multiplier of the initial learning rate.

    Args:
        losses: All validation losses so far, oldest first.
        schedule: Provides ``factor``, ``patience`` and ``cooldown``.
    """
    optimizer = torch.optim.SGD([torch.zeros(0)], lr=1.0)
    scheduler = ReduceLROnPlateau(
        optimizer, factor=schedule.factor, patience=schedule.patience, cooldown=schedule.cooldown
    )
    for loss in losses:
        scheduler.step(loss)
    return optimizer.param_groups[0]["lr"]


def find_best_index(losses: Sequence[float]) -> int:
    """Return the index of the lowest loss. The earliest wins a tie."""
    return losses.index(min(losses))


def should_stop(losses: Sequence[float], schedule: PlateauScheduleSettings) -> bool:
    """Return whether ``stop_patience`` losses after the best one exceed it by more than ``stop_margin``.

    Args:
        losses: All validation losses so far, oldest first.
        schedule: Provides ``stop_patience`` and ``stop_margin``.
    """
    best_index = find_best_index(losses)
    threshold = losses[best_index] + schedule.stop_margin
    return sum(loss > threshold for loss in losses[best_index:]) >= schedule.stop_patience
