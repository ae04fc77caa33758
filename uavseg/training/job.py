"""Completing one training stage in the current process."""

import logging
import os
from contextlib import suppress

from uavseg.errors import DivergenceError, RunInterruptedError, UserError
from uavseg.runs.provenance import get_component_states
from uavseg.runs.run import Run
from uavseg.training.nodes import (
    admit_other_nodes,
    check_node_environment,
    is_primary_node,
    is_primary_training,
    wait_for_primary,
)
from uavseg.utils.imports import freeze_gc_after_imports

logger = logging.getLogger(__name__)


def train_stage(stage: Run) -> None:
    """Train the remaining steps of a stage, restore its missing model file, or renew its stale scores.

    The stage's warm-up and teacher must be finished. Blocks while another process holds the stage's lock.
    Only global rank 0 takes that lock and writes files.
    """
    # Hash the source before importing it, so that a later edit is not recorded as the code that ran.
    get_component_states(stage.components)
    with freeze_gc_after_imports():
        from uavseg.runtime.serialization import save_model
        from uavseg.training.fit import build_task, fit, load_final_weights, restore_task
        from uavseg.training.loggers import open_loggers
        from uavseg.training.results import rescore_model, write_results

    if not stage.is_finished:
        check_node_environment(stage.config)
    if stage.config.trainer.devices > 1 and os.environ.get("LOCAL_RANK", "0") != "0":
        # Local rank 0 reports these errors. Lightning would kill it immediately if its child exited with one.
        with suppress(RunInterruptedError, DivergenceError):
            fit(build_task(stage, stage.prepare_data()), stage)
        return
    if not is_primary_node(stage.config):
        _train_on_secondary_node(stage)
        return
    with stage.acquire_lock():
        if not stage.is_finished:
            task = build_task(stage, stage.prepare_data())
            stage.initialize_directory()
            logger.info(f"{'Warm-up' if stage.is_warmup else 'Run'}: {stage.directory}")
            logger.info(task.describe_data())
            with admit_other_nodes(stage), open_loggers(stage) as loggers:
                history = fit(task, stage, loggers)
                write_results(stage, task, history, loggers)
        elif stage.can_restore_model:
            logger.info(f"{stage.model_file} is missing. Restoring it from the checkpoint.")
            task = build_task(stage, stage.prepare_data())
            load_final_weights(task, stage, restore_task(task, stage).record)
            save_model(stage.model_file, task.student, task.info)
        if stage.needs_scoring:
            reasons = "\n  ".join(stage.explain_stale_scores())
            logger.info(
                f"The scores of {stage.directory} are stale, so its saved model is scored again:\n  {reasons}"
            )
            rescore_model(stage)


def _train_on_secondary_node(stage: Run) -> None:
    """Join the training that node 0 starts, and return once node 0 has written the results."""
    from uavseg.training.fit import build_task, fit

    name = stage.directory.name
    wait_for_primary(lambda: stage.is_finished or is_primary_training(stage), f"start {name}")
    if not stage.is_finished:
        fit(build_task(stage, stage.prepare_data()), stage)
        wait_for_primary(lambda: not is_primary_training(stage), f"write the results of {name}")
        if not stage.is_finished:
            raise UserError(f"Node 0 did not write the results of {stage.directory}. Check its log.")
    wait_for_primary(lambda: stage.is_complete, f"restore or score the model of {name}")
