"""Switching a stage to compiled steps once they have matched eager ones, and back if they fail."""

import logging
import re
import time
from typing import override

import pytorch_lightning as pl
import torch

from uavseg.errors import truncate_message
from uavseg.training.compilation.check import StepCheck, StepSample
from uavseg.training.compilation.graph import StepGraph, use_compiler_cache
from uavseg.training.compilation.state import copy_to_host, find_assigned_attributes, list_attributes
from uavseg.training.task import Batch, StepOutput, Task

logger = logging.getLogger(__name__)

# PyTorch warms a CUDA graph up in its first call and records it in the second, so two of these are replays.
CHECKED_BATCH_COUNT = 4
# Compiling takes a minute or two, and saves some tens of milliseconds for each batch.
MIN_AUTO_BATCH_COUNT = 3000
CACHE_DIRECTORY_NAME = "compiled"


def should_compile(task: Task, device: torch.device) -> bool:
    """Return whether ``trainer.compile`` selects compiled steps for the rest of a stage.

    Args:
        task: The task, at the step from which it continues.
        device: The device that it trains on.
    """
    setting = task.config.trainer.compile
    if setting != "auto":
        return setting
    batch_count = (task.last_step - task.step) * task.batches_per_step
    return device.type == "cuda" and batch_count >= MIN_AUTO_BATCH_COUNT


class StepCompiler(pl.Callback):
    """Runs the task's steps: the first ones eagerly, as samples for the check, and the others compiled.

    The optimizer stays outside the graph, so Lightning's clipping, scaling and hooks work as they do eagerly.

    Args:
        task: The task that is trained.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.samples: list[StepSample] = []
        self.graph: StepGraph | None = None

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.parameters = list(self.task.parameters())
        self.task.step_runner = self.run_step

    @override
    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.task.zero_grad()
        self._release_graph()

    @override
    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        self.task.step_runner = None

    def run_step(self, batch: Batch) -> StepOutput:
        """Compute the loss of a prepared batch."""
        if self.graph is None:
            if len(self.samples) < CHECKED_BATCH_COUNT:
                return self._run_sample_step(batch)
            self._compile_graph()
        if self.graph is not None:
            self._detach_gradients()
            try:
                return self.graph(batch)
            except RuntimeError as error:
                self._fall_back(_describe_error(error))
        return self.task.compute_loss(batch)

    def _run_sample_step(self, batch: Batch) -> StepOutput:
        task = self.task
        self.samples.append(StepSample(batch, copy_to_host(dict(task.named_parameters()))))
        attributes = list_attributes(task)
        output = task.compute_loss(batch)
        # The first step may initialize attributes. A later assignment is state that a replay would corrupt.
        assigned_names = find_assigned_attributes(attributes, list_attributes(task))
        problem = None
        if assigned_names and len(self.samples) > 1:
            problem = f"it assigns {assigned_names[0]}, which should be a buffer that is updated in place"
        self._fall_back_on_any_rank(problem)
        return output

    def _compile_graph(self) -> None:
        task = self.task
        self._log(logging.INFO, "Compiling the training step, which can take a few minutes.")
        start_time = time.monotonic()
        try:
            use_compiler_cache(task.config.cache_dir / CACHE_DIRECTORY_NAME)
            torch.compiler.reset()  # Forgets the graph of a stage that was interrupted in this process.
            check = StepCheck(task, self.samples)
            torch.cuda.empty_cache()
            self.graph = StepGraph(task)
            difference = check.find_difference(self.graph)
            problem = difference and f"it does not match the eager step: {difference}"
        except Exception as error:  # Whatever the compiler raises, the eager step has worked.
            problem = _describe_error(error)
        self.samples = []
        self._fall_back_on_any_rank(problem)
        if self.graph is not None:
            seconds = time.monotonic() - start_time
            self._log(logging.INFO, f"Compiled in {seconds:.0f} s. The results match those of eager steps.")

    def _detach_gradients(self) -> None:
        """Leave no gradient in the memory of a CUDA graph, which the next replay overwrites."""
        accumulated_batches = self.task.accumulated_batches
        if accumulated_batches > 1:  # The gradients are the copies already.
            return
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone() if accumulated_batches else None

    def _fall_back_on_any_rank(self, problem: str | None) -> None:
        if self.task.trainer.strategy.reduce_boolean_decision(problem is not None, all=False):
            self._fall_back(problem or "it failed on another rank")

    def _fall_back(self, problem: str) -> None:
        self._log(
            logging.WARNING,
            f"Training continues without a compiled step, because {problem.rstrip('.')}. "
            "Set trainer.compile=false to skip the attempt.",
        )
        self._release_graph()

    def _release_graph(self) -> None:
        self.task.step_runner = None
        self.samples = []
        if self.graph is not None:
            self.graph = None
            torch.compiler.reset()
            torch.cuda.empty_cache()

    def _log(self, level: int, message: str) -> None:
        if self.task.global_rank == 0:
            logger.log(level, message)


def _describe_error(error: Exception) -> str:
    if "fail_on_recompile" in str(error):
        guard = re.search(r"guard failure.*?\d+/\d+: ([^#\n]+)", str(error), flags=re.DOTALL)
        detail = f" (it was compiled for {guard[1].strip()})" if guard else ""
        return f"it reads a Python value that changes between steps{detail}"
    return f"compiling failed ({type(error).__name__}: {truncate_message(error)})"
