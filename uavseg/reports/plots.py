"""Matplotlib helpers for reports and tables, and the chart of training curves."""

import io
import math
import warnings
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MAX_CURVE_POINTS = 100
PANELS_PER_ROW = 5


def encode_png(figure: Figure) -> bytes:
    """Render a figure as a PNG file in memory."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's text shows such names correctly
        figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def style_axes(axes: Axes) -> None:
    """Apply the style that all charts share: two spines, a faint horizontal grid and small ticks."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.tick_params(labelsize=8)


def plot_curves(history: Mapping[str, np.ndarray], warmup_steps: int) -> bytes:
    """Plot one panel per metric as a PNG, averaged over at most ``MAX_CURVE_POINTS`` blocks of steps.

    Args:
        history: By metric name, its value at each step, with NaN where it was not logged.
        warmup_steps: The position of the dotted line that marks the end of the warm-up; 0 for no line.
    """
    row_count = math.ceil(len(history) / PANELS_PER_ROW)
    figure = Figure(figsize=(2.4 * PANELS_PER_ROW, 2.0 * row_count))
    margin = 0.15 / row_count
    figure.subplots_adjust(left=0.04, bottom=margin, right=0.99, top=1 - margin, wspace=0.28, hspace=0.45)
    for panel_number, (name, values) in enumerate(history.items(), start=1):
        axes = figure.add_subplot(row_count, PANELS_PER_ROW, panel_number, xlim=(0, len(values)))
        logged_indices = np.flatnonzero(np.isfinite(values))
        blocks = np.array_split(logged_indices, min(len(logged_indices), MAX_CURVE_POINTS))
        steps = [block.mean() + 1 for block in blocks]
        means = [values[block].mean() for block in blocks]
        axes.plot(steps, means, linewidth=1.3)
        if warmup_steps:
            axes.axvline(warmup_steps, color="gray", linestyle=":", linewidth=1)
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.locator_params(nbins=4)
        style_axes(axes)
    return encode_png(figure)
