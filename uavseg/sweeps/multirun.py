"""The sweep behind ``uavseg train -m``."""

import logging
from collections.abc import Sequence

from uavseg.errors import JobsFailedError
from uavseg.runs.composition import make_run
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run
from uavseg.runs.unused_settings import UnusedOverrides, check_overrides_used, find_unused_overrides
from uavseg.sweeps.launcher import JobLauncher
from uavseg.sweeps.scheduler import launch

logger = logging.getLogger(__name__)


def compose_sweep_run(overrides: list[str], launcher: JobLauncher) -> tuple[Run, UnusedOverrides]:
    """Return one run of a sweep, and which of its overrides it does not read.

    Args:
        overrides: The run's overrides, with the sweep syntax already expanded.
        launcher: The launcher of the running Hydra application.
    """
    config = launcher.context.config_loader.load_sweep_config(launcher.config, overrides)
    run = make_run(config, overrides)
    return run, find_unused_overrides(config, run, overrides)


def plan_sweep(overrides_per_run: Sequence[list[str]], launcher: JobLauncher) -> TrainingPlan:
    """Compose the runs of a sweep, and label each with its swept overrides.

    Args:
        overrides_per_run: The overrides of each run, with the sweep syntax already expanded.
        launcher: The launcher of the running Hydra application.
    """
    compositions = [compose_sweep_run(overrides, launcher) for overrides in overrides_per_run]
    check_overrides_used(unused_overrides for _, unused_overrides in compositions)
    runs = [run for run, _ in compositions]
    labels: dict[str, str] = {}
    for run, label in zip(runs, _format_swept_overrides(overrides_per_run), strict=True):
        labels.setdefault(run.key, label)
    return TrainingPlan(runs, labels)


def run_sweep(overrides_per_run: Sequence[list[str]], launcher: JobLauncher) -> None:
    """Compose and train the runs of a sweep, then print one result line for each.

    Args:
        overrides_per_run: The overrides of each run, with the sweep syntax already expanded.
        launcher: The launcher of the running Hydra application.

    Raises:
        JobsFailedError: If a job failed. The results of the other jobs are printed first.
    """
    plan = plan_sweep(overrides_per_run, launcher)
    try:
        launch(plan, launcher)
    except JobsFailedError:
        _print_results(plan.requested, overrides_per_run)
        raise
    _print_results(plan.requested, overrides_per_run)


def _format_swept_overrides(overrides_per_run: Sequence[list[str]]) -> list[str]:
    common_overrides = set(overrides_per_run[0]).intersection(*overrides_per_run)
    return [
        " ".join(override for override in overrides if override not in common_overrides)
        for overrides in overrides_per_run
    ]


def _print_results(runs: Sequence[Run], overrides_per_run: Sequence[list[str]]) -> None:
    """Print each run's score, directory and swept overrides, and log each distinct caveat once."""
    caveats = []
    for run, swept_overrides in zip(runs, _format_swept_overrides(overrides_per_run), strict=True):
        score = "unfinished"
        if run.is_complete:
            score = run.format_headline()
            caveats += run.list_caveats()
        print(f"{score}  {run.directory}  {swept_overrides}".rstrip())
    for caveat in dict.fromkeys(caveats):
        logger.warning(caveat)
