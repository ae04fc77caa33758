"""Training the pending stages of a plan in dependency order."""

import logging
import math
from collections.abc import Container, Iterator
from itertools import count
from pathlib import Path

from uavseg.errors import JobsFailedError, RunInterruptedError
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run
from uavseg.sweeps.gpu_sharing import SHARED_GPU_FILE, GpuJob, GpuScheduler, SharedGpu
from uavseg.sweeps.launcher import JobLauncher
from uavseg.sweeps.processes import INTERRUPTED_MESSAGE, TrainingJob, stop_jobs_on_signal
from uavseg.utils.imports import freeze_gc_after_imports

logger = logging.getLogger(__name__)


def launch(plan: TrainingPlan, launcher: JobLauncher, timed_keys: Container[str] = ()) -> None:
    """Check every pending stage of a plan, then train each in a separate process.

    A failed job blocks only the stages that depend on it.

    Args:
        plan: The runs to complete.
        launcher: Decides where the jobs run, and how many run concurrently.
        timed_keys: The stages whose training time is a result. No other local job runs beside one of them.

    Raises:
        JobsFailedError: If a stage is incomplete after all jobs have ended.
        RunInterruptedError: After SIGINT or SIGTERM, once the running jobs have saved checkpoints.
    """
    plan.resolve_stale_runs()
    logger.info(f"{len(plan.runs)} runs, of which {len(plan.runs) - len(plan.missing)} are finished.")
    waves = plan.waves
    stages = [stage for wave in waves for stage in wave]
    if not stages:
        return
    launcher.check_node_counts(stages)
    with freeze_gc_after_imports():
        from uavseg.training.preflight import check_stages

    check_stages(stages, on_cluster=launcher.is_slurm)
    slots = launcher.allocate_slots([run.config for run in plan.runs])
    numbers = count()
    with stop_jobs_on_signal(launcher.sweep_directory) as stop_file:
        for batch in _split_waves(waves, () if launcher.is_slurm else timed_keys):
            ready_stages = {next(numbers): stage for stage in batch if stage.can_start}
            if not ready_stages:
                continue
            jobs = {
                number: TrainingJob.from_stage(
                    stage,
                    f"{number + 1}/{len(stages)} {plan.stage_labels[stage.key]}",
                    launcher.sweep_directory,
                )
                for number, stage in ready_stages.items()
            }
            if gpus := launcher.find_shared_gpus([stage.config for stage in ready_stages.values()]):
                _run_on_gpus({jobs[number]: stage for number, stage in ready_stages.items()}, gpus, stop_file)
            else:
                launcher.run_jobs(jobs, slots)
            if stop_file.exists():
                raise RunInterruptedError(INTERRUPTED_MESSAGE)

    failures = [
        f"  {plan.stage_labels[stage.key]}: {describe_failure(stage)}"
        for stage in stages
        if not stage.is_complete
    ]
    if failures:
        raise JobsFailedError("\n".join([f"{len(failures)} of {len(stages)} jobs failed:", *failures]))


def _split_waves(waves: list[list[Run]], timed_keys: Container[str]) -> Iterator[list[Run]]:
    """Yield the groups of stages that may run concurrently. Each timed stage is a group of its own."""
    for wave in waves:
        yield [stage for stage in wave if stage.key not in timed_keys]
        yield from ([stage] for stage in wave if stage.key in timed_keys)


def _run_on_gpus(stages: dict[TrainingJob, Run], gpus: list[SharedGpu], stop_file: Path) -> None:
    from uavseg.sweeps.memory_probe import measure_peak_bytes

    can_share = len(stages) > len(gpus) and any(gpu.max_job_count > 1 for gpu in gpus)
    peaks = measure_peak_bytes(stages) if can_share else dict.fromkeys(stages, math.inf)

    def record_sharing(job: TrainingJob) -> None:
        if not stages[job].is_finished:
            stages[job].directory.mkdir(parents=True, exist_ok=True)
            (stages[job].directory / SHARED_GPU_FILE).touch()

    GpuScheduler(gpus, stop_file, record_sharing).run_jobs([GpuJob(job, peaks[job]) for job in stages])


def describe_failure(stage: Run) -> str:
    """Name the failed dependency of an incomplete stage, or quote the last message of its log."""
    for dependency in stage.dependencies:
        if not dependency.is_finished:
            role = "warm-up" if dependency.is_warmup else "teacher"
            return f"not started, because its {role} failed: {describe_failure(dependency)}"
    log = stage.log_file.read_text(encoding="utf-8", errors="replace") if stage.log_file.exists() else ""
    # An indented line continues the message above it.
    messages = [line for line in log.splitlines() if line[:1].strip()]
    last_message = messages[-1].removeprefix("Error: ") if messages else "the job logged no message."
    return f"{last_message}\n    Log: {stage.log_file}"
