"""A run's ``report.html``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import yaml
from matplotlib import colormaps

from uavseg.data.preparation import PreparedData
from uavseg.evaluation.summary import DRONE_COLUMNS, describe_feed, describe_tolerance, format_drone_rows
from uavseg.metrics.arithmetic import safe_divide
from uavseg.reports.examples import MAX_EXAMPLE_SIZE, PredictionExample
from uavseg.reports.plots import plot_curves
from uavseg.reports.protocol import describe_protocol_options, get_dataset_title
from uavseg.reports.validations import ValidationSeries, collect_validation_series
from uavseg.reports.worst_frames import WorstFrames
from uavseg.runs.run import Run
from uavseg.runtime.drawing import colorize_mask
from uavseg.structures import Classes
from uavseg.utils.html import embed_image, render_template

MIN_VALIDATIONS_FOR_CURVE = 3


def render_run_page(
    run: Run,
    data: PreparedData,
    metrics: dict[str, Any],
    history: Mapping[str, np.ndarray],
    examples: Sequence[PredictionExample],
    worst_frames: WorstFrames,
) -> str:
    """Render a self-contained HTML page of a run's scores, training curves, examples and settings.

    Args:
        run: The trained run.
        data: Its dataset.
        metrics: The content of its ``metrics.json``.
        history: The columns of its ``history.csv``, with one value per step.
        examples: Its predictions on validation frames.
        worst_frames: The validation frames with the most errors.
    """
    protocol = metrics["protocol"]
    splits = [split for split in ("val", "test") if split in metrics]
    detection_tables = {
        split: format_drone_rows(metrics[split], protocol["size_bands"])
        for split in splits
        if "detection" in metrics[split]
    }
    confusion = np.array(metrics["val"]["confusion"])
    validation_series = list(collect_validation_series(metrics).values())
    curves = _collect_curves(history, validation_series, metrics["steps"])
    return render_template(
        "uavseg.reports",
        "drone_run" if detection_tables else "run",
        title=run.directory.name,
        student_name=run.config.student.name,
        dataset_title=get_dataset_title(run.config),
        protocol_options=describe_protocol_options(run.config),
        budget=run.config.describe_budget(),
        has_stopped_early=metrics["steps"] < run.config.budget.steps,
        has_warmup=run.config.warmup_steps > 0,
        metrics=metrics,
        splits=splits,
        checkpoint=_describe_checkpoint(metrics.get("best_step")),
        feed=describe_feed(protocol),
        describe_tolerance=describe_tolerance,
        detection_tables=detection_tables,
        detection_columns=DRONE_COLUMNS,
        class_names=data.classes.names,
        class_colors=data.classes.colors,
        unscored_classes=data.classes.unscored,
        class_scores={split: _compute_class_scores(metrics[split]) for split in splits},
        pixel_fractions=data.class_pixels / data.class_pixels.sum(),
        small_object_fractions=data.small_fractions,
        small_object_area=data.small_area,
        confusion=confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1),
        curves=plot_curves(curves, run.config.warmup_steps) if curves else None,
        validation_series=validation_series,
        examples=[(example, _embed_example(example, data.classes)) for example in examples],
        worst_frames=worst_frames,
        worst_examples=[
            (example, _embed_example(example, data.classes)) for example in worst_frames.examples
        ],
        settings=yaml.safe_dump(run.values, sort_keys=False, allow_unicode=True),
    )


def _describe_checkpoint(best_step: int | None) -> str:
    if best_step is None:
        return "the last checkpoint"
    return f"the best checkpoint on val (step {best_step:,})"


def _compute_class_scores(scores: dict[str, Any]) -> dict[str, list[float | None]]:
    """Return the IoU, the precision and the recall of each class of a split, with None where undefined."""
    confusion = np.array(scores["confusion"])
    true_positives = confusion.diagonal()
    return {
        "IoU": list(scores["iou"].values()),
        "Precision": list(map(safe_divide, true_positives, confusion.sum(axis=0), strict=True)),
        "Recall": list(map(safe_divide, true_positives, confusion.sum(axis=1), strict=True)),
    }


def _collect_curves(
    history: Mapping[str, np.ndarray], validation_series: Iterable[ValidationSeries], step_count: int
) -> dict[str, np.ndarray]:
    """Add the validation metrics to the history, and drop every curve that has no finite value."""
    curves = dict(history)
    for series in validation_series:
        if len(series.values) >= MIN_VALIDATIONS_FOR_CURVE:
            curve = np.full(step_count, np.nan)
            for step in series.values:
                curve[step - 1] = series.get_plot_value(step)
            curves[series.chart_title] = curve
    return {name: values for name, values in curves.items() if np.isfinite(values).any()}


def _embed_example(example: PredictionExample, classes: Classes) -> dict[str, str]:
    """Return the data URI of each image of an example, by caption."""
    images = {}
    if example.overview is not None:
        images["Frame"] = embed_image(example.overview, "jpeg", MAX_EXAMPLE_SIZE)
    images["Image"] = embed_image(example.image, "jpeg")
    images["Labels"] = embed_image(colorize_mask(example.labels, classes), "png")
    images["Prediction"] = embed_image(colorize_mask(example.prediction, classes), "png")
    if example.error_map is not None:
        images["Errors"] = embed_image(example.error_map, "png")
    for name, prior in example.priors.items():
        heatmap = colormaps["magma"](prior, bytes=True)[..., :3]
        images[name] = embed_image(heatmap, "jpeg")
    return images
