"""Selecting the weights that become the model."""

import logging
from typing import override

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping

from uavseg.training.checkpoint import TrainingHistory
from uavseg.training.task import Task

logger = logging.getLogger(__name__)


class ModelSelector(pl.callbacks.Checkpoint):
    """Records which validation is the best, and where the run stops early.

    The task decides, or else an ``EarlyStopping`` callback. Without either, the last weights are the model.
    As a ``Checkpoint``, this runs after the callbacks that can stop the run.

    Args:
        task: The task that is trained.
        history: Updated in place.
    """

    def __init__(self, task: Task, history: TrainingHistory) -> None:
        self.task = task
        self.history = history

    @override
    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        task = self.task
        history = self.history
        is_best = self._is_best(trainer)
        if is_best is None or is_best:
            history.scores = {"val": task.scores["val"]}
        if is_best:
            history.best_step = task.step
        # Other runs continue from a warm-up, so it always reaches its last step.
        if trainer.should_stop and task.step < task.last_step and not task.warmup:
            history.stopped_at = task.step
            task.last_step = task.step
            if trainer.is_global_zero:
                reason = "" if history.best_step is None else f": no better since step {history.best_step}"
                logger.info(f"Stopping early at step {task.step}{reason}.")

    def _is_best(self, trainer: pl.Trainer) -> bool | None:
        if self.task.decision is not None:
            return self.task.decision.is_best
        early_stopping = trainer.early_stopping_callback
        if isinstance(early_stopping, EarlyStopping) and not self.task.warmup:
            return early_stopping.wait_count == 0
        return None
