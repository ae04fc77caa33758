"""Planning and training whole tables."""

import csv
import subprocess
import sys

import pytest
import yaml

from uavseg.runs.plan import TrainingPlan
from uavseg.sweeps.single_run import train_run
from uavseg.tables.definition import find_tables, list_builtin_tables
from uavseg.tables.expansion import TableRequest, expand_tables, label_runs
from uavseg.tables.results import collect_metrics
from uavseg.training.preflight import check_stages

ROWS = [
    {"name": "Diverges", "overrides": ["recipe=student_only", "schedule.learning_rate=1e30"]},
    {"name": "MEKD"},
]
# The jobs train in the command's process, so that one signal kills the sweep and its job.
SINGLE_PROCESS_MAIN = """
from uavseg.cli.main import main
from uavseg.sweeps.processes import TrainingJob, read_stage
from uavseg.training.job import train_stage

TrainingJob.run = lambda job, *_: train_stage(read_stage(job.settings_file)) or 0
main()
"""


@pytest.fixture
def write_definition(tmp_path):
    def write(**content):
        file = tmp_path / "custom.yaml"
        file.write_text(yaml.safe_dump({"title": "Custom", **content}))
        return str(file)

    return write


@pytest.mark.slow
@pytest.mark.usefixtures("preload_libraries")
def test_table_survives_kill_and_failed_job(
    run_cli, tiny_overrides, make_tiny_run, disable_reports, write_definition, tmp_path
):
    arguments = ("table", write_definition(rows=ROWS), *tiny_overrides, "seeds=[0]")
    command = [sys.executable, "-c", SINGLE_PROCESS_MAIN, *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as sweep:
        assert any("val mIoU" in line for line in sweep.stderr)  # the warm-up has ended
        sweep.kill()

    result = run_cli(*arguments, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "  Diverges, seed 0: loss/" in result.stderr
    assert "job.log" in result.stderr
    assert "] Run: " in result.stderr, "The launcher's worker processes forward the jobs' logs"
    with (tmp_path / "tables/custom.csv").open() as file:
        means = {row["row"]: row["mean"] for row in csv.DictReader(file) if row["metric"] == "mIoU"}
    uninterrupted_run = make_tiny_run(runs_dir="uninterrupted")
    train_run(uninterrupted_run)
    expected_mean = round(100 * uninterrupted_run.read_metrics()["val"]["miou"], 6)
    assert means == {"Diverges": "", "MEKD": str(expected_mean)}

    write_definition(rows=ROWS[1:])
    result = run_cli(*arguments)
    assert result.returncode == 0
    assert "Run:" not in result.stderr
    assert "MEKD" in result.stdout


def test_efficiency_needs_no_model_file_and_is_cached(
    tiny_student_overrides, disable_reports, write_definition, tmp_path, monkeypatch
):
    file = write_definition(
        columns=[{"name": "FPS", "key": "efficiency.fps"}],
        rows=[{"name": "Student", "overrides": ["recipe=student_only"]}],
    )
    definitions = find_tables(file)
    request = TableRequest.parse([*tiny_student_overrides, "seeds=[0]", f"runs_dir={tmp_path}"])
    entries = expand_tables(definitions, request)["custom"]
    run = entries[0].run
    train_run(run)
    run.model_file.unlink()

    def get_efficiency():
        return collect_metrics(definitions["custom"], entries)["Student"][entries[0].replicate]["efficiency"]

    monkeypatch.setattr("uavseg.profiling.efficiency.measure_durations", lambda _: [0.25])
    efficiency = get_efficiency()
    assert efficiency["fps"] == 4
    assert efficiency["parameters"] == run.read_metrics()["parameters"]

    monkeypatch.setattr("uavseg.profiling.efficiency.measure_durations", lambda _: [0.5])
    assert get_efficiency()["fps"] == 4
    monkeypatch.setattr("uavseg.utils.device.get_device_model", lambda _: "Another processor")
    assert get_efficiency()["fps"] == 2


def test_label_runs_sets_group_and_tags(tiny_student_overrides, write_definition):
    overrides = ["recipe=student_only", "loss=kd", "teacher=['recipe=student_only']"]
    definitions = find_tables(write_definition(rows=[{"name": "KD ${x}", "overrides": overrides}]))
    request = TableRequest.parse([*tiny_student_overrides, "seeds=[0]", "logger.tags=[user]"])
    entries = expand_tables(definitions | {"other": definitions["custom"]}, request)
    (run,) = label_runs(entries)
    assert run.key == entries["custom"][0].run.key
    assert run.config.logger.group == "KD ${x}"
    assert run.teacher.config.logger.group is None
    assert run.config.logger.tags == run.teacher.config.logger.tags == ["user", "custom", "other"]


def test_builtin_tables_pass_preflight(tiny_overrides, tmp_path):
    arguments = [*tiny_overrides[:4], "budget=smoke", tiny_overrides[-1], "seeds=[0]", f"runs_dir={tmp_path}"]
    entries = expand_tables(find_tables("all"), TableRequest.parse(arguments))
    assert entries.keys() == list_builtin_tables().keys()
    check_stages(TrainingPlan([entry.run for table in entries.values() for entry in table]).pending)

    ablations = TrainingPlan(
        [entry.run for number in range(6, 14) for entry in entries[f"mekd/table{number}"]]
    )
    assert len(ablations.runs) == 26
    assert len({run.warmup.key for run in ablations.runs if run.warmup}) == 10
