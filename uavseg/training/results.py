"""Writing the files of a finished stage."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning.loggers import Logger
from torch import nn

from uavseg.config import Config
from uavseg.data.preparation import PreparedData
from uavseg.evaluation.summary import list_warnings
from uavseg.reports.examples import PredictionExample, create_report_examples
from uavseg.reports.run_page import render_run_page
from uavseg.reports.worst_frames import find_worst_frames
from uavseg.runs.components import EVALUATION
from uavseg.runs.provenance import get_component_state
from uavseg.runs.run import METRICS_FORMAT, Run
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import load_segmenter
from uavseg.runtime.serialization import read_model, save_model
from uavseg.training.checkpoint import TrainingHistory
from uavseg.training.loggers import RunWandbLogger
from uavseg.training.task import Task
from uavseg.training.trainer import select_hardware
from uavseg.training.validation import ScorableModel, list_scored_indices, score_heads
from uavseg.utils.device import format_dtype, get_device_model
from uavseg.utils.files import write_json, write_text

SCORED_SPLITS = ("val", "test")


@dataclass
class SavedModel:
    """A run's model file, as :func:`score_heads` takes it."""

    config: Config
    data: PreparedData
    info: ModelInfo
    device: torch.device
    network: nn.Module

    def get_validation_heads(self) -> tuple[list[str], nn.Module]:
        """Return the student, which is the only head that a model file keeps."""
        return ["student"], self.network


def write_results(run: Run, task: Task, history: TrainingHistory, loggers: Sequence[Logger]) -> None:
    """Write the curves, the model and the report, and last ``metrics.json``, which marks the stage finished.

    Args:
        run: The stage.
        task: The trained task, with the weights that become the model.
        history: What training measured.
        loggers: A W&B logger among them also gets the examples, the confusion matrices and the model.
    """
    write_text(run.history_file, _format_history(history, task.last_step))
    metrics = _collect_metrics(run, task, history)
    examples = []
    if not run.is_warmup:
        save_model(run.model_file, task.student, task.info)
        examples = _write_report(run, task, metrics, task)
    for run_logger in loggers:
        if isinstance(run_logger, RunWandbLogger):
            run_logger.log_examples(examples, task.data.classes)
            run_logger.log_results(metrics, task.data.classes)
            if run.config.logger.log_model and not run.is_warmup:
                run_logger.log_model_file(run.model_file)
    write_json(run.metrics_file, metrics)


def rescore_model(run: Run) -> None:
    """Replace the scores of a finished run by those that the installed code gives its model file."""
    data = run.prepare_data()
    device, dtype = select_hardware(run.config)
    network, info = read_model(run.model_file, run.config.trusted_code)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    model = SavedModel(run.config, data, info, device, network)
    scores = {
        split: score_heads(model, split, dtype)["student"] for split in SCORED_SPLITS if split in data.splits
    }

    metrics = run.read_metrics()
    overlap = list(dict.fromkeys([*run.list_overlaps(), *data.overlaps]))
    metrics |= _describe_scores(scores, data) | {
        "overlap": overlap,
        "scored_with": get_component_state(EVALUATION),
    }
    metrics["protocol"] |= scores["val"]["protocol"]
    metrics["warnings"].append("The model was scored again. 'validations' and 'experts' are as trained.")
    _write_report(run, model, metrics, task=None)
    write_json(run.metrics_file, metrics)


def _describe_scores(scores: dict[str, dict[str, Any]], data: PreparedData) -> dict[str, Any]:
    """Return the entries of ``metrics.json`` that hold the scores, and what limits their meaning."""
    entries: dict[str, Any] = {}
    warnings = []
    for split, split_scores in scores.items():
        entries[split] = {key: value for key, value in split_scores.items() if key != "protocol"}
        warnings += list_warnings(split_scores, split, split_scores["protocol"])
    return entries | {"overlap": list(data.overlaps), "warnings": warnings}


def _collect_metrics(run: Run, task: Task, history: TrainingHistory) -> dict[str, Any]:
    config = run.config
    device, dtype = select_hardware(config)
    latest_mious = {name: miou for result in history.validations for name, miou in result["miou"].items()}
    return {
        "format": METRICS_FORMAT,
        "protocol": {
            "dataset": config.dataset.name,
            "data_fingerprint": task.data.fingerprint,
            "budget": config.budget.name,
            "batch": config.budget.batch,
            "crop": config.budget.crop,
            "seed": config.seed,
            "initial_weights": run.initial_weights,
            "checkpoint": "last" if history.best_step is None else "best",
            **history.scores["val"]["protocol"],
        },
        "hardware": {
            "device": get_device_model(device),
            "devices": config.trainer.world_size,
            "threads": torch.get_num_threads(),
            "precision": format_dtype(dtype),
            "winograd": task.uses_winograd(device, dtype),
        },
        "steps": task.last_step,
        **({} if history.best_step is None else {"best_step": history.best_step}),
        "train_seconds": round(history.seconds, 2),
        "parameters": sum(parameter.numel() for parameter in task.student.parameters()),
        **_describe_scores(history.scores, task.data),
        "experts": {name: miou for name, miou in latest_mious.items() if name != "student"},
        "validations": history.validations,
        **task.summarize_history({name: curve[: task.last_step] for name, curve in history.history.items()}),
    }


def _format_history(history: TrainingHistory, step_count: int) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["step", *history.history])
    rows = torch.stack(list(history.history.values()), dim=1)[:step_count].tolist()
    for step, values in enumerate(rows, start=1):
        writer.writerow([step, *(f"{value:.6g}".replace("nan", "") for value in values)])
    return text.getvalue()


def _write_report(
    run: Run, model: ScorableModel, metrics: dict[str, Any], task: Task | None
) -> list[PredictionExample]:
    """Write ``report.html``, and return its examples. Those have priors only with a ``task``."""
    segmenter = load_segmenter(
        run.model_file, device=run.config.trainer.device, trusted_code=run.config.trusted_code
    )
    data = model.data
    budget = run.config.budget
    examples = create_report_examples(data, budget, segmenter, task)
    scored_indices = list_scored_indices(model, "val")
    worst_frames = find_worst_frames(data.splits["val"], scored_indices, segmenter, budget.validation_side)
    page = render_run_page(run, data, metrics, run.read_history(), examples, worst_frames)
    write_text(run.report_file, page)
    return examples
