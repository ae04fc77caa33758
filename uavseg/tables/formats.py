"""Rendering result tables for the terminal, and as Markdown and CSV. Names are escaped in every format."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from uavseg.tables.result_table import ResultTable
from uavseg.utils.files import escape_csv_formula

RECORD_FIELDS = (
    "dataset", "row", "metric", "mean", "std", "seeds", "difference", "ci_low", "ci_high", "published",
)  # fmt: skip
_RICH_STYLES_BY_RANK = {None: "", 1: "bold", 2: "underline"}
_MARKDOWN_ALIGNMENTS = {"left": ":--", "center": ":-:", "right": "--:"}
_CSV_DECIMALS = 6


def build_rich_table(table: ResultTable) -> Table:
    """Lay out a table for the terminal, without its caption."""
    rich_table = Table(title=Text(table.title), box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False)
    for heading in table.format_header():
        rich_table.add_column(Text(heading.text), justify=heading.alignment, overflow="fold")
    for cells in table.format_body():
        rich_table.add_row(*(Text(cell.text, _RICH_STYLES_BY_RANK[cell.rank]) for cell in cells))
    return rich_table


def render_markdown(tables: Sequence[ResultTable]) -> str:
    """Render each table as a GitHub-flavored Markdown section with its caption."""
    sections = []
    for table in tables:
        headings = table.format_header()
        header = [_escape_markdown(heading.text) for heading in headings]
        alignments = [_MARKDOWN_ALIGNMENTS[heading.alignment] for heading in headings]
        body = [
            [cell.format_markup(_escape_markdown, "**%s**", "<ins>%s</ins>") for cell in cells]
            for cells in table.format_body()
        ]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *body])
        title = _escape_markdown(table.title)
        sections.append(f"### {title}\n\n{grid}\n\n{_escape_markdown(table.caption)}\n")
    return "\n".join(sections)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", text).replace("\n", " ")


def list_records(tables: Sequence[ResultTable]) -> list[list[Any]]:
    """Return the values of ``RECORD_FIELDS`` for each dataset, row and column, with None for a gap."""
    records = []
    for table in tables:
        for row in table.rows:
            for index, (column, score) in enumerate(zip(table.columns, row.scores, strict=True)):
                record: dict[str, Any] = dict.fromkeys(RECORD_FIELDS)
                record.update(dataset=table.dataset, row=row.name, metric=column.name)
                record.update(seeds=0, published=row.published[index])
                if score is not None:
                    record.update(mean=score.mean, std=score.std, seeds=score.count)
                if index == 0 and row.difference is not None:
                    record["difference"] = row.difference.mean
                    record["ci_low"], record["ci_high"] = row.difference.confidence_interval or (None, None)
                records.append(list(record.values()))
    return records


def render_csv(tables: Sequence[ResultTable]) -> str:
    """Render one definition's tables in long format: ``RECORD_FIELDS``, then 1 or 0 for each component."""
    definition = tables[0].definition
    flags_by_row = {
        row.name: [int(name in row.components) for name in definition.components] for row in definition.rows
    }
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow([*RECORD_FIELDS, *(f"component:{name}" for name in definition.components)])
    for record in list_records(tables):
        row_name = record[RECORD_FIELDS.index("row")]
        writer.writerow([*map(_format_csv_value, record), *flags_by_row[row_name]])
    return buffer.getvalue()


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, str):
        return escape_csv_formula(value)
    return round(value, _CSV_DECIMALS) if isinstance(value, float) else value
