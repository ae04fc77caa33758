"""Rendering result tables, their figures and the links to their runs as one HTML page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uavseg.tables.curves import get_row_style
from uavseg.tables.expansion import FOLD_KEY, get_override_key
from uavseg.tables.result_table import ResultRow, ResultTable
from uavseg.utils.html import render_template


@dataclass(frozen=True)
class TableSection:
    """Everything that one table definition produces.

    Attributes:
        title: The definition's title.
        tables: The results on each dataset.
        figures: PNG files by name: ``plot`` for the chart, and a dataset's name for its predictions.
        curves: By dataset and then by title, an ``<svg>`` element with the rows' training curves.
    """

    title: str
    tables: Sequence[ResultTable]
    figures: dict[str, bytes]
    curves: dict[str, dict[str, str]]


def render_tables_page(title: str, sections: Sequence[TableSection], page_directory: Path) -> str:
    """Render an HTML page that is self-contained, except for its links to the runs' reports.

    Args:
        title: The page's heading.
        sections: Its content. More than one section adds a table of contents.
        page_directory: The directory of the page, to which the links are relative.
    """
    return render_template(
        "uavseg.tables",
        "tables",
        title=title,
        sections=sections,
        max_row_count=max(len(table.rows) for section in sections for table in section.tables),
        get_row_style=get_row_style,
        find_reports=partial(_find_reports, page_directory=page_directory),
        split_overrides=_split_overrides,
    )


def _find_reports(row: ResultRow, page_directory: Path) -> dict[str, str | None]:
    """Return the relative path of each run's report, or None if it has none, by the replicate's name."""
    return {
        str(entry.replicate): (
            Path(os.path.relpath(entry.run.report_file, page_directory)).as_posix()
            if entry.run.is_finished and entry.run.report_file.exists()
            else None
        )
        for entry in row.entries
    }


def _split_overrides(table: ResultTable) -> tuple[list[str], list[list[str]]]:
    """Return the overrides that all rows have, and the remaining ones of each row."""
    row_overrides = [
        [
            override
            for override in row.entries[0].overrides
            if not (table.averages_folds and get_override_key(override) == FOLD_KEY)
        ]
        for row in table.rows
    ]
    shared = [item for item in row_overrides[0] if all(item in overrides for overrides in row_overrides)]
    return shared, [[item for item in overrides if item not in shared] for overrides in row_overrides]
