"""The command line of the benchmarks, and the CSV files that it writes."""

import csv
import platform
from importlib.metadata import version
from pathlib import Path

import pytest

from benchmarks.cli import BENCHMARK_NAMES, main, parse_arguments
from benchmarks.report import BenchmarkTable


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("", (list(BENCHMARK_NAMES), [], None)),
        ("scan drones --output out", (["scan", "drones"], [], Path("out"))),
        ("--output out manifest 1000", (["manifest"], ["1000"], Path("out"))),
        ("prediction --model a --root b", (["prediction"], ["--model", "a", "--root", "b"], None)),
        ("networks -- realtime", (["networks"], ["realtime"], None)),
    ],
)
def test_parse_arguments_separates_names_from_arguments(command_line, expected):
    assert parse_arguments(command_line.split()) == expected


@pytest.mark.parametrize("command_line", ["nonsense", "scan drones nonsense"])
def test_parse_arguments_rejects_unknown_names(command_line, capsys):
    with pytest.raises(SystemExit):
        parse_arguments(command_line.split())
    assert "'nonsense' is not a benchmark" in capsys.readouterr().err


def test_main_prints_table_and_writes_csv(monkeypatch, tmp_path, capsys):
    table = BenchmarkTable("scan", "Title", "CPU, 2 thread(s)", ["Scan", "Ratio"], [["loop", "9.5×"]])
    monkeypatch.setattr("benchmarks.scan.run_benchmark", lambda arguments: [table])
    main(["scan", "--output", str(tmp_path / "results")])
    assert "9.5×" in capsys.readouterr().out
    assert list(csv.reader((tmp_path / "results/scan.csv").read_text("utf-8").splitlines())) == [
        ["Scan", "Ratio", "uavseg", "Python", "PyTorch", "Hardware"],
        ["loop", "9.5×", version("uavseg"), platform.python_version(), version("torch"), "CPU, 2 thread(s)"],
    ]
