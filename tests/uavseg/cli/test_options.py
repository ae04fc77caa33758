"""The options of ``train``, ``table`` and ``demo``, and those that several commands share."""

import json
import logging
import re
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from typer.testing import CliRunner

from uavseg.cli.main import app
from uavseg.sweeps.single_run import train_run
from uavseg.training.estimate import TrainingEstimate


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.exception
    return result.stdout


@pytest.fixture(autouse=True)
def isolate_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)


@pytest.mark.parametrize("overrides", [[], ["dataset=synthetic"]])
def test_train_help_lists_public_choices(overrides):
    text = invoke_cli("train", *overrides, "--help")
    assert "mobilenetv3" in text and "--cfg job" in text
    assert "schema" not in text and "for_student" not in text


def test_version_is_printed():
    assert invoke_cli("--version") == invoke_cli("train", "--version") == f"uavseg {version('uavseg')}\n"


def test_config_dir_works_in_every_command(make_tiny_run, tiny_student_overrides, disable_reports, tmp_path):
    run = make_tiny_run("recipe=student_only", "budget.steps=2")
    train_run(run)
    for path, settings in {
        "dataset/custom.yaml": {"defaults": ["folder", "_self_"], "name": "custom"},
        "loss/heavy.yaml": {"defaults": ["supervised", "_self_"], "dice": 3},
    }.items():
        (tmp_path / "configs" / path).parent.mkdir(parents=True)
        (tmp_path / "configs" / path).write_text(yaml.safe_dump(settings))
    data_options = ["--root", run.dataset.index.root, "--dataset", "custom", "--config-dir", "configs"]
    assert "custom in" in invoke_cli("check", *data_options, tiny_student_overrides[-1])
    assert (
        json.loads(invoke_cli("eval", run.directory, *data_options, "--json"))["protocol"]["dataset"]
        == "custom"
    )

    rows = [{"name": "Heavy", "overrides": ["recipe=student_only", "loss=heavy"]}]
    (tmp_path / "custom.yaml").write_text(yaml.safe_dump({"title": "Custom", "rows": rows}))
    assert "missing" in invoke_cli(
        "table", "custom.yaml", "--config-dir", "configs", "--render-only", *tiny_student_overrides
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["dataset=synthetic", "--cfg", "job", "seed=7"], "\nseed: 7\n"),
        (["dataset=synthetic", "-c", "job", "-p", "budget", "--resolve"], "# @package budget\n"),
        (["--hydra-help"], "hydra/launcher: basic, joblib"),
        (["dataset=synthetic", "--info", "searchpath"], "pkg://uavseg.conf"),
    ],
)
def test_train_supports_hydra_flags(arguments, expected, monkeypatch, request):
    # Hydra prints through the root logger. At its DEBUG level, every later composition would print too.
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    request.addfinalizer(partial(logging.root.setLevel, logging.root.level))
    assert expected in invoke_cli("train", *arguments)


def test_train_config_path_replaces_builtin_configs(tmp_path):
    Path("primary.yaml").write_text("answer: 42")
    assert invoke_cli("train", "--config-path", tmp_path, "-cn", "primary", "--cfg", "job") == "answer: 42\n"


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (["-m", "seed=range(2)"], "seed", [0, 1]),
        (["-m", "+hydra.sweeper.params={seed:'3,4'}"], "seed", [3, 4]),
        (["hydra.mode=MULTIRUN", "seed=5,6"], "seed", [5, 6]),
        (["-m", "logger=glob(*)"], "logger", ["csv", "none", "tensorboard", "wandb"]),
    ],
)
def test_train_expands_sweeps(monkeypatch, arguments, key, expected):
    jobs = []
    monkeypatch.setattr("uavseg.sweeps.multirun.run_sweep", lambda overrides, _: jobs.extend(overrides))
    invoke_cli("train", "dataset=synthetic", *arguments)
    assert [sorted(job) for job in jobs] == [["dataset=synthetic", f"{key}={value}"] for value in expected]


def test_table_plan_lists_runs_without_training(tiny_overrides, monkeypatch):
    def estimate_training(stages):
        return TrainingEstimate({stage.key: 7200 / 21 for stage in stages}, 2**30, 2**32, "a test CPU")

    monkeypatch.setattr("uavseg.training.estimate.estimate_training", estimate_training)
    rows = [{"name": "Two-stage"}, {"name": "Online", "overrides": ["schedule=online"]}]
    Path("custom.yaml").write_text(yaml.safe_dump({"title": "Custom", "rows": rows}))
    output = invoke_cli("table", "custom.yaml", "--plan", *tiny_overrides, "seeds=[0]")
    assert len(re.findall(r"seed 0  \w+  missing; warm-up \w+ missing, shared by 2\n", output)) == 2
    assert "2 distinct runs: 0 done, 2 missing. Sharing runs and warm-ups cuts 24 steps to 21" in output
    assert "Left: 3 job(s) of 21 steps. Time estimate: 2.0 h one after another on a test CPU" in output
    assert not Path("runs").exists()
    assert not Path("tables").exists()


@pytest.mark.parametrize(("paper", "table_name"), [("mekd", "demo"), ("thindyunet", "demo_drones")])
def test_demo_trains_and_composes_each_row_once(
    tiny_overrides, train_jobs_in_process, monkeypatch, paper, table_name
):
    compositions = []
    load_configuration = ConfigLoaderImpl.load_configuration

    def record_composition(loader, **arguments):
        compositions.append(arguments["overrides"])
        return load_configuration(loader, **arguments)

    monkeypatch.setattr(ConfigLoaderImpl, "load_configuration", record_composition)
    overrides = [*tiny_overrides, "budget.steps=2"]
    if paper == "thindyunet":  # its rows select the student, and it has no experts
        overrides = [override for override in overrides if not override.startswith(("student", "expert"))]
        overrides += ["student.width=8", "student.depth=2", "trainer.winograd=false"]
    output = invoke_cli("demo", "--only", paper, "--out", "out", *overrides)

    (model_file,) = re.findall(r"Model: +(.*)", output)
    assert Path(model_file).is_file()
    assert "missing" not in Path(f"out/{table_name}.md").read_text(encoding="utf-8")
    assert len(compositions) == 3, "One for each of the two rows, and one for the launcher"
