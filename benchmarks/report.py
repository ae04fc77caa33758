"""Printing a benchmark's results as a table, and saving them as CSV."""

import argparse
import csv
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.table import Table

NOT_MEASURED = "not measured"
_REDIRECTED_OUTPUT_WIDTH = 140


@dataclass(frozen=True)
class BenchmarkTable:
    """The results of one measurement.

    Attributes:
        name: The stem of the CSV file.
        title: What was measured.
        hardware: The device that it was measured on.
        columns: The column headers, which must be distinct.
        rows: One cell for each column.
        caption: Conditions and targets that apply to all rows. Like ``title``, it is not saved.
    """

    name: str
    title: str
    hardware: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def add_output_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--output DIRECTORY`` to a command line."""
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", help="also write each table as DIRECTORY/NAME.csv"
    )


def report_table(table: BenchmarkTable, output_directory: Path | None) -> None:
    """Print a table, and optionally save it.

    Args:
        table: The results.
        output_directory: Receives ``NAME.csv``: the table's columns, then the uavseg, Python and PyTorch
            versions and the hardware. None saves nothing.
    """
    _print_table(table)
    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)
        _write_csv(table, output_directory / f"{table.name}.csv")


def _print_table(table: BenchmarkTable) -> None:
    rich_table = Table(title=f"{table.title}: {table.hardware}", caption=table.caption)
    for index, column in enumerate(table.columns):
        rich_table.add_column(column, justify="right" if index else "left")
    for row in table.rows:
        rich_table.add_row(*row)
    console = Console(markup=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    console.print(rich_table)


def _write_csv(table: BenchmarkTable, path: Path) -> None:
    environment = {
        "uavseg": version("uavseg"),
        "Python": platform.python_version(),
        "PyTorch": version("torch"),
        "Hardware": table.hardware,
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*table.columns, *environment], lineterminator="\n")
        writer.writeheader()
        writer.writerows(dict(zip(table.columns, row, strict=True)) | environment for row in table.rows)
