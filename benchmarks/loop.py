"""The cost of the training loop: Lightning, our callbacks and the loggers.

It is a step's wall time minus the time inside the loader, the loss, the backward pass and the optimizer, so
the noise of those does not enter. The arguments are further overrides.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.report import BenchmarkTable
from uavseg.runs.composition import compose_run
from uavseg.training.job import train_stage
from uavseg.utils.device import describe_hardware

TARGET = "3%"
COMMON_OVERRIDES = ["dataset=synthetic", "budget=quick", "budget.validation_images=1", "trainer.device=cpu"]
# Each run covers whole logging intervals after its first. Its last two steps, which can save, are not timed.
CASES = {
    "Real-time detector": ["recipe=realtime", "budget.steps=253"],
    "MobileNetV3 alone": [
        "recipe=student_only",
        "student=mobilenetv3_narrow",
        "student.pretrained=false",
        "budget.steps=33",
    ],
    "MEKD, online": ["recipe=mekd", "schedule=direct", "budget.batch=2", "budget.steps=33"],
}
COMPUTE_FUNCTIONS = (
    "torch.utils.data.dataloader._BaseDataLoaderIter.__next__",
    "uavseg.training.task.Task.compute_loss",
    "torch.Tensor.backward",
)


class StepClock:
    """Records, at the start of each step, the wall time and the compute time so far."""

    def __init__(self) -> None:
        self.compute_seconds = 0.0
        self.samples: list[tuple[float, float]] = []

    def time_calls(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function so that its calls count as compute time."""

        def call(*arguments: Any, **options: Any) -> Any:
            start_time = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                self.compute_seconds += time.perf_counter() - start_time

        return call


def measure_loop(overrides: list[str]) -> tuple[float, float]:
    """Return the mean seconds of a step, and those of them that the loop takes."""
    clock = StepClock()
    update_weights = clock.time_calls(torch.optim.AdamW.step)

    def step_optimizer(optimizer: torch.optim.Optimizer, closure: Callable[[], Any]) -> Any:
        clock.samples.append((time.perf_counter(), clock.compute_seconds))
        loss = closure()
        update_weights(optimizer)
        return loss

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        run = compose_run([*COMMON_OVERRIDES, f"runs_dir={directory}", *overrides])
        for path in COMPUTE_FUNCTIONS:
            stack.enter_context(patch(path, clock.time_calls(resolve_name(path))))
        stack.enter_context(patch("torch.optim.AdamW.step", step_optimizer))
        train_stage(run)
    samples = clock.samples[run.config.trainer.log_every : -2]
    wall_times, compute_times = zip(*samples, strict=True)
    step_seconds = (wall_times[-1] - wall_times[0]) / (len(samples) - 1)
    return step_seconds, step_seconds - (compute_times[-1] - compute_times[0]) / (len(samples) - 1)


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the table of the loop's cost, with the default offline W&B logger."""
    rows = []
    for name, overrides in CASES.items():
        step_seconds, loop_seconds = measure_loop([*overrides, *arguments])
        fraction = loop_seconds / step_seconds
        rows.append(
            [name, f"{1000 * step_seconds:.1f}", f"{1000 * loop_seconds:.2f}", f"{fraction:.1%}", TARGET]
        )
    columns = ["Run", "Step (ms)", "Loop (ms)", "Fraction", "Target"]
    yield BenchmarkTable("loop", "The training loop", describe_hardware(torch.device("cpu")), columns, rows)
