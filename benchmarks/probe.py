"""Timing the steps of one stage of ``uavseg train``, in a new process.

Heavy modules are imported inside the functions, so that the process starts as the real command does.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, NoReturn
from unittest.mock import patch

import psutil

WARMUP_STAGE = "Warm-up"
DISTILLATION_STAGE = "Distillation"
SINGLE_STAGE = "Single stage"


@dataclass
class StageCost:
    """The measurements of one training stage.

    Attributes:
        name: ``WARMUP_STAGE``, ``DISTILLATION_STAGE`` or ``SINGLE_STAGE``.
        images_per_second: The throughput over the timed steps.
        startup_seconds: The time from the start of the process to the first step.
        peak_bytes: On a CPU, the peak memory that the steps added to the process. On CUDA, the peak in use.
        gpu_utilization: The fraction of the time in which the GPU computed, or None on a CPU.
    """

    name: str
    images_per_second: float
    startup_seconds: float
    peak_bytes: int
    gpu_utilization: float | None


def measure_stages(
    overrides: Sequence[str], *, is_baseline: bool, untimed_steps: int, timed_steps: int
) -> Iterator[StageCost]:
    """Yield the cost of each stage of a run.

    Args:
        overrides: The overrides of ``uavseg train``.
        is_baseline: Whether to disable the optimizations; see :mod:`benchmarks.baseline`.
        untimed_steps: The steps to run before the timing starts.
        timed_steps: The steps to time.
    """
    step_count = 4 * (untimed_steps + timed_steps + 1)  # The paper's warm-up must contain the timed steps.
    with tempfile.TemporaryDirectory() as runs_directory:
        limits = ["budget.validations=1", "budget.validation_images=1", "budget.validation_side=64"]
        request = {
            "overrides": [*overrides, f"budget.steps={step_count}", *limits, f"runs_dir={runs_directory}"],
            "is_baseline": is_baseline,
            "untimed_steps": untimed_steps,
            "timed_steps": timed_steps,
        }
        command = [sys.executable, "-m", "benchmarks.probe", json.dumps(request)]
        # Each process trains the first stage that is unfinished, so the same command is repeated.
        while True:
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode:
                raise RuntimeError(f"Training failed with exit code {process.returncode}:\n{process.stderr}")
            cost = StageCost(**json.loads(process.stdout))
            yield cost
            if cost.name != WARMUP_STAGE:
                return


class _StepTimer:
    """Times a range of steps. A warm-up then runs to its end, because the next stage needs its weights."""

    def __init__(self, untimed_steps: int, timed_steps: int) -> None:
        self._untimed_steps = untimed_steps
        self._timed_steps = timed_steps
        self._step = 0
        self._cost: StageCost | None = None

    def record_step_start(self, task: Any) -> None:
        if self._step == 0:
            self._startup_seconds = time.time() - psutil.Process().create_time()
            self._initial_resident_bytes = psutil.Process().memory_info().rss
        if self._step == self._untimed_steps:
            self._start_timing(task)
        elif self._step == self._untimed_steps + self._timed_steps:
            self._stop_timing(task)
            if not task.warmup:
                self.print_cost_and_exit()
        self._step += 1

    def print_cost_and_exit(self) -> NoReturn:
        assert self._cost is not None, "The stage has too few steps to be timed."
        print(json.dumps(asdict(self._cost)), flush=True)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        os._exit(0)

    def _start_timing(self, task: Any) -> None:
        import torch

        if task.device.type == "cuda":
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()  # cuDNN's algorithm search has used all free memory.
            self._profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            self._profiler.start()
        self._start_time = time.perf_counter()

    def _stop_timing(self, task: Any) -> None:
        import torch

        if task.device.type == "cuda":
            torch.cuda.synchronize()
            seconds = time.perf_counter() - self._start_time
            self._profiler.stop()
            gpu_microseconds = sum(event.self_device_time_total for event in self._profiler.key_averages())
            gpu_utilization = gpu_microseconds / 1e6 / seconds
            peak_bytes = torch.cuda.max_memory_allocated()
        else:
            seconds = time.perf_counter() - self._start_time
            gpu_utilization = None
            peak_bytes = _get_peak_resident_bytes() - self._initial_resident_bytes
        images_per_second = self._timed_steps * task.config.budget.batch / seconds
        self._cost = StageCost(
            _get_stage_name(task), images_per_second, self._startup_seconds, peak_bytes, gpu_utilization
        )


def _get_stage_name(task: Any) -> str:
    if task.warmup:
        return WARMUP_STAGE
    return DISTILLATION_STAGE if task.config.warmup_steps else SINGLE_STAGE


def _get_peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _run_probe(overrides: list[str], *, is_baseline: bool, untimed_steps: int, timed_steps: int) -> None:
    """Run ``uavseg train`` until one stage is timed, and print its ``StageCost`` as JSON."""
    from uavseg.cli.main import main
    from uavseg.utils.imports import freeze_gc_after_imports

    with freeze_gc_after_imports():
        from benchmarks.baseline import use_baseline_recipe
        from uavseg.training.job import train_stage
        from uavseg.training.task import Task

    timer = _StepTimer(untimed_steps, timed_steps)
    start_batch = Task.on_train_batch_start

    def start_timed_batch(task: Task, *arguments: Any) -> None:
        start_batch(task, *arguments)
        timer.record_step_start(task)

    def train_stage_and_exit(stage: Any) -> None:
        with use_baseline_recipe(stage.dataset.index) if is_baseline else nullcontext():
            train_stage(stage)
        timer.print_cost_and_exit()

    with (
        patch("uavseg.training.task.Task.on_train_batch_start", start_timed_batch),
        patch("uavseg.sweeps.single_run.train_stage", train_stage_and_exit),
        patch("sys.argv", ["uavseg", "train", *overrides, f"trainer.winograd={not is_baseline}"]),
    ):
        main()


if __name__ == "__main__":
    _run_probe(**json.loads(sys.argv[1]))
