"""The training step, eager against compiled: its operators, and on a GPU its time, memory and busy share."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import batched
from typing import NamedTuple

import psutil
import torch

from benchmarks.processes import kill_process_tree
from benchmarks.report import NOT_MEASURED, BenchmarkTable
from benchmarks.step_probe import PAPER_STEPS_PER_VALIDATION, count_probe_steps
from benchmarks.timing import UAVSEG_COMMAND
from uavseg.runs.composition import compose_run
from uavseg.training.fit import build_task
from uavseg.utils.device import describe_hardware, select_device


class StepCase(NamedTuple):
    """A recipe, whether its warm-up is meant, and the target of its speedup."""

    recipe: str
    is_warmup: bool
    target: str


CASES = {
    "MEKD warm-up": StepCase("mekd", True, "3×"),
    "MEKD distillation": StepCase("mekd", False, "3×"),
    "Student alone": StepCase("student_only", False, "2×"),
    "ThinDyUNet": StepCase("thindyunet", False, "2×"),
}
COMMON_OVERRIDES = ("dataset=synthetic", "budget.downloads=false", "logger=none")
# The counts do not depend on the sizes.
OPERATOR_OVERRIDES = ("budget=smoke", "budget.crop=128", "dataset.train_scenes=2", "dataset.val_scenes=1")
SPEED_OVERRIDES = ("dataset.size=1024", "dataset.train_scenes=8", "dataset.val_scenes=4", "budget=full")
# What one run needs while several compile.
BYTES_PER_RUN = 18e9
CORES_PER_RUN = 2
# The phases of StepProbe, and whether each needs the GPU to itself.
PHASES = {"start": False, "eager": True, "compile": False, "compiled": True, "profile": True}


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the table of operators and, on a GPU, the table of speeds."""
    parser = argparse.ArgumentParser(prog="step", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run")
    parser.add_argument("--only", choices=["operators", "speed"], help="one table; speed also runs on a CPU")
    parser.add_argument("--case", choices=CASES, action="append", help="by default all")
    parser.add_argument("--window", type=int, default=30, help="the number of timed steps")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for the table of speeds")
    options = parser.parse_args(arguments)
    names = options.case or list(CASES)
    if options.only != "speed":
        yield _build_operator_table(names, options.overrides)
    if options.only == "speed" or (options.only is None and torch.cuda.is_available()):
        yield _build_speed_table(names, options.overrides, options.window, options.timeout)


def _build_operator_table(names: Sequence[str], overrides: Sequence[str]) -> BenchmarkTable:
    from benchmarks.step_operators import count_operators

    rows = []
    for name in names:
        case = CASES[name]
        run = compose_run([*COMMON_OVERRIDES, f"recipe={case.recipe}", *OPERATOR_OVERRIDES, *overrides])
        task = build_task(run.warmup if case.is_warmup and run.warmup else run, run.prepare_data())
        task.step = task.last_step - 1  # All terms are active.
        eager_count, compiled_count = count_operators(task.to(memory_format=torch.channels_last).train())
        rows.append([name, str(eager_count), str(compiled_count), f"{compiled_count / eager_count:.2f}"])
    return BenchmarkTable(
        "step_operators",
        "Operators of a forward and backward pass in bfloat16",
        describe_hardware(torch.device("cpu")),
        ["Step", "Eager", "Compiled", "Ratio"],
        rows,
        "Without views and the optimizer. A fused kernel counts as one. The target is a third.",
    )


class _ProbedRun:
    """A ``uavseg train`` process with a ``StepProbe``. One that fails or is late keeps what it has sent."""

    def __init__(self, case: StepCase, overrides: Sequence[str], window_steps: int, deadline: float) -> None:
        self.deadline = deadline
        self.measurements: dict[str, float] = {}
        self.is_stopped = False
        self.connection, child_connection = multiprocessing.Pipe()
        probe_options = {
            "_target_": "benchmarks.step_probe.StepProbe",
            "descriptor": child_connection.fileno(),
            "warmup": case.is_warmup,
            "window_steps": window_steps,
        }
        command = [
            *(*UAVSEG_COMMAND, "train", *COMMON_OVERRIDES, f"recipe={case.recipe}", *SPEED_OVERRIDES),
            *_list_stage_overrides(case, count_probe_steps(window_steps)),
            *(f"+callbacks.probe.{key}={value}" for key, value in probe_options.items()),
            *("trainer.compile=true", "budget.validations=1", *overrides),
        ]
        with child_connection:
            self.process = psutil.Popen(command, stdout=sys.stderr, pass_fds=[child_connection.fileno()])

    def start_phase(self) -> None:
        with suppress(OSError):
            self.connection.send(None)

    def wait_for_phase(self) -> None:
        with suppress(EOFError, OSError):
            if not self.is_stopped and self.connection.poll(max(0, self.deadline - time.monotonic())):
                self.measurements |= self.connection.recv()
                return
        self.stop()

    def stop(self) -> None:
        self.is_stopped = True
        kill_process_tree(self.process)
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            self.process.wait()


def _list_stage_overrides(case: StepCase, step_count: int) -> list[str]:
    """Return the overrides that give the probed stage ``step_count`` steps, and MEKD's other stage two."""
    if case.recipe != "mekd":
        return [f"budget.steps={step_count}"]
    warmup_fraction = (step_count if case.is_warmup else 2) / (step_count + 2)
    return [
        f"budget.steps={step_count + 2}",
        f"schedule.warmup={warmup_fraction}",
        "schedule.prototype_start=0",
    ]


def measure_speeds(
    cases: Sequence[StepCase], overrides: Sequence[str], window_steps: int, deadline: float
) -> list[dict[str, float]]:
    """Return what ``StepProbe`` measured in each case. The runs start and compile concurrently.

    Args:
        cases: As many as fit the device together.
        overrides: Further overrides for every run.
        window_steps: The number of timed steps.
        deadline: The ``time.monotonic()`` at which unfinished runs are stopped.
    """
    with ExitStack() as stack:
        runs = []
        for case in cases:
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            runs.append(_ProbedRun(case, [f"runs_dir={directory}", *overrides], window_steps, deadline))
            stack.callback(runs[-1].stop)
        for phase, is_exclusive in PHASES.items():
            for group in batched(runs, 1 if is_exclusive else len(runs), strict=False):
                for run in group if phase != "start" else ():
                    run.start_phase()
                for run in group:
                    run.wait_for_phase()
    return [run.measurements for run in runs]


def _build_speed_table(
    names: Sequence[str], overrides: Sequence[str], window_steps: int, timeout: float
) -> BenchmarkTable:
    deadline = time.monotonic() + timeout
    device = select_device()
    is_cuda = device.type == "cuda"
    run_count = 1
    if is_cuda:
        total_bytes = torch.cuda.get_device_properties(device).total_memory
        run_count = max(1, min(int(total_bytes / BYTES_PER_RUN), (os.cpu_count() or 1) // CORES_PER_RUN))
    rows = []
    for group in batched(names, run_count, strict=False):
        results = measure_speeds([CASES[name] for name in group], overrides, window_steps, deadline)
        rows += [_format_speed_row(*entry, is_cuda=is_cuda) for entry in zip(group, results, strict=True)]
    return BenchmarkTable(
        "step_speed",
        "A step of uavseg train at the paper's batch",
        describe_hardware(device),
        [
            *("Step", "Eager (ms)", "Compiled (ms)", "Speedup", "Target"),
            *("Eager (GB)", "Compiled (GB)", "GPU busy", "Compiling (s)"),
        ],
        rows,
        "With data loading. Memory is the peak reserved. The busy share includes a validation of four "
        f"1024² frames and a checkpoint every {PAPER_STEPS_PER_VALIDATION:,} steps.",
    )


def _format_speed_row(name: str, values: dict[str, float], *, is_cuda: bool) -> list[str]:
    def format_value(key: str, template: str, scale: float = 1, *, needs_cuda: bool = False) -> str:
        is_measured = key in values and (is_cuda or not needs_cuda)
        return template.format(scale * values[key]) if is_measured else NOT_MEASURED

    speedup = NOT_MEASURED
    if "is_compiled" in values:
        ratio = values["eager_seconds"] / values["compiled_seconds"]
        speedup = f"{ratio:.2f}×" if values["is_compiled"] else "fell back to eager"
    return [
        name,
        format_value("eager_seconds", "{:.1f}", 1e3),
        format_value("compiled_seconds", "{:.1f}", 1e3),
        speedup,
        CASES[name].target,
        format_value("eager_bytes", "{:.1f}", 1e-9, needs_cuda=True),
        format_value("compiled_bytes", "{:.1f}", 1e-9, needs_cuda=True),
        format_value("busy_fraction", "{:.0%}", needs_cuda=True),
        format_value("compile_seconds", "{:.0f}"),
    ]
