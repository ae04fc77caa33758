"""The results of a table on one dataset, independent of the output format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from uavseg.errors import UserError
from uavseg.reports.protocol import get_dataset_title
from uavseg.tables.caption import build_caption
from uavseg.tables.definition import ColumnDefinition, RowDefinition, TableDefinition
from uavseg.tables.expansion import Replicate, TableEntry, group_by_dataset
from uavseg.tables.results import MetricsByRow, collect_metrics
from uavseg.tables.statistics import CONFIDENCE_LEVEL, SampleSummary, summarize_differences, summarize_scores

MISSING_TEXT = "missing"
UNDEFINED_TEXT = "–"
COMPONENT_MARKS = {True: "✓", False: "×"}
_KEY_NOT_FOUND = object()


@dataclass(frozen=True)
class TableHeading:
    """The heading of one column.

    Attributes:
        name: The unescaped name.
        alignment: The alignment of the column.
        latex: LaTeX source that replaces ``name``, if the definition has any.
        prefix: Unescaped text before the name.
        suffix: Unescaped text after the name.
    """

    name: str
    alignment: Literal["left", "center", "right"] = "right"
    latex: str | None = None
    prefix: str = ""
    suffix: str = ""

    @property
    def text(self) -> str:
        """The whole heading, unescaped."""
        return f"{self.prefix}{self.name}{self.suffix}"


@dataclass(frozen=True)
class TableCell:
    """One formatted cell.

    Attributes:
        text: The unescaped content.
        rank: 1 for a column's best value, 2 for its second best, and otherwise None.
        latex: LaTeX source that replaces ``text``, if the definition has any.
    """

    text: str
    rank: int | None = None
    latex: str | None = None

    def format_markup(self, escape: Callable[[str], str], best_pattern: str, second_pattern: str) -> str:
        """Escape the text, and highlight it according to its rank.

        Args:
            escape: Escapes text for the output format.
            best_pattern: The markup of rank 1, with ``%s`` for the text.
            second_pattern: The markup of rank 2.
        """
        patterns = {None: "%s", 1: best_pattern, 2: second_pattern}
        return patterns[self.rank] % escape(self.text)


@dataclass(frozen=True)
class ResultRow:
    """The results of one row over its seeds and folds.

    Attributes:
        definition: The row's definition.
        entries: Its runs, finished or not.
        finished_count: The number of finished runs.
        scores: For each column, the scaled metric, or None if no finished run defines it.
        difference: The first column minus that of the reference row, paired by seed and fold.
        published: For each column, the paper's value or None.
        initial_weights: How the student is initialized, such as ``pretrained``.
    """

    definition: RowDefinition
    entries: list[TableEntry]
    finished_count: int
    scores: list[SampleSummary | None]
    difference: SampleSummary | None
    published: list[float | None]
    initial_weights: str

    @property
    def name(self) -> str:
        """The row's heading."""
        return self.definition.name


@dataclass(frozen=True)
class ResultTable:
    """The results of one table definition on one dataset.

    Attributes:
        definition: The table's definition.
        dataset: The option of the ``dataset`` group.
        columns: The definition's columns, followed by any per-class IoUs.
        rows: The results, in the definition's order.
        caption: The conditions of the measurement.
    """

    definition: TableDefinition
    dataset: str
    columns: list[ColumnDefinition]
    rows: list[ResultRow]
    caption: str = ""

    @property
    def dataset_title(self) -> str:
        """The dataset's display name."""
        return get_dataset_title(self.rows[0].entries[0].run.config)

    @property
    def title(self) -> str:
        """The definition's title, followed by the dataset's."""
        return f"{self.definition.title} ({self.dataset_title})"

    @property
    def averages_folds(self) -> bool:
        """Whether each row has runs on every fold of a cross-validation."""
        return self.rows[0].entries[0].fold is not None

    @property
    def has_published(self) -> bool:
        """Whether any row has a published value."""
        return bool(self._published_indices)

    @property
    def _published_indices(self) -> list[int]:
        indices = range(len(self.columns))
        return [index for index in indices if any(row.published[index] is not None for row in self.rows)]

    @property
    def _has_mixed_initial_weights(self) -> bool:
        return len({row.initial_weights for row in self.rows}) > 1

    def format_header(self) -> list[TableHeading]:
        """Return the heading of each cell of a row of :meth:`format_body`."""
        metric_headings = [TableHeading(column.name, latex=column.latex) for column in self.columns]
        header = [TableHeading("", "left")]
        header += [TableHeading(name, "center") for name in self.definition.components]
        if self._has_mixed_initial_weights:
            header.append(TableHeading("Initial weights"))
        header.append(TableHeading("Runs" if self.averages_folds else "Seeds"))
        header += metric_headings
        header.append(replace(metric_headings[0], prefix="Δ ", suffix=f" [{CONFIDENCE_LEVEL:.0%} CI]"))
        header += [replace(metric_headings[index], prefix="Published ") for index in self._published_indices]
        return header

    def format_body(self) -> list[list[TableCell]]:
        """Return the cells of each row, starting with its name."""
        return [self._format_row(row) for row in self.rows]

    def _format_row(self, row: ResultRow) -> list[TableCell]:
        cells = [TableCell(row.name, latex=row.definition.latex)]
        cells += [
            TableCell(COMPONENT_MARKS[name in row.definition.components])
            for name in self.definition.components
        ]
        if self._has_mixed_initial_weights:
            cells.append(TableCell(row.initial_weights))
        run_count = len(row.entries)
        is_complete = row.finished_count == run_count
        cells.append(TableCell(str(run_count) if is_complete else f"{row.finished_count} of {run_count}"))
        cells += [self._format_score(row, index) for index in range(len(self.columns))]
        cells.append(TableCell(self._format_difference(row)))
        cells += [TableCell(self._format_published(row, index)) for index in self._published_indices]
        return cells

    def _format_score(self, row: ResultRow, index: int) -> TableCell:
        score = row.scores[index]
        if score is None:
            return TableCell(UNDEFINED_TEXT if row.finished_count else MISSING_TEXT)
        digits = self.columns[index].digits
        text = f"{score.mean:.{digits}f}"
        if score.std is not None:
            text += f" ± {score.std:.{digits}f}"
        return TableCell(text, self._rank_mean(score.mean, index))

    def _rank_mean(self, mean: float, index: int) -> int | None:
        """Rank by the rounded values, so that cells which look equal get the same highlight."""
        column = self.columns[index]
        scores = [row.scores[index] for row in self.rows]
        rounded_means = {round(score.mean, column.digits) for score in scores if score is not None}
        ranking = sorted(rounded_means, reverse=not column.lower_is_better)
        rank = ranking.index(round(mean, column.digits)) + 1
        return rank if rank <= 2 and len(ranking) > 1 else None

    def _format_difference(self, row: ResultRow) -> str:
        if row.name == self.definition.reference_name:
            return "reference"
        if row.difference is None:
            return UNDEFINED_TEXT
        number_format = f"+z.{self.columns[0].digits}f"
        text = f"{row.difference.mean:{number_format}}"
        if interval := row.difference.confidence_interval:
            text += f" [{interval[0]:{number_format}}, {interval[1]:{number_format}}]"
        return text

    def _format_published(self, row: ResultRow, index: int) -> str:
        value = row.published[index]
        return UNDEFINED_TEXT if value is None else f"{value:.{self.columns[index].digits}f}"


def build_result_tables(definition: TableDefinition, entries: Sequence[TableEntry]) -> list[ResultTable]:
    """Summarize a table's finished runs, separately for each dataset.

    Args:
        definition: The table's definition.
        entries: All of its runs. Unfinished ones leave gaps.

    Raises:
        UserError: If every row has a finished run, and none has a number at a column's key.
    """
    return [
        _build_result_table(definition, dataset, dataset_entries)
        for dataset, dataset_entries in group_by_dataset(entries).items()
    ]


def _build_result_table(
    definition: TableDefinition, dataset: str, entries: Sequence[TableEntry]
) -> ResultTable:
    metrics_by_row = collect_metrics(definition, entries)
    _check_column_keys(definition, metrics_by_row, entries[0].run.metrics_file)
    index = entries[0].run.dataset.index
    class_names = index.classes.names if definition.per_class else ()
    class_columns = [ColumnDefinition(name, f"{definition.main_split}.iou.{name}") for name in class_names]
    columns = definition.columns + class_columns
    reference_scores = _get_scores(metrics_by_row[definition.reference_name], columns[0])

    # Scores on a part of a dataset, or on other splits, are not comparable with the paper's.
    has_published_splits = not index.is_partial and all(
        entry.run.config.dataset.folds is None for entry in entries
    )

    rows = []
    for row in definition.rows:
        row_entries = [entry for entry in entries if entry.row == row.name]
        scores = [_get_scores(metrics_by_row[row.name], column) for column in columns]
        is_reference = row.name == definition.reference_name
        published = _list_published_values(row, dataset, len(definition.columns), class_names)
        rows.append(
            ResultRow(
                definition=row,
                entries=row_entries,
                finished_count=len(metrics_by_row[row.name]),
                scores=[summarize_scores(column_scores) for column_scores in scores],
                difference=None if is_reference else summarize_differences(scores[0], reference_scores),
                published=published if has_published_splits else [None] * len(columns),
                initial_weights=row_entries[0].run.initial_weights,
            )
        )

    table = ResultTable(definition, dataset, columns, rows)
    defines_published = any(dataset in row.published | row.published_classes for row in definition.rows)
    caption = build_caption(
        definition,
        entries,
        metrics_by_row,
        shows_published=table.has_published,
        omits_published=defines_published and not has_published_splits,
    )
    return replace(table, caption=caption)


def _list_published_values(
    row: RowDefinition, dataset: str, column_count: int, class_names: Sequence[str]
) -> list[float | None]:
    """Return the paper's value for each defined column, then for each class, matched case-insensitively."""
    class_ious = {name.casefold(): iou for name, iou in row.published_classes.get(dataset, {}).items()}
    column_values = row.published.get(dataset, [None] * column_count)
    return column_values + [class_ious.get(name.casefold()) for name in class_names]


def _get_metric(metrics: dict[str, Any], key: str) -> Any:
    """Return the value at a dotted key, which is None for an undefined score, or ``_KEY_NOT_FOUND``."""
    if key in metrics:  # a class name may contain dots
        return metrics[key]
    prefix, _, remainder = key.partition(".")
    if not isinstance(metrics.get(prefix), dict):
        return _KEY_NOT_FOUND
    return _get_metric(metrics[prefix], remainder)


def _get_scores(
    row_metrics: dict[Replicate, dict[str, Any]], column: ColumnDefinition
) -> dict[Replicate, float]:
    values = {replicate: _get_metric(metrics, column.key) for replicate, metrics in row_metrics.items()}
    return {key: column.scale * value for key, value in values.items() if isinstance(value, int | float)}


def _check_column_keys(definition: TableDefinition, metrics_by_row: MetricsByRow, metrics_file: Path) -> None:
    if not all(metrics_by_row.values()):
        return  # an unfinished row may be the only one with that key
    all_metrics = [metrics for row_metrics in metrics_by_row.values() for metrics in row_metrics.values()]
    for column in definition.columns:
        if not any(
            isinstance(_get_metric(metrics, column.key), int | float | None) for metrics in all_metrics
        ):
            raise UserError(f"No run has a number at '{column.key}'. Choose a key of {metrics_file}.")
