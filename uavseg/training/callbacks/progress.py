"""Showing a run's progress."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Any, override

import pytorch_lightning as pl
from rich.progress import Progress

from uavseg.training.task import Task
from uavseg.utils.console import console

logger = logging.getLogger(__name__)

LOG_LINE_INTERVAL_SECONDS = 30


class ProgressReporter(pl.Callback):
    """Shows a bar with the remaining time on a terminal, and otherwise logs a line at intervals.

    Args:
        task: The task that is trained. Only its first rank reports.
        progress_bar: A started display.
    """

    def __init__(self, task: Task, progress_bar: Progress) -> None:
        self.task = task
        self.progress_bar = progress_bar
        self.stage_name = "Warm-up" if task.warmup else "Training"
        self.first_step = task.step

    def track[Item](self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        """Yield items while a second bar counts them.

        Args:
            items: The items to count.
            description: The label of the bar.
            total: The number of items.
        """
        bar_id = self.progress_bar.add_task(description, total=total, visible=self.task.global_rank == 0)
        try:
            for count, item in enumerate(items, start=1):
                # Lightning does not exhaust an iterator whose length it knows.
                self.progress_bar.update(
                    bar_id, completed=count, visible=count < total and self.task.global_rank == 0
                )
                yield item
        finally:
            self.progress_bar.remove_task(bar_id)

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.bar_id = self.progress_bar.add_task(
            self.stage_name,
            total=self.task.last_step,
            completed=self.first_step,
            visible=trainer.is_global_zero,
        )
        self.start_time = time.monotonic()
        self.log_time = self.start_time

    @override
    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        task = self.task
        self.progress_bar.update(self.bar_id, completed=task.step)
        if (
            task.accumulated_batches
            or task.step % self.task.config.trainer.log_every
            or not trainer.is_global_zero
        ):
            return
        description = f"{self.stage_name}, loss {outputs['loss'].item() * task.batches_per_step:.3f}"
        self.progress_bar.update(self.bar_id, description=description)
        now = time.monotonic()
        if not console.is_terminal and now - self.log_time > LOG_LINE_INTERVAL_SECONDS:
            seconds_per_step = (now - self.start_time) / (task.step - self.first_step)
            minutes_left = seconds_per_step * (task.last_step - task.step) / 60
            logger.info(f"{description}, step {task.step} of {task.last_step}, {minutes_left:.1f} min left")
            self.log_time = now

    @override
    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        result = self.task.validations[-1]
        metrics = [
            f"{name} {value:.3f}" for name, value in result.get("figures", {}).items() if value is not None
        ]
        mious = [f"{name} {100 * miou:.1f}" for name, miou in result["miou"].items() if miou is not None]
        label = "val" if metrics else "val mIoU"
        logger.info(f"Step {result['step']}, {label}: {', '.join(metrics or mious)}")
