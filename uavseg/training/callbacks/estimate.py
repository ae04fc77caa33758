"""Estimating a run's duration from its first steps."""

import logging
import time
from typing import Any, override

import pytorch_lightning as pl
import torch

from uavseg.runs.duration import describe_shorter_run, format_duration
from uavseg.training.task import Task
from uavseg.utils.device import get_device_model

logger = logging.getLogger(__name__)

# These include compilation, autotuning and the start of the loader processes.
UNTIMED_STEPS = 2
MAX_TIMED_STEPS = 20
MAX_TIMED_SECONDS = 10


class DurationEstimator(pl.Callback):
    """Logs the remaining time once. It only reads the clock, so it cannot change the weights.

    Args:
        task: The task that is trained. Only its first rank reports.
        eager_steps: The steps that precede the compiled ones, and are not timed either.
    """

    def __init__(self, task: Task, eager_steps: int = 0) -> None:
        self.task = task
        self.first_step = task.step
        remaining_steps = task.last_step - task.step
        self.start_step = task.step + min(eager_steps + UNTIMED_STEPS, remaining_steps - 1)
        self.end_step = self.start_step + max(1, min(MAX_TIMED_STEPS, remaining_steps // 10))
        self.is_reported = False

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.start_time = time.monotonic()

    @override
    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.validation_start_time = time.monotonic()

    @override
    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Exclude the preceding validation and checkpoint from the timed steps."""
        if hasattr(self, "validation_start_time"):
            self.start_time += time.monotonic() - self.validation_start_time

    @override
    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        task = self.task
        if self.is_reported or task.accumulated_batches or not trainer.is_global_zero:
            return
        if task.step <= self.start_step:
            self.start_time = self._read_clock()
        elif task.step >= self.end_step or time.monotonic() - self.start_time > MAX_TIMED_SECONDS:
            self.is_reported = True
            self._report((self._read_clock() - self.start_time) / (task.step - self.start_step))

    def _read_clock(self) -> float:
        if self.task.device.type != "cpu":
            torch.accelerator.synchronize(self.task.device)
        return time.monotonic()

    def _report(self, step_seconds: float) -> None:
        task = self.task
        total_steps = task.config.budget.steps
        remaining_steps = task.last_step - self.first_step
        estimate = f"{format_duration(step_seconds * remaining_steps)} for {remaining_steps:,} steps"
        if task.warmup:
            run_duration = format_duration(step_seconds * (total_steps - self.first_step))
            estimate += f" of warm-up, and at that speed {run_duration} for the whole run,"
        logger.info(f"Time estimate: {estimate} on {get_device_model(task.device)}, without validation.")
        if alternative := describe_shorter_run(task.config, step_seconds * total_steps):
            logger.info(alternative)
