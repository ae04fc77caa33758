"""Training one stage with Lightning, from wherever it last stopped."""

import logging
import multiprocessing
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytorch_lightning as pl
import torch
from hydra.utils import get_class
from pytorch_lightning.loggers import Logger
from timm.layers import convert_sync_batchnorm

from uavseg.config import Config
from uavseg.data.preparation import PreparedData
from uavseg.errors import UserError, truncate_message, wrap_config_errors
from uavseg.evaluation.frames import EvaluationFrame
from uavseg.runs.provenance import get_component_states
from uavseg.runs.run import Run
from uavseg.runs.segments import create_segment
from uavseg.training.callbacks.checkpoint import CheckpointWriter, StateRestorer
from uavseg.training.callbacks.compilation import CHECKED_BATCH_COUNT, StepCompiler, should_compile
from uavseg.training.callbacks.estimate import DurationEstimator
from uavseg.training.callbacks.history import HistoryRecorder
from uavseg.training.callbacks.preemption import PreemptionHandler
from uavseg.training.callbacks.progress import ProgressReporter
from uavseg.training.callbacks.schedulers import SchedulerDriver
from uavseg.training.callbacks.selection import ModelSelector
from uavseg.training.checkpoint import Checkpoint, TrainingHistory, read_checkpoint
from uavseg.training.compilation.batch_norm import make_sync_batch_norms_traceable
from uavseg.training.datamodule import TaskDataModule
from uavseg.training.depthwise import keep_dilated_depthwise_in_float32
from uavseg.training.loggers import replay_rows
from uavseg.training.task import Task
from uavseg.training.trainer import build_callbacks, build_trainer, select_hardware
from uavseg.utils.console import create_progress_bar
from uavseg.utils.device import disable_malloc_trim, format_dtype

logger = logging.getLogger(__name__)


def build_task(run: Run, data: PreparedData, *, config: Config | None = None) -> Task:
    """Build the task that ``loss.task`` names, with random weights.

    Args:
        run: The stage to train.
        data: Its decoded data set.
        config: Settings to use in place of the run's.
    """
    config = config or run.config
    with wrap_config_errors("loss or an expert", "loss.* and expert.*"):
        return get_class(config.loss.task)(config, data, warmup=run.is_warmup)


def create_task(run: Run) -> Task:
    """Build a task for a user's own trainer, with the weights from which the stage starts or resumes.

    A stage's warm-up and teacher must be finished.
    """
    unfinished = [str(stage.directory) for stage in run.dependencies if not stage.is_finished]
    if unfinished:
        raise UserError(f"This run continues from {' and '.join(unfinished)}. Train that stage first.")
    task = build_task(run, run.prepare_data())
    restore_task(task, run)
    task.to(memory_format=torch.channels_last)
    return task


def restore_task(task: Task, run: Run) -> Checkpoint:
    """Give a task its own last state, or else the warm-up's, or else its initial weights.

    Args:
        task: A task with random weights, which is changed in place.
        run: The stage to train.

    Returns:
        The rest of that state, for the trainer.
    """
    if run.checkpoint_file.exists():
        checkpoint = read_checkpoint(run.checkpoint_file)
        with _explain_mismatch(run.checkpoint_file):
            task.load_state_dict(checkpoint.state_dict)
    elif run.warmup is not None:
        checkpoint = read_checkpoint(run.warmup.checkpoint_file)
        checkpoint.lightning = {}  # Callbacks start anew in each stage.
        initial_terms = task.extra_terms.state_dict(prefix="extra_terms.")
        with _explain_mismatch(run.warmup.checkpoint_file):
            task.load_warmup_state(initial_terms | checkpoint.state_dict)
    else:
        checkpoint = Checkpoint()
        task.load_initial_weights()
    task.restore_progress(checkpoint.step, checkpoint.record.validations)
    task.last_step = checkpoint.record.stopped_at or task.last_step
    return checkpoint


def load_final_weights(task: Task, run: Run, history: TrainingHistory) -> None:
    """Load the weights that become the model: the best ones, or else the last.

    Args:
        task: The task, which is changed in place.
        run: A stage that has reached its last step.
        history: Its history, which gets the step and the scores of the best weights.
    """
    if history.best_step is None:
        task.load_state_dict(read_checkpoint(run.checkpoint_file).model_state)
        return
    # After a kill, this file can be ahead of the checkpoint that was resumed, so its own history counts.
    best = read_checkpoint(run.best_checkpoint_file)
    history.best_step = best.step
    history.scores = best.record.scores
    task.load_state_dict(best.model_state)
    if best.record.validations:  # Restores what that validation fitted, such as a calibration.
        task.update_from_validation(best.record.validations)


def fit(task: Task, run: Run, loggers: Sequence[Logger] = ()) -> TrainingHistory:
    """Train a task to the end of its stage, leave it with the final weights, and score those.

    Args:
        task: A task with random weights.
        run: The stage to train.
        loggers: The loggers of this process. Only the first rank has any.
    """
    checkpoint = restore_task(task, run)
    history = checkpoint.record
    if run.checkpoint_file.exists():
        logger.info(f"Resuming at step {task.step} of {run.config.budget.steps}.")
    else:
        replay_rows(loggers, history.logged_rows)
    device, dtype = select_hardware(run.config)
    _prepare_for_device(task, device)

    is_compiled = should_compile(task, device)
    precision = format_dtype(dtype)
    segment = create_segment(run, task.step, precision, winograd=task.uses_winograd(device, dtype))
    recorder = HistoryRecorder(task, history, run.checkpoint_file)
    preemption = PreemptionHandler(run.config.trainer.world_size)
    with create_progress_bar() as progress_bar, _silence_lightning(), _explain_failure(task, run, device):
        progress = ProgressReporter(task, progress_bar)
        callbacks: list[pl.Callback] = [
            StateRestorer(task, checkpoint),
            SchedulerDriver(task, history),
            recorder,
            progress,
            DurationEstimator(task, CHECKED_BATCH_COUNT if is_compiled else 0),
            *([StepCompiler(task)] if is_compiled else []),
            *build_callbacks(run.config),
            preemption,
            ModelSelector(task, history),
            CheckpointWriter(run, segment, recorder, preemption),
        ]

        def wrap_frames(
            frames: Iterable[EvaluationFrame], description: str, total: int
        ) -> Iterable[EvaluationFrame]:
            return preemption.abort_on_timeout(progress.track(frames, description, total))

        trainer = build_trainer(task, run, callbacks, loggers)
        datamodule = TaskDataModule(task, wrap_frames)
        if task.step < task.last_step:
            trainer.fit(task, datamodule=datamodule)
        if not run.is_warmup:
            load_final_weights(task, run, history)
            if "val" not in history.scores:
                trainer.validate(task, datamodule=datamodule, verbose=False)
                history.scores["val"] = task.scores["val"]
            if "test" in task.data.splits:
                trainer.test(task, datamodule=datamodule, verbose=False)
                history.scores["test"] = task.scores["test"]
    return history


def synchronize_batch_norms(network: torch.nn.Module) -> None:
    """Convert in place. Lightning's ``sync_batchnorm`` would drop the activations inside timm's layers."""
    convert_sync_batchnorm(network)
    make_sync_batch_norms_traceable(network)


def _prepare_for_device(task: Task, device: torch.device) -> None:
    if device.type == "cpu":
        disable_malloc_trim()
        keep_dilated_depthwise_in_float32(task)
    if sys.platform == "linux":
        # A loader process ends when its parent does, and by default that would be a fork server.
        multiprocessing.set_start_method("fork", force=True)
    if task.config.trainer.world_size > 1 and device.type == "cuda":
        synchronize_batch_norms(task)
    task.to(memory_format=torch.channels_last)


@contextmanager
def _silence_lightning() -> Iterator[None]:
    """Hide its advice on workers, idle GPUs and modules in evaluation mode, which are deliberate choices."""
    for library in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        yield


@contextmanager
def _explain_failure(task: Task, run: Run, device: torch.device) -> Iterator[None]:
    """Attribute a failure of unchanged code in the first step to the settings."""
    try:
        yield
    except SystemExit:  # Lightning's response to a signal that arrives before the first step.
        raise KeyboardInterrupt from None
    except Exception:
        # Edited or third-party code can fail by itself, and so can another device's driver.
        is_edited = any("hash" in state for state in get_component_states(run.components).values())
        if task.step > 0 or device.type != "cpu" or is_edited:
            raise
        with wrap_config_errors("first step", "student.*, expert.*, loss.* and callbacks.*"):
            raise


@contextmanager
def _explain_mismatch(checkpoint_file: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            f"{checkpoint_file} does not fit the networks of this run ({truncate_message(error)}). "
            "If their code has changed, add stale=retrain. Otherwise move the file away."
        ) from error
