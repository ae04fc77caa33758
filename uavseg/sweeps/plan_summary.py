"""The output of ``--plan``: finished, shared and missing runs, and the time and memory that they need."""

from collections.abc import Iterator, Sequence

from uavseg.runs.duration import describe_shorter_run, format_duration
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run

_GIB = 2**30


def print_run_plan(plan: TrainingPlan) -> None:
    """Print the state of each run of ``uavseg train``, then the totals."""
    labels = [plan.labels.get(run.key, "") for run in plan.runs]
    label_width = max(map(len, labels))
    for run, label in zip(plan.runs, labels, strict=True):
        print(f"{label:<{label_width}}  {run.directory}  {describe_run_state(run, plan)}".lstrip())
    print_totals(plan)


def describe_run_state(run: Run, plan: TrainingPlan) -> str:
    """Return the state of a run and, unless it is finished, those of its warm-up and its teacher.

    Args:
        run: One of the plan's runs.
        plan: Decides which stages are shared.
    """
    description = describe_stage_state(run)
    if run.is_finished:
        return description
    for role, stage in (("warm-up", run.warmup), ("teacher", run.teacher)):
        if stage is not None:
            description += f"; {role} {stage.key} {describe_stage_state(stage)}"
            if plan.stage_use_counts[stage.key] > 1:
                description += f", shared by {plan.stage_use_counts[stage.key]}"
    return description


def describe_stage_state(stage: Run) -> str:
    """Return ``done``, ``partial`` or ``missing``, with a suffix if the stage is stale."""
    if stage.is_finished:
        state = "done"
    elif stage.checkpoint_file.exists():
        state = "partial"
    else:
        state = "missing"
    is_stale = stage.explain_stale_training() or stage.explain_stale_scores()
    return f"{state} (stale)" if is_stale else state


def print_totals(plan: TrainingPlan) -> None:
    """Print how much is finished and shared, and the time and memory of the remaining stages."""
    print()
    if len(plan.requested) > 1:
        missing_count = len(plan.missing)
        requested_steps = plan.count_requested_steps()
        distinct_steps = plan.count_distinct_steps()
        run_count = len(plan.runs)
        print(
            f"{run_count} distinct runs: {run_count - missing_count} done, {missing_count} missing. "
            f"Sharing runs and warm-ups cuts {requested_steps:,} steps to {distinct_steps:,} "
            f"({1 - distinct_steps / requested_steps:.1%} saved)."
        )
    unfinished = [stage for stage in plan.pending if not stage.is_finished]
    if not unfinished:
        print("No training steps are left.")
        return
    step_count = sum(map(_count_remaining_steps, unfinished))
    estimate = "\n".join(_describe_estimate(unfinished))
    print(f"Left: {len(unfinished)} job(s) of {step_count:,} steps. {estimate}")


def _count_remaining_steps(stage: Run) -> int:
    if not stage.checkpoint_file.exists():
        return stage.steps
    last_step = stage.config.warmup_steps if stage.is_warmup else stage.config.budget.steps
    saved_steps = stage.read_record()["segments"][-1]["steps"]  # Empty for releases up to 0.2.
    return last_step - saved_steps[1] if saved_steps else stage.steps


def _describe_estimate(stages: Sequence[Run]) -> Iterator[str]:
    from uavseg.training.estimate import estimate_training
    from uavseg.utils.device import is_device_available

    device = stages[0].config.trainer.device
    if not is_device_available(device):
        yield f"No time estimate, as this machine lacks trainer.device={device}."
        return
    estimate = estimate_training(stages)
    step_seconds = estimate.step_seconds
    seconds = sum(step_seconds[stage.key] * _count_remaining_steps(stage) for stage in stages)
    yield (
        f"Time estimate: {format_duration(seconds)} one after another on {estimate.device_model}, "
        "without validation."
    )
    yield (
        f"Peak memory of a job: about {estimate.peak_bytes / _GIB:.1f} GiB, "
        f"of {estimate.device_bytes / _GIB:.1f} GiB on this device."
    )
    if estimate.peak_bytes > estimate.device_bytes:
        yield "Lower budget.batch and raise trainer.accumulate_grad_batches, or lower budget.crop."

    def compute_run_seconds(run: Run) -> float:
        warmup_key = run.key if run.warmup is None else run.warmup.key
        warmup_seconds = step_seconds.get(warmup_key, step_seconds[run.key]) * run.config.warmup_steps
        return warmup_seconds + step_seconds[run.key] * run.steps

    runs = [stage for stage in stages if not stage.is_warmup]
    if runs:
        longest_run = max(runs, key=compute_run_seconds)
        if alternative := describe_shorter_run(longest_run.config, compute_run_seconds(longest_run)):
            yield alternative if len(runs) == 1 else f"{longest_run.directory.name}: {alternative}"
