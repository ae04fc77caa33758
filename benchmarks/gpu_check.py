"""``make gpu-check``: the GPU benchmarks and the tests of the CUDA kernels, as one table.

Each part is a process with a timeout, so one that fails or hangs leaves the others their results.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from benchmarks.processes import kill_process_tree
from benchmarks.report import NOT_MEASURED, BenchmarkTable, add_output_option, report_table
from uavseg.utils.device import describe_hardware

DEFAULT_TIMEOUT = 460
# The step benchmark stops its runs this much earlier than it is killed, and reports what it has.
STEP_REPORT_SECONDS = 15
STEP_TARGETS = {"MEKD warm-up": "3×", "MEKD distillation": "3×", "Student alone": "2×", "ThinDyUNet": "2×"}

type Rows = list[dict[str, str]]


class Check(NamedTuple):
    """A row of the table. ``read_result`` takes its part's CSV rows, and may raise LookupError."""

    name: str
    target: str
    read_result: Callable[[Rows], str]


class Part(NamedTuple):
    """A process.

    Attributes:
        arguments: Those of Python. ``{output}`` is the directory for its CSV file, ``{timeout}`` its seconds.
        time_weight: Its share of the time that is left when it starts, relative to the later parts'.
        checks: The rows that it provides.
    """

    arguments: Sequence[str]
    time_weight: float
    checks: Sequence[Check]


def _find_row(rows: Rows, name: str) -> dict[str, str]:
    """Return the first row that has a cell ``name``."""
    for row in rows:
        if name in row.values():
            return row
    raise LookupError(name)


def _make_cell_reader(row_name: str, column: str) -> Callable[[Rows], str]:
    return lambda rows: _find_row(rows, row_name)[column]


def _make_scan_reader(kernel: str) -> Callable[[Rows], str]:
    def read_ratio(rows: Rows) -> str:
        paper_rows = [row for row in rows if row["Shape"] == rows[0]["Shape"]]
        _find_row(paper_rows, "sequential")  # The ratios are to this kernel, unless it failed its check.
        return _find_row(paper_rows, kernel)["Time ratio"]

    return read_ratio


def _list_step_checks() -> Iterator[Check]:
    for name, target in STEP_TARGETS.items():

        def read_memory(rows: Rows, name: str = name) -> str:
            sizes = [_find_row(rows, name)[column] for column in ("Compiled (GB)", "Eager (GB)")]
            return NOT_MEASURED if NOT_MEASURED in sizes else "{} GB, against {} GB".format(*sizes)

        yield Check(f"{name}: speedup over eager mixed precision", target, _make_cell_reader(name, "Speedup"))
        yield Check(f"{name}: peak memory", "no more", read_memory)
        yield Check(f"{name}: GPU busy", "90%", _make_cell_reader(name, "GPU busy"))


_BENCHMARK = ("-m", "benchmarks", "--output={output}")
# The short parts come first, so that the long ones inherit the time that they leave.
PARTS = {
    "scan": Part(
        (*_BENCHMARK, "scan"),
        60,
        [
            Check("Scan: speedup over the associative kernel", "2×", _make_scan_reader("associative")),
            Check("Scan: speedup over mamba-ssm", "1×", _make_scan_reader("mamba-ssm")),
        ],
    ),
    "device_prediction": Part(
        (*_BENCHMARK, "device_prediction"),
        40,
        [
            Check(
                "4K frame to mask: speedup over host tiling",
                "4×",
                _make_cell_reader("On the device", "Speedup"),
            )
        ],
    ),
    "jobs": Part(
        (*_BENCHMARK, "jobs"),
        100,
        [Check("Jobs per hour at budget=quick: speedup", "4×", _make_cell_reader("Default", "Speedup"))],
    ),
    "step": Part(
        (*_BENCHMARK, "step", "--", "--only=speed", "--timeout={timeout}"), 270, list(_list_step_checks())
    ),
    "tests": Part(
        ("-m", "pytest", "-q", "-m", "gpu", "tests/mekd/scan"),
        15,
        [Check("Tests of the CUDA kernels", "pass", lambda rows: "pass")],
    ),
}


def run_part(part: Part, timeout: float) -> tuple[Rows, str | None]:
    """Run a part, whose output goes to the terminal, and return its CSV rows and its failure, if any.

    Args:
        part: The process to run.
        timeout: The seconds after which it is killed, with its children.
    """
    with tempfile.TemporaryDirectory() as directory:
        values = {"output": directory, "timeout": max(1, timeout - STEP_REPORT_SECONDS)}
        process = subprocess.Popen([sys.executable, *(text.format(**values) for text in part.arguments)])
        try:
            exit_code = process.wait(timeout)
            failure = f"failed with status {exit_code}" if exit_code else None
        except subprocess.TimeoutExpired:
            failure = f"timed out after {timeout:.0f} s"
            kill_process_tree(psutil.Process(process.pid))
            process.wait()
        files = sorted(Path(directory).glob("*.csv"))
        return [
            row for file in files for row in csv.DictReader(file.read_text("utf-8").splitlines())
        ], failure


def run_parts(parts: Sequence[Part], timeout: float) -> tuple[list[list[str]], bool]:
    """Return the rows of the table, and whether a part failed.

    Args:
        parts: The parts, which run one after another.
        timeout: The seconds for all of them.
    """
    deadline = time.monotonic() + timeout
    table_rows = []
    has_failed = False
    for index, part in enumerate(parts):
        time_share = part.time_weight / sum(later.time_weight for later in parts[index:])
        rows, failure = run_part(part, max(1, time_share * (deadline - time.monotonic())))
        has_failed |= failure is not None
        for check in part.checks:
            result = f"{NOT_MEASURED}: {failure}" if failure else NOT_MEASURED
            with suppress(LookupError):
                if rows or not failure:
                    result = check.read_result(rows)
            table_rows.append([check.name, result, check.target])
    return table_rows, has_failed


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table, and exit with status 1 if a part fails."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="by default all")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT, help="seconds for all parts")
    add_output_option(parser)
    options = parser.parse_args(arguments)
    parts = [PARTS[name] for name in options.part or PARTS]
    hardware_description = "no CUDA device"
    rows = [[check.name, NOT_MEASURED, check.target] for part in parts for check in part.checks]
    has_failed = False
    if torch.cuda.is_available():
        hardware_description = describe_hardware(torch.device("cuda"))
        rows, has_failed = run_parts(parts, options.timeout)
    columns = ["Check", "Measured", "Target"]
    report_table(
        BenchmarkTable("gpu_check", "GPU check", hardware_description, columns, rows), options.output
    )
    if has_failed:
        sys.exit(1)


if __name__ == "__main__":
    main()
