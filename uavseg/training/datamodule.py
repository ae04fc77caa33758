"""The loaders of a task."""

import math
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from uavseg.evaluation.frames import EvaluationFrame
from uavseg.training.task import Task
from uavseg.training.validation import FrameWrapper, list_scored_indices, read_frames


@dataclass(frozen=True)
class DistributedStepBatchSampler:
    """Yields, for each batch of a run, the indices of the crops that one rank trains on."""

    batch_indices: range
    batch_size: int
    rank: int
    world_size: int

    def __len__(self) -> int:
        return len(self.batch_indices)

    def __iter__(self) -> Iterator[list[int]]:
        for batch_index in self.batch_indices:
            first = batch_index * self.batch_size
            yield list(range(first + self.rank, first + self.batch_size, self.world_size))


@dataclass(frozen=True)
class FrameLoader:
    """Yields one rank's frames of a split.

    DDP synchronizes in the first step of an evaluation, so empty batches pad all ranks to one length.
    """

    task: Task
    split: str
    wrap_frames: FrameWrapper

    def __len__(self) -> int:
        return math.ceil(len(list_scored_indices(self.task, self.split)) / self.task.trainer.world_size)

    def __iter__(self) -> Iterator[EvaluationFrame | tuple[()]]:
        trainer = self.task.trainer
        indices = list_scored_indices(self.task, self.split)[trainer.global_rank :: trainer.world_size]
        frames = read_frames(self.task, self.split, indices)
        yield from self.wrap_frames(frames, f"Scoring {self.split}", len(indices))
        yield from repeat((), len(self) - len(indices))


class TaskDataModule(pl.LightningDataModule):
    """The training crops and the evaluation frames of a task.

    An epoch is the steps from one validation to the next, and continues from ``task.step``.

    Args:
        task: The task that is trained.
        wrap_frames: Reports the progress over evaluation frames.
    """

    def __init__(self, task: Task, wrap_frames: FrameWrapper | None = None) -> None:
        super().__init__()
        self.task = task
        self.wrap_frames = wrap_frames or _pass_frames

    def setup(self, stage: str) -> None:
        """Make the trainer request each epoch's loader, as epochs can differ in length."""
        if self.trainer is not None:
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def train_dataloader(self) -> DataLoader[Any]:
        """Return the batches up to the next validation; none if the stage is complete."""
        task = self.task
        end_step = next((step for step in list_validation_steps(task) if step > task.step), task.step)
        worker_count = task.config.trainer.workers
        if worker_count is None:
            spare_cores = pl.utilities.suggested_max_num_workers(task.config.trainer.devices)
            worker_count = 0 if task.device.type == "cpu" else min(task.MAX_DEFAULT_WORKERS, spare_cores)
        return build_train_loader(
            task, range(task.batch_index, end_step * task.batches_per_step), worker_count
        )

    def val_dataloader(self) -> FrameLoader:
        """Return the frames of val that the budget scores."""
        return FrameLoader(self.task, "val", self.wrap_frames)

    def test_dataloader(self) -> FrameLoader:
        """Return the frames of the test split that the budget scores."""
        return FrameLoader(self.task, "test", self.wrap_frames)


def list_validation_steps(task: Task) -> list[int]:
    """Return the steps after which the run validates, up to the last step of the task's stage."""
    config = task.config
    count = config.budget.validations
    steps = {round(config.budget.steps * number / count) for number in range(1, count + 1)}
    steps |= {config.warmup_steps, task.last_step}
    return sorted(step for step in steps if 0 < step <= task.last_step)


def build_train_loader(task: Task, batch_indices: range, worker_count: int = 0) -> DataLoader[Any]:
    """Build a loader of this rank's part of some batches.

    Args:
        task: Provides the crops.
        batch_indices: The batches, counted from the start of the run.
        worker_count: The number of loader processes.
    """
    world_size = 1 if task._trainer is None else task.trainer.world_size
    sampler = DistributedStepBatchSampler(
        batch_indices, task.config.budget.batch, task.global_rank, world_size
    )
    return DataLoader(
        task.get_train_dataset(),
        batch_sampler=sampler,
        num_workers=worker_count,
        pin_memory=task.device.type == "cuda",
        worker_init_fn=_ignore_signals,
        generator=torch.Generator(),  # The loader must not draw its seed from the global generator.
    )


def _pass_frames(
    frames: Iterable[EvaluationFrame], description: str, total: int
) -> Iterable[EvaluationFrame]:
    return frames


def _ignore_signals(_worker_index: int) -> None:
    """Keep loader processes alive after Ctrl-C, or the trainer would fail before it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
