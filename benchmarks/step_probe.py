"""A callback that times one stage of ``uavseg train``: first its eager steps, then its compiled ones.

It reports to ``benchmarks.step`` and waits after each phase, so that several runs can start and compile at
the same time, while each has the GPU to itself when it is timed.
"""

import time
from collections.abc import Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any, override

import pytorch_lightning as pl
import torch
from torch.profiler import ProfilerActivity, profile

from uavseg.training.callbacks.compilation import CHECKED_BATCH_COUNT
from uavseg.training.task import Task

PAPER_STEPS_PER_VALIDATION = 3000


def count_probe_steps(window_steps: int) -> int:
    """Return the length of a probed stage, which has five windows and the steps that compile."""
    return 5 * window_steps + CHECKED_BATCH_COUNT + 1


class StepProbe(pl.Callback):
    """Sends a dictionary of measurements at the end of each phase.

    Args:
        descriptor: The file descriptor of the connection to the benchmark.
        warmup: Whether to probe the warm-up, or else the stage after it.
        window_steps: The steps of a timed window. As many precede it, to drain the prefetched batches.
    """

    def __init__(self, descriptor: int, warmup: bool, window_steps: int) -> None:
        self.descriptor = descriptor
        self.warmup = warmup
        self.window_steps = window_steps
        self.phases: Iterator[None] = iter(())

    @override
    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        assert isinstance(pl_module, Task)
        if pl_module.warmup == self.warmup:
            pl_module.log_interval = pl_module.config.trainer.log_every  # As without a user's callback.
            self.phases = self._run_phases(pl_module)
        next(self.phases, None)

    @override
    def on_train_batch_end(self, *_: Any) -> None:
        next(self.phases, None)

    @override
    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        next(self.phases, None)

    def _run_phases(self, task: Task) -> Iterator[None]:
        """Yield to let one step run, and finally to let the validation and the checkpoint run."""
        connection = Connection(self.descriptor)

        def report(**measurements: float) -> None:
            connection.send(measurements)
            connection.recv()

        step_runner = task.step_runner
        task.step_runner = None
        report()

        seconds, peak_bytes = yield from self._time_steps(task)
        torch.cuda.empty_cache()
        report(eager_seconds=seconds, eager_bytes=peak_bytes)

        task.step_runner = step_runner
        start_time = _read_clock(task)
        yield from [None] * (CHECKED_BATCH_COUNT + 1)
        report(compile_seconds=_read_clock(task) - start_time)

        seconds, peak_bytes = yield from self._time_steps(task)
        report(compiled_seconds=seconds, compiled_bytes=peak_bytes, is_compiled=task.step_runner is not None)

        # The profiler slows the host, so the steps' wall time is that of the window before.
        step_busy_seconds, _ = yield from _profile_device(task, self.window_steps)
        validation_busy_seconds, validation_seconds = yield from _profile_device(task, 1)
        busy_seconds = step_busy_seconds / self.window_steps * PAPER_STEPS_PER_VALIDATION
        total_seconds = seconds * PAPER_STEPS_PER_VALIDATION + validation_seconds
        report(busy_fraction=min(1, (busy_seconds + validation_busy_seconds) / total_seconds))

    def _time_steps(self, task: Task) -> Generator[None, None, tuple[float, int]]:
        """Return the seconds of a step, and the peak reserved memory, which includes a CUDA graph's."""
        yield from [None] * self.window_steps
        is_cuda = task.device.type == "cuda"
        if is_cuda:
            torch.cuda.empty_cache()  # cuDNN's algorithm search has reserved all free memory.
            torch.cuda.reset_peak_memory_stats()
        start_time = _read_clock(task)
        yield from [None] * self.window_steps
        seconds = (_read_clock(task) - start_time) / self.window_steps
        return seconds, torch.cuda.max_memory_reserved() if is_cuda else 0


def _profile_device(task: Task, yield_count: int) -> Generator[None, None, tuple[float, float]]:
    """Return the seconds in which the GPU worked, and the wall time."""
    activity = ProfilerActivity.CUDA if task.device.type == "cuda" else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiler:
        start_time = _read_clock(task)
        yield from [None] * yield_count
        seconds = _read_clock(task) - start_time
    events = profiler.profiler.kineto_results.events()
    device_events = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    return sum(event.duration_ns() for event in device_events) / 1e9, seconds


def _read_clock(task: Task) -> float:
    if task.device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
