"""The files of ``uavseg eval --out``: the scores, and for sequences their precision-recall curve."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uavseg.io.bundles import publish_bundle
from uavseg.io.manifest import SourceResult, open_manifest
from uavseg.reports.plots import encode_png, style_axes
from uavseg.utils.console import format_percent

_LABELED_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95)
_MIN_LABEL_DISTANCE = 0.06


def write_scores(scores: dict[str, Any], output_directory: Path, inputs: list[Path]) -> list[Path]:
    """Write ``scores.json``, and ``scores-curve.png`` for sequences. Names that are in use get a number.

    Args:
        scores: The result of ``score_split`` or ``score_sequences``.
        output_directory: Receives the files.
        inputs: The model and the data. Only the files of the same inputs and protocol are replaced.

    Returns:
        The paths of the files.
    """
    bundle = {".json": f"{json.dumps(scores, indent=2, allow_nan=False)}\n".encode()}
    if "precision_recall" in scores:
        bundle["-curve.png"] = plot_precision_recall(scores["precision_recall"])
    source = json.dumps([*(str(path.resolve()) for path in inputs), scores["protocol"]])
    with open_manifest(output_directory) as manifest:
        name = publish_bundle(manifest, SourceResult("eval", source, "scores"), bundle)
    return [output_directory / f"{name}{suffix}" for suffix in bundle]


def plot_precision_recall(curve: dict[str, Any]) -> bytes:
    """Plot the result of ``compute_precision_recall`` as a PNG, with a few thresholds as labels."""
    figure = Figure(figsize=(5.5, 4.5), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1.02), ylim=(0, 1.08), xlabel="Recall", ylabel="Precision")
    points = np.array([curve["recall"], curve["precision"]], float).T
    axes.plot(*points.T, marker=".", markersize=3, linewidth=1.3)
    labeled_points: list[np.ndarray] = []
    for threshold in _LABELED_THRESHOLDS:
        point = points[curve["thresholds"].index(threshold)]
        is_separate = all(np.linalg.norm(point - other) > _MIN_LABEL_DISTANCE for other in labeled_points)
        if is_separate and np.isfinite(point).all():
            labeled_points.append(point)
            axes.plot(*point, "o", color="black", markersize=4)
            axes.annotate(f"≥ {threshold:g}", tuple(point), (4, 5), textcoords="offset points", fontsize=8)
    average_precision = format_percent(curve["average_precision"])
    axes.set_title(f"Drone reports by track score (average precision in %: {average_precision})", fontsize=10)
    style_axes(axes)
    return encode_png(figure)
