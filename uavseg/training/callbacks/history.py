"""Recording every step's losses, and logging the learning rate, gradient norm and throughput."""

import time
from collections import Counter
from pathlib import Path
from typing import Any, override

import pytorch_lightning as pl
import torch
from torch import Tensor

from uavseg.errors import DivergenceError
from uavseg.training.checkpoint import TrainingHistory
from uavseg.training.task import Task
from uavseg.training.trainer import has_user_callbacks

TOTAL_LOSS = "loss/total"


class HistoryRecorder(pl.Callback):
    """Fills a ``TrainingHistory``, and stops the run at a value that is not finite.

    Values stay on the device for ``trainer.log_every`` steps, so that no other step waits for the host.

    Args:
        task: The task that is trained.
        history: The history so far, which is updated in place.
        checkpoint_file: Named in the error message of a divergence.
    """

    def __init__(self, task: Task, history: TrainingHistory, checkpoint_file: Path) -> None:
        self.task = task
        self.history = history
        self.checkpoint_file = checkpoint_file
        self.pending: list[tuple[int, str, Tensor]] = []
        self.restart_timer()

    def restart_timer(self) -> None:
        """Exclude the time since the last flush, such as that of a validation, from the training time."""
        self.timer_start = time.monotonic()

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not has_user_callbacks(trainer):  # Only those read the losses between two logging steps.
            self.task.log_interval = self.task.config.trainer.log_every

    @override
    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.restart_timer()

    @override
    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if self.task.step % self.task.config.trainer.log_every:
            return
        gradients = [parameter.grad for parameter in pl_module.parameters() if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if scaler is not None and optimizer.defaults.get("fused"):  # Its gradients are still scaled here.
            norm = norm / scaler.get_scale()
        pl_module.log("train/gradient_norm", norm)
        pl_module.log("train/learning_rate", optimizer.param_groups[0]["lr"])

    @override
    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        task = self.task
        step_index = (task.batch_index - 1) // task.batches_per_step
        for name, value in outputs.items():
            if name == "loss":  # Lightning has divided it by the number of accumulated batches.
                self.pending.append((step_index, TOTAL_LOSS, value * task.batches_per_step))
            else:
                self.pending.append((step_index, name, value))
        if task.accumulated_batches or task.step % self.task.config.trainer.log_every:
            return
        image_count = (task.step - self.pending[0][0]) * task.batches_per_step * task.config.budget.batch
        pl_module.log("train/images_per_second", image_count / self.flush(trainer))
        self._record_row(trainer, is_validation=False)

    @override
    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.flush(trainer)

    @override
    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._record_row(trainer, is_validation=True)

    def flush(self, trainer: pl.Trainer) -> float:
        """Move the pending values into the history, and return the seconds that their steps took.

        Raises:
            DivergenceError: A value is infinite or NaN.
        """
        if not self.pending:
            return 0.0
        keys = [(step_index, name) for step_index, name, _ in self.pending]
        stacked = torch.stack([value.float() for _, _, value in self.pending])
        values = trainer.strategy.reduce(stacked, reduce_op="mean").cpu()
        self.pending = []
        seconds = time.monotonic() - self.timer_start
        self.history.seconds += seconds
        self.restart_timer()
        self._check_finite(keys, values)

        batch_counts = Counter(keys)
        means = dict.fromkeys(keys, 0.0)
        for key, value in zip(keys, values.tolist(), strict=True):
            means[key] += value / batch_counts[key]
        curves = self.history.history
        for (step_index, name), mean in means.items():
            if name not in curves:
                curves[name] = torch.full((self.task.config.budget.steps,), torch.nan)
            curves[name][step_index] = mean
        return seconds

    def raise_divergence(self, problem: str) -> None:
        """Raise a ``DivergenceError`` that begins with ``problem``."""
        saved_state = "Nothing was saved"
        if self.checkpoint_file.exists():
            saved_state = f"{self.checkpoint_file} holds the last good state"
        raise DivergenceError(
            f"{problem}. {saved_state}. Lower schedule.learning_rate, or set trainer.precision=float32."
        )

    def _check_finite(self, keys: list[tuple[int, str]], values: Tensor) -> None:
        invalid = [
            key for key, is_finite in zip(keys, values.isfinite().tolist(), strict=True) if not is_finite
        ]
        if not invalid:
            return
        first_index = invalid[0][0]
        names = [name for step_index, name in invalid if step_index == first_index and name != TOTAL_LOSS]
        culprits = ", ".join(dict.fromkeys(names)) or TOTAL_LOSS
        self.raise_divergence(f"{culprits} became infinite or NaN at step {first_index + 1}")

    def _record_row(self, trainer: pl.Trainer, *, is_validation: bool) -> None:
        if not self.task.warmup:
            return
        row = {
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/") == is_validation
        }
        self.history.logged_rows.append(row | {"step": self.task.step})
