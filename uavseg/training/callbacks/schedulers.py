"""Stepping learning-rate schedulers so that a run resumes exactly."""

import math
import warnings
from typing import Any, override

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import LRSchedulerConfig

from uavseg.errors import UserError
from uavseg.training.checkpoint import TrainingHistory
from uavseg.training.optimizers import TaskScheduler
from uavseg.training.task import Task


class SchedulerDriver(pl.Callback):
    """Steps the schedulers that have a state, and replays their earlier steps after a resume or a warm-up.

    So no scheduler state is saved, and a stage can have other parameter groups than its warm-up. The
    interval "epoch" means one pass over the training frames. An optimizer that was returned without a
    scheduler gets a ``TaskScheduler``.

    Args:
        task: The task that is trained.
        history: Stores the values that plateau schedulers monitor.
    """

    def __init__(self, task: Task, history: TrainingHistory) -> None:
        self.task = task
        self.history = history
        self.step_schedulers: list[tuple[Any, int]] = []
        self.plateau_configs: list[LRSchedulerConfig] = []
        self.scheduled_step = 0

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        task = self.task
        configs = trainer.lr_scheduler_configs
        if not configs:
            configs = [LRSchedulerConfig(TaskScheduler(trainer.optimizers[0], task), interval="step")]
        images_per_step = task.config.budget.batch * task.batches_per_step
        steps_per_epoch = math.ceil(len(task.data.splits["train"]) / images_per_step)
        trainer.strategy.lr_scheduler_configs = []
        for config in configs:
            if isinstance(config.scheduler, TaskScheduler):
                trainer.strategy.lr_scheduler_configs.append(config)
            elif config.reduce_on_plateau:
                self.plateau_configs.append(config)
                for value in self.history.monitored_values.get(str(config.monitor), ()):
                    task.lr_scheduler_step(config.scheduler, value)
            else:
                interval = steps_per_epoch if config.interval == "epoch" else 1
                self.step_schedulers.append((config.scheduler, config.frequency * interval))

    @override
    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if not self.step_schedulers:
            return
        # A replay steps a scheduler before its optimizer, about which PyTorch warns.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for step in range(self.scheduled_step + 1, self.task.step + 1):
                for scheduler, interval in self.step_schedulers:
                    if step % interval == 0:
                        self.task.lr_scheduler_step(scheduler, None)
        self.scheduled_step = self.task.step

    @override
    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        values = {}
        for config in self.plateau_configs:
            name = str(config.monitor)
            if name not in trainer.callback_metrics:
                raise UserError(
                    f"The scheduler monitors '{name}', which is not logged. "
                    f"Choose from: {', '.join(trainer.callback_metrics)}."
                )
            values[name] = float(trainer.callback_metrics[name])
            self.task.lr_scheduler_step(config.scheduler, values[name])
        for name, value in values.items():
            self.history.monitored_values.setdefault(name, []).append(value)
