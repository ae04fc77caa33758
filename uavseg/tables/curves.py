"""Charts that overlay the training curves of a table's rows, as inline SVG."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from uavseg.reports.validations import DETECTION_F1, STUDENT_MIOU, collect_validation_series
from uavseg.runs.run import Run
from uavseg.tables.result_table import ResultTable

TOTAL_LOSS = "loss/total"
MAX_LOSS_POINTS = 60
MAX_MARKERS = 12
# Matplotlib's tab10, then black and magenta.
ROW_COLORS = (
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b",
    "#e377c2", "#7f7f7f", "#bcbd22", "#17becf", "#000000", "#e6009e",
)  # fmt: skip
ROW_LINE_STYLES = ("solid", "dashed", "dotted")
ROWS_PER_LINE_STYLE = 5

type Curve = dict[float, float]
"""One run's values by step."""


class RowStyle(NamedTuple):
    """The color and the line style of a row's curves, valid in both Matplotlib and CSS."""

    color: str
    line_style: str


@dataclass(frozen=True)
class CurveSummary:
    """The mean and the range of a row's runs, at each step for which any of them has a value."""

    steps: list[float]
    means: list[float]
    minima: list[float]
    maxima: list[float]

    @classmethod
    def from_curves(cls, curves: Sequence[Curve]) -> Self:
        """Summarize the curves of a row's runs, which may end at different steps."""
        values_by_step = defaultdict(list)
        for curve in curves:
            for step, value in curve.items():
                values_by_step[step].append(value)
        steps = sorted(values_by_step)
        groups = [values_by_step[step] for step in steps]
        means = [float(np.mean(group)) for group in groups]
        return cls(steps, means, list(map(min, groups)), list(map(max, groups)))


def get_row_style(row_index: int) -> RowStyle:
    """Return the style of the row at ``row_index``. The first 15 rows have distinct styles."""
    line_style = ROW_LINE_STYLES[row_index // ROWS_PER_LINE_STYLE % len(ROW_LINE_STYLES)]
    return RowStyle(ROW_COLORS[row_index % len(ROW_COLORS)], line_style)


def collect_row_curves(table: ResultTable) -> dict[str, dict[int, CurveSummary]]:
    """Summarize the finished runs' val score, total loss, and the first loss term that all of them have.

    Returns:
        By chart title, and then by the index of each row that has values.
    """
    curves: dict[str, dict[int, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    runs = [
        (row_index, entry.run)
        for row_index, row in enumerate(table.rows)
        for entry in row.entries
        if entry.run.is_finished
    ]
    for row_index, run in runs:
        series_by_key = collect_validation_series(run.read_metrics())
        series = series_by_key.get(DETECTION_F1) or series_by_key.get(STUDENT_MIOU)
        if series is not None and series.values:
            curve: Curve = {step: series.get_plot_value(step) for step in series.values}
            curves[series.chart_title][row_index].append(curve)

    run_losses = [(row_index, losses) for row_index, run in runs if (losses := _read_losses(run))]
    for name in _select_loss_names([losses for _, losses in run_losses]):
        for row_index, losses in run_losses:
            if name in losses:
                curves[name][row_index].append(losses[name])
    return {
        title: {row_index: CurveSummary.from_curves(row_curves) for row_index, row_curves in by_row.items()}
        for title, by_row in curves.items()
    }


def plot_row_curves(table: ResultTable) -> dict[str, str]:
    """Return an ``<svg>`` element for each chart of :func:`collect_row_curves`, by title.

    The charts contain no names. The curves of row N have the CSS classes ``curve`` and ``row-N``.
    """
    warmup_ends = {entry.run.config.warmup_steps for row in table.rows for entry in row.entries} - {0}
    return {
        title: _plot_chart(summaries, sorted(warmup_ends))
        for title, summaries in collect_row_curves(table).items()
    }


def _read_losses(run: Run) -> dict[str, Curve]:
    """Return each loss of a run, averaged over at most ``MAX_LOSS_POINTS`` blocks of its budget's steps."""
    block_size = -(-run.config.budget.steps // MAX_LOSS_POINTS)
    losses: dict[str, Curve] = defaultdict(dict)
    for name, values in run.read_history().items():
        if not name.startswith("loss/"):
            continue
        for start in range(0, len(values), block_size):
            block = values[start : start + block_size]
            if np.isfinite(block).any():
                # The position depends on the budget alone, so seeds that stop early stay aligned.
                last_step = min(start + block_size, run.config.budget.steps)
                losses[name][(start + 1 + last_step) / 2] = float(np.nanmean(block))
    return dict(losses)


def _select_loss_names(run_losses: Sequence[dict[str, Curve]]) -> list[str]:
    if not run_losses:
        return []
    shared_terms = [
        name for name in run_losses[0] if name != TOTAL_LOSS and all(name in losses for losses in run_losses)
    ]
    return [*shared_terms[:1], TOTAL_LOSS]


def _plot_chart(summaries: dict[int, CurveSummary], warmup_ends: Sequence[int]) -> str:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from uavseg.reports.plots import style_axes

    figure = Figure(figsize=(4.4, 3.4))
    figure.subplots_adjust(left=0.1, bottom=0.13, right=0.97, top=0.98)
    axes = figure.add_subplot()
    for step in warmup_ends:
        axes.axvline(step, color="gray", linestyle=":", linewidth=1)
    for row_index, summary in summaries.items():
        color, line_style = get_row_style(row_index)
        steps = summary.steps
        options: dict[str, Any] = {"color": color, "gid": f"row-{row_index}"}
        has_markers = len(steps) <= MAX_MARKERS
        if len(steps) == 1:
            axes.vlines(steps, summary.minima, summary.maxima, alpha=0.4, linewidth=2, **options)
        else:
            axes.fill_between(steps, summary.minima, summary.maxima, alpha=0.12, linewidth=0, **options)
        marker = "o" if has_markers else ""
        axes.plot(steps, summary.means, linestyle=line_style, linewidth=1.3, marker=marker, ms=3, **options)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel("Step", fontsize=9)
    style_axes(axes)

    buffer = io.StringIO()
    # The fixed salt makes the SVG's ids, and so the page, reproducible.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "uavseg"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    svg = re.sub(r'<g id="(row-\d+)"', r'<g class="curve \1"', svg[svg.index("<svg") :])
    return re.sub(r'<g id="[^"]*"', "<g", svg)  # every chart of a page would repeat these ids
