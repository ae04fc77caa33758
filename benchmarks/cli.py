"""The command line of ``python -m benchmarks``."""

import argparse
import subprocess
import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path

from benchmarks.report import add_output_option, report_table

BENCHMARK_NAMES = (
    "scan",
    "training",
    "step",
    "loop",
    "jobs",
    "pipeline",
    "networks",
    "drones",
    "realtime",
    "video",
    "labeling",
    "annotations",
    "prediction",
    "device_prediction",
    "prediction_memory",
    "maps",
    "polygons",
    "manifest",
)


def parse_arguments(arguments: list[str]) -> tuple[list[str], list[str], Path | None]:
    """Return the benchmarks to run, the arguments to pass to a single one, and the output directory."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s [--output DIRECTORY] [NAME...] [--] [ARGUMENT...]",
        description=f"Run the named benchmarks, or all: {', '.join(BENCHMARK_NAMES)}.",
        epilog="Further arguments, and all after --, are passed to a single benchmark.",
        allow_abbrev=False,
    )
    add_output_option(parser)
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    options, remaining_arguments = parser.parse_known_args(arguments[:separator_index])
    names = list(takewhile(lambda argument: argument in BENCHMARK_NAMES, remaining_arguments))
    benchmark_arguments = remaining_arguments[len(names) :] + arguments[separator_index + 1 :]
    if benchmark_arguments and not names:
        parser.error(
            f"'{benchmark_arguments[0]}' is not a benchmark. Choose from: {', '.join(BENCHMARK_NAMES)}."
        )
    if benchmark_arguments and len(names) > 1:
        parser.error(f"'{benchmark_arguments[0]}' is not a benchmark, and only a single one takes arguments.")
    return names or list(BENCHMARK_NAMES), benchmark_arguments, options.output


def main(arguments: list[str]) -> None:
    """Run the benchmarks that ``arguments`` select, and exit with status 1 if any fails."""
    names, benchmark_arguments, output_directory = parse_arguments(arguments)
    if len(names) == 1:
        for table in import_module(f"benchmarks.{names[0]}").run_benchmark(benchmark_arguments):
            report_table(table, output_directory)
        return
    command = [sys.executable, "-m", "benchmarks"]
    if output_directory:
        command.append(f"--output={output_directory}")
    # Each gets a new process, so that none inherits another's memory or threads.
    failed_names = [name for name in names if subprocess.run([*command, name]).returncode]
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")
