"""Training one run and its dependencies without a launcher."""

import logging
import os
import tempfile
from pathlib import Path

from uavseg.config.schemas import StalePolicy
from uavseg.errors import INTERRUPTED_EXIT_CODE, JobsFailedError, RunInterruptedError, UserError
from uavseg.runs.plan import TrainingPlan, iterate_stages
from uavseg.runs.provenance import get_component_states
from uavseg.runs.run import Run
from uavseg.sweeps.processes import INTERRUPTED_MESSAGE, TrainingJob, stop_jobs_on_signal
from uavseg.training.job import train_stage
from uavseg.training.nodes import check_node_environment, is_primary_node, wait_for_primary
from uavseg.utils.imports import freeze_gc_after_imports

logger = logging.getLogger(__name__)


def train_run(run: Run) -> None:
    """Complete a run, after its warm-up and its teacher.

    Finished stages are reused, and partial ones resumed. With one device, they train in this process.
    """
    # Hash the source before importing it, so that a later edit is not recorded as the code that ran.
    for stage in iterate_stages(run):
        get_component_states(stage.components)
    plan = TrainingPlan([run])
    if run.config.stale is StalePolicy.retrain and not is_primary_node(run.config):
        wait_for_primary(lambda: not _has_stale_stage(plan), "archive the stale runs")
    else:
        plan.resolve_stale_runs()
    stages = plan.pending
    if not stages:
        logger.info("This run is already finished.")
        return
    for stage in stages:
        if not stage.is_finished:
            _check_nodes(stage, run)
    with freeze_gc_after_imports():
        from uavseg.training.preflight import check_stages

    check_stages(stages, fetch_weights=False)
    for stage in stages:
        if stage.config.trainer.world_size == 1 or stage.is_finished:
            train_stage(stage)
        else:
            _train_distributed(stage)


def _has_stale_stage(plan: TrainingPlan) -> bool:
    if not plan.requested:
        return False
    return any(stage.explain_stale_training() for stage in plan.runs) or _has_stale_stage(plan.dependencies)


def _check_nodes(stage: Run, run: Run) -> None:
    node_count = stage.config.trainer.num_nodes
    if node_count != run.config.trainer.num_nodes:
        raise UserError(
            f"The teacher has trainer.num_nodes={node_count}, and the run {run.config.trainer.num_nodes}. "
            "Train the teacher with a separate command first."
        )
    check_node_environment(stage.config)


def _train_distributed(stage: Run) -> None:
    """Train in a job process: Lightning starts the other ranks by repeating the process's command line."""
    from uavseg.sweeps.resources import allocate_slots

    (environment,) = allocate_slots([stage.config], job_count=1)
    with tempfile.TemporaryDirectory() as directory, stop_jobs_on_signal(Path(directory)) as stop_file:
        job = TrainingJob.from_stage(stage, f"{stage.config.trainer.world_size} ranks", Path(directory))
        if not is_primary_node(stage.config):
            job = job.for_node(os.environ["NODE_RANK"])
        status = job.run(environment, stop_file)
    if status == INTERRUPTED_EXIT_CODE:
        raise RunInterruptedError(INTERRUPTED_MESSAGE)
    if not stage.is_finished:
        raise JobsFailedError(f"Training failed with exit status {status}. Log: {stage.log_file}")
