"""``uavseg runs``."""

import csv
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock
from typer.testing import CliRunner

from uavseg.cli.main import app
from uavseg.errors import UserError
from uavseg.utils.files import write_json


@pytest.fixture(autouse=True)
def create_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, dice, miou, seconds in [("a", 0.3, 0.5, 30), ("b", 0.7, 0.6, 20), ("c", 10, None, None)]:
        settings = {"student.name": "stdc1", "loss.dice": dice, "seed": 0}
        if name == "b":
            settings["loss.terms.x.label"] = "=1+1"
        write_json(Path("runs", name, "run.json"), {"format": 2, "settings": settings})
        if miou is not None:
            metrics = {"format": 1, "val": {"miou": miou, "oa": 1 - miou}, "train_seconds": seconds}
            write_json(Path("runs", name, "metrics.json"), metrics)


def invoke_runs(*arguments):
    return CliRunner().invoke(app, ["runs", *arguments], catch_exceptions=False).stdout.splitlines()


def test_runs_shows_only_differing_settings():
    _, best, second, unfinished = invoke_runs()
    assert best.startswith("b    finished  miou 60.00  20 s")
    assert best.endswith("  loss.dice=0.7 loss.terms.x.label==1+1")
    assert second.endswith("  loss.dice=0.3")
    assert unfinished.split()[:2] == ["c", "failed"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--sort loss.dice", "abc"),
        ("--sort time", "bac"),
        ("--reverse", "abc"),
        ("--score oa", "abc"),
        ("--limit 1", "b"),
        ("--where state=finished --where student=stdc*", "ba"),
        ("--where loss.dice=3e-1,10", "ac"),
        ("--where loss.dice!=0.3", "bc"),
        ("--where score>55", "b"),
        ("--where seed=1", ""),
    ],
)
def test_runs_sorts_and_filters(arguments, expected):
    assert "".join(line[0] for line in invoke_runs(*arguments.split())[1:]) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sort loss.dcie", "such as: loss.dice"),
        ("--where score>x", "not a condition"),
        ("x", "not a directory"),
    ],
)
def test_runs_refuses_invalid_option(arguments, message):
    with pytest.raises(UserError, match=message):
        invoke_runs(*arguments.split())


def test_runs_csv_escapes_formulas():
    best, *_ = csv.DictReader(invoke_runs("--csv"))
    assert (best["score"], best["loss.dice"], best["loss.terms.x.label"]) == ("60.0", "0.7", "'=1+1")


def test_runs_distinguishes_running_from_partial():
    Path("runs/c/last.ckpt").touch()
    with FileLock("runs/.locks/c.lock"):
        assert "running" in invoke_runs()[-1]
    assert "partial" in invoke_runs()[-1]


def test_runs_reads_released_format_and_skips_damaged_runs_without_torch():
    with zipfile.ZipFile(Path(__file__).parents[1] / "released" / "0.1.0.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.endswith(".json")])
    write_json(Path("finished/invalid/run.json"), {"format": 2, "settings": [1]})
    write_json(Path("finished/newer/run.json"), {"format": 99})
    script = "import sys; sys.modules['torch'] = None; from uavseg.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "runs", "finished"], capture_output=True, text=True
    )
    assert "finished  detection.f1 0.00" in result.stdout and "finished  miou" in result.stdout
    assert result.stderr.count("Warning: Skipped") == 2
