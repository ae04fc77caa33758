"""Checks before the first job starts, for errors that would otherwise stop a later one."""

import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch

from uavseg.config import require
from uavseg.data.preparation import PreparedData
from uavseg.runs.run import Run
from uavseg.training.fit import build_task
from uavseg.training.loggers import build_backends
from uavseg.training.student import build_student, load_initial_weights
from uavseg.training.task import Task
from uavseg.training.teacher import check_teacher_classes
from uavseg.training.trainer import build_callbacks, select_hardware
from uavseg.training.wandb_client import require_login
from uavseg.utils.device import is_device_available


def check_stages(stages: Sequence[Run], *, fetch_weights: bool = True, on_cluster: bool = False) -> None:
    """Check and cache the data, and build every task without its weights.

    Args:
        stages: The stages that are about to be trained.
        fetch_weights: Whether to download and load each student's initial weights, once for all jobs.
        on_cluster: Whether the jobs run on other machines, which then check their own devices.
    """
    prepared_data: dict[tuple[str, float], PreparedData] = {}
    checked_tasks = set()
    fetched_students = set()
    for stage in stages:
        config = stage.config
        for key, value in stage.settings.items():
            is_finite = not isinstance(value, float) or math.isfinite(value)
            require(is_finite, f"{key}={value} must be a finite number")
        if on_cluster:
            is_device_available(config.trainer.device)  # Refuses a misspelled name.
        else:
            select_hardware(config)
        require_login(config.logger)
        build_backends(config.logger, stage.directory)
        build_callbacks(config)

        data_key = (stage.dataset.fingerprint, config.augmentation.small_quantile)
        if data_key not in prepared_data:
            prepared_data[data_key] = stage.prepare_data()
        data = prepared_data[data_key]
        if stage.is_finished:
            continue

        task_key = json.dumps(stage.settings | {"seed": None})
        if task_key not in checked_tasks:
            checked_tasks.add(task_key)
            _check_task(stage, data)

        student_key = json.dumps(vars(config.student))
        if fetch_weights and _loads_initial_weights(stage) and student_key not in fetched_students:
            fetched_students.add(student_key)
            load_initial_weights(*build_student(config, data.classes), config.student)


def _loads_initial_weights(stage: Run) -> bool:
    return stage.warmup is None and not stage.checkpoint_file.exists() and stage.initial_weights != "random"


def _check_task(stage: Run, data: PreparedData) -> None:
    """Build the task on the meta device, unless it reads a teacher's file, which needs real tensors."""
    config = stage.config
    if stage.teacher is not None and not stage.teacher.model_file.exists():
        check_teacher_classes("The teacher", stage.teacher.dataset.index.classes, data.classes)
        config = replace(config, untrained_teacher=stage.teacher.config)
    reads_teacher_file = config.teacher is not None and config.untrained_teacher is None
    with nullcontext() if reads_teacher_file else torch.device("meta"):
        task = build_task(stage, data, config=config)
    is_customized = any(key.startswith(("optimizer.", "scheduler.")) for key in stage.settings)
    # An override of the hook may need a trainer.
    if is_customized and type(task).configure_optimizers is Task.configure_optimizers:
        task.configure_optimizers()
