"""Saving and restoring the state of the trainer."""

import time
from typing import Any, override

import pytorch_lightning as pl
import torch
from torch import Tensor

from uavseg.errors import RunInterruptedError
from uavseg.runs.run import Run
from uavseg.runs.segments import Segment
from uavseg.training.callbacks.history import HistoryRecorder
from uavseg.training.callbacks.preemption import PreemptionHandler
from uavseg.training.checkpoint import Checkpoint, check_plain_state, read_checkpoint, write_checkpoint
from uavseg.training.datamodule import list_validation_steps
from uavseg.training.task import Task
from uavseg.training.trainer import has_user_callbacks

# A validation can be abandoned, so work older than this is saved one step before it.
MAX_UNSAVED_SECONDS = 30


class CheckpointWriter(pl.callbacks.Checkpoint):
    """Saves after each validation, every ``trainer.checkpoint_seconds``, and on a stop request.

    Args:
        run: The stage that is trained.
        segment: The provenance of this process's steps, which is saved with them.
        recorder: Provides the task and the history.
        preemption: Provides the stop request.
    """

    def __init__(
        self, run: Run, segment: Segment, recorder: HistoryRecorder, preemption: PreemptionHandler
    ) -> None:
        self.run = run
        self.segment = segment
        self.recorder = recorder
        self.preemption = preemption
        self.task = recorder.task
        self.history = recorder.history
        self.validation_steps = set(list_validation_steps(self.task))
        self.save_time = time.monotonic()
        self.is_state_checked = False

    @override
    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = self.task.step
        # A checkpoint holds no gradients, and one of a validation step must include that validation.
        if self.task.accumulated_batches or step in self.validation_steps or trainer.should_stop:
            return
        validates_next = step + 1 in self.validation_steps
        # Ranks receive a signal at different times, so they act on it only at steps that they all check.
        is_checked = validates_next or step % self.task.config.trainer.log_every == 0
        if not (is_checked or (self.preemption.is_requested and trainer.world_size == 1)):
            return
        unsaved_seconds = time.monotonic() - self.save_time
        is_due = unsaved_seconds > self.run.config.trainer.checkpoint_seconds or (
            validates_next and unsaved_seconds > MAX_UNSAVED_SECONDS
        )
        should_stop = self.preemption.should_stop(trainer)
        if trainer.strategy.reduce_boolean_decision(is_due, all=False) or should_stop:
            self.save(trainer)
        if should_stop:
            self._raise_interrupted()

    @override
    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.save(trainer)
        if self.preemption.should_stop(trainer):
            self._raise_interrupted()

    @override
    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Save weights that a callback has replaced after the last validation, and drop their old scores."""
        if self.history.best_step is not None or self.run.is_warmup or not has_user_callbacks(trainer):
            return
        checkpoint = read_checkpoint(self.run.checkpoint_file)
        state_dict = self.task.state_dict()
        is_replaced = any(
            not torch.equal(tensor.cpu(), checkpoint.model_state[name]) for name, tensor in state_dict.items()
        )
        if not trainer.strategy.reduce_boolean_decision(is_replaced, all=False):
            return
        self.history.scores = {}
        if trainer.is_global_zero:
            checkpoint.record = self.history
            checkpoint.lightning["state_dict"] = state_dict
            write_checkpoint(self.run.checkpoint_file, checkpoint)
        trainer.strategy.barrier()

    def save(self, trainer: pl.Trainer) -> None:
        """Write ``last.ckpt``, and first ``best.ckpt`` if this step is the best."""
        task = self.task
        history = self.history
        self.recorder.flush(trainer)
        state_dict = task.state_dict()
        if not torch.stack([tensor.isfinite().all() for tensor in state_dict.values()]).all():
            self.recorder.raise_divergence(f"The weights became infinite or NaN by step {task.step}")
        hook_state = self._collect_hook_state(trainer, state_dict)
        if trainer.is_global_zero:
            self.segment["steps"] = [self.segment["steps"][0], task.step]
            self.segment["uses_validation"] = bool(
                history.best_step or history.stopped_at or history.monitored_values
            )
            self.run.save_segment(self.segment)
            optimizer_state = trainer.optimizers[0].state
            named_state = {
                name: optimizer_state[parameter]
                for name, parameter in task.named_parameters()
                if parameter in optimizer_state
            }
            scaler_state = trainer.precision_plugin.state_dict()
            checkpoint = Checkpoint(task.step, state_dict, named_state, scaler_state, history, hook_state)
            if history.best_step == task.step:
                write_checkpoint(self.run.best_checkpoint_file, checkpoint)
            write_checkpoint(self.run.checkpoint_file, checkpoint)
        trainer.strategy.barrier()
        self.save_time = time.monotonic()
        self.recorder.restart_timer()

    def _collect_hook_state(self, trainer: pl.Trainer, state_dict: dict[str, Tensor]) -> dict[str, Any]:
        """Call the checkpoint hooks of the callbacks and the task, as Lightning does."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        states = {callback.state_key: state for callback in callbacks if (state := callback.state_dict())}
        for name, state in states.items():
            check_plain_state(name, state)
        content: dict[str, Any] = {
            "state_dict": state_dict,
            "callbacks": states,
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
        }
        for callback in callbacks:
            callback.on_save_checkpoint(trainer, self.task, content)
        self.task.on_save_checkpoint(content)
        if content["state_dict"] is state_dict:
            del content["state_dict"]
        if not self.is_state_checked:  # Once, as it can hold a copy of the weights.
            check_plain_state("a callback or the task", content)
            self.is_state_checked = True
        return content

    def _raise_interrupted(self) -> None:
        raise RunInterruptedError(
            f"Stopped and saved at step {self.task.step}. The same command resumes there."
        )


class StateRestorer(pl.Callback):
    """Gives the trainer, its optimizer and its callbacks the state of a checkpoint.

    Args:
        task: The task, which already has the checkpoint's weights and step.
        checkpoint: The state to restore. Its tensors are released afterwards.
    """

    def __init__(self, task: Task, checkpoint: Checkpoint) -> None:
        self.task = task
        self.checkpoint = checkpoint

    @override
    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        checkpoint = self.checkpoint
        self._restore_counters(trainer)
        self._restore_optimizer(trainer.optimizers[0])
        if checkpoint.scaler:
            trainer.precision_plugin.load_state_dict(checkpoint.scaler)
        if checkpoint.lightning:
            content = {"state_dict": checkpoint.state_dict} | checkpoint.lightning
            self.task.on_load_checkpoint(content)
            self.task.validations = checkpoint.record.validations
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                callback.on_load_checkpoint(trainer, self.task, content)
                if state := content["callbacks"].get(callback.state_key):
                    callback.load_state_dict(state)
        checkpoint.state_dict = {}
        checkpoint.optimizer = {}
        checkpoint.lightning = {}

    def _restore_counters(self, trainer: pl.Trainer) -> None:
        """Set ``global_step`` and ``current_epoch``, for which Lightning has no setters."""
        step = self.task.step
        epoch_loop = trainer.fit_loop.epoch_loop
        epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
        epoch_loop._batches_that_stepped = step
        epoch_count = sum(validation_step <= step for validation_step in list_validation_steps(self.task))
        trainer.fit_loop.epoch_progress.increment_by(epoch_count)

    def _restore_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        groups = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
        for name, parameter in self.task.named_parameters():
            if parameter in groups and name in self.checkpoint.optimizer:
                step_on_device = bool(groups[parameter].get("fused") or groups[parameter].get("capturable"))
                optimizer.state[parameter] = {
                    key: _move_state(key, value, parameter, step_on_device=step_on_device)
                    for key, value in self.checkpoint.optimizer[name].items()
                }


def _move_state(key: str, value: Any, parameter: Tensor, *, step_on_device: bool) -> Any:
    if not isinstance(value, Tensor) or (key == "step" and not step_on_device):
        return value
    if key == "step" or value.shape != parameter.shape:
        return value.to(parameter.device)
    # The fused kernel reads a parameter and its moments in memory order, so their layouts must agree.
    return torch.empty_like(parameter).copy_(value)
