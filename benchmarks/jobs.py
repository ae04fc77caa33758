"""Jobs per hour at budget=quick on one GPU: the default launcher against one eager job at a time."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import torch

from benchmarks.report import BenchmarkTable
from uavseg.runs.composition import compose_run
from uavseg.runs.plan import TrainingPlan
from uavseg.sweeps.launcher import open_launcher
from uavseg.sweeps.scheduler import launch
from uavseg.training.preflight import check_stages
from uavseg.utils.device import describe_hardware

SECONDS_PER_HOUR = 3600
COMMON_OVERRIDES = (
    *("dataset=synthetic", "dataset.train_scenes=16", "dataset.val_scenes=4"),
    *("recipe=student_only", "student.pretrained=false", "budget=quick", "logger=none"),
)


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the table of both launches, or nothing without a CUDA device."""
    parser = argparse.ArgumentParser(prog="jobs", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run, such as recipe=mekd")
    parser.add_argument("--runs", type=int, default=8, help="the number of seeds for the default launcher")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        print("jobs: not measured, because there is no CUDA device.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as directory:
        overrides = [*COMMON_OVERRIDES, f"cache_dir='{directory}/cache'", *options.overrides]
        # Jobs in sequence are independent, so one run gives their rate.
        baseline = _time_sweep([*overrides, "trainer.compile=false", f"runs_dir='{directory}/baseline'"], 1)
        shared = _time_sweep([*overrides, f"runs_dir='{directory}/shared'"], options.runs)
    baseline_rate = baseline[0] / baseline[1]
    rows = [
        [
            name,
            str(job_count),
            f"{seconds:.1f}",
            f"{SECONDS_PER_HOUR * job_count / seconds:.0f}",
            f"{job_count / seconds / baseline_rate:.1f}×",
        ]
        for name, (job_count, seconds) in {"One at a time, eager": baseline, "Default": shared}.items()
    ]
    yield BenchmarkTable(
        "jobs",
        "Jobs at budget=quick on one GPU",
        describe_hardware(torch.device("cuda")),
        ["Launcher", "Jobs", "Seconds", "Jobs per hour", "Speedup"],
        rows,
        "With process start, memory measurement, validation and reports. The target is 4×.",
    )


def _time_sweep(overrides: Sequence[str], seed_count: int) -> tuple[int, float]:
    """Return the number of jobs, and their wall-clock seconds once the data is cached."""
    plan = TrainingPlan([compose_run([*overrides, f"seed={seed}"]) for seed in range(seed_count)])
    stages = plan.pending
    check_stages(stages[:1])
    with open_launcher(overrides) as launcher:
        start_time = time.perf_counter()
        launch(plan, launcher)
        return len(stages), time.perf_counter() - start_time
