"""Charts of result tables, with one panel per dataset."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uavseg.reports.plots import encode_png, style_axes
from uavseg.tables.result_table import ResultTable


def plot_sensitivity(tables: Sequence[ResultTable]) -> bytes:
    """Plot the first column against the rows as a PNG, with error bars of one standard deviation."""
    figure = Figure(figsize=(5.2 * len(tables), 3.2), layout="constrained")
    for axes, table in _create_panels(figure, tables):
        positions = range(len(table.rows))
        scores = [row.scores[0] for row in table.rows]
        means = [score.mean if score else math.nan for score in scores]
        stds = [score.std if score and score.std else math.nan for score in scores]
        axes.errorbar(positions, means, stds, marker="o", capsize=4, label="Measured")
        if table.has_published:
            published = [math.nan if row.published[0] is None else row.published[0] for row in table.rows]
            axes.plot(positions, published, "s--", color="gray", label="Published")
            axes.legend(frameon=False, fontsize=8)
        axes.set_xticks(positions, [row.name for row in table.rows], parse_math=False)
        axes.set_xlim(-0.4, len(positions) - 0.6)
        axes.set_xlabel(table.definition.plot or "", parse_math=False)
        axes.set_ylabel(table.columns[0].name, parse_math=False)
    return encode_png(figure)


def plot_scatter(tables: Sequence[ResultTable]) -> bytes:
    """Plot the two columns that ``scatter`` names as a PNG, with one point per row."""
    figure = Figure(figsize=(7.5 * len(tables), 4), layout="constrained")
    for axes, table in _create_panels(figure, tables):
        column_names = [column.name for column in table.columns]
        x_name, y_name = table.definition.scatter
        for row, marker in zip(table.rows, cycle("os^D")):
            x = row.scores[column_names.index(x_name)]
            y = row.scores[column_names.index(y_name)]
            if x and y:
                label = f" {row.name}"  # Matplotlib hides a label that starts with an underscore
                axes.errorbar(x.mean, y.mean, y.std, fmt=marker, capsize=3, label=label)
        axes.set_xlabel(x_name, parse_math=False)
        axes.set_ylabel(y_name, parse_math=False)
        if axes.containers:
            legend = axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
            for text in legend.texts:
                text.set_parse_math(False)
    return encode_png(figure)


def _create_panels(figure: Figure, tables: Sequence[ResultTable]) -> Iterator[tuple[Axes, ResultTable]]:
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        axes.set_title(table.dataset_title, fontsize=10, parse_math=False)
        style_axes(axes)
        yield axes, table
