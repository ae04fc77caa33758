"""Read back what the real client writes when it is offline."""

import json
import os
import struct
import subprocess
import sys

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from uavseg.config.schemas import LoggerSettings
from uavseg.errors import RunInterruptedError, UserError
from uavseg.sweeps.dashboard import build_workspace
from uavseg.sweeps.single_run import train_run
from uavseg.training.wandb_client import log_tables, require_login, shorten_tags

BLOCK = 32768
HEADER = 7
FULL = 1
LAST = 4


def read_entries(content):
    """The file is a LevelDB log behind a header of its own: entries in fragments that stay within blocks."""
    offset = HEADER
    entry = b""
    while offset + HEADER <= len(content):
        if -offset % BLOCK < HEADER:
            offset += -offset % BLOCK
        _, length, kind = struct.unpack_from("<IHB", content, offset)
        entry += content[offset + HEADER : (offset := offset + HEADER + length)]
        if kind in (FULL, LAST):
            yield entry
            entry = b""


def read_sessions(directory):
    """For each time that the client ran, its records by kind."""
    for file in sorted(
        directory.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns
    ):
        records = {}
        for record in map(Record.FromString, read_entries(file.read_bytes())):
            kind = record.WhichOneof("record_type")
            records.setdefault(kind, []).append(getattr(record, kind))
        yield records


def get_logged_values(session):
    return {
        "/".join(item.nested_key) or item.key: json.loads(item.value_json)
        for row in session["history"]
        for item in row.item
    }


def test_wandb_run_fails_and_resumes(make_tiny_run, disable_reports, stop_after, caplog):
    run = make_tiny_run("recipe=student_only", "logger=wandb", "logger.group=row", "logger.tags=[table]")
    stop_after(5)
    with pytest.raises(RunInterruptedError):
        train_run(run)
    train_run(run)
    stopped, resumed = read_sessions(run.directory)
    assert [session["exit"][0].exit_code for session in (stopped, resumed)] == [1, 0]
    details = resumed["run"][0]
    assert details.resume
    assert details.run_id == stopped["run"][0].run_id
    assert (details.run_group, list(details.tags)) == ("row", ["table"])
    assert {"budget", "student"} < {item.key for item in details.config.update}
    metrics = get_logged_values(resumed)
    scores = run.read_metrics()["val"]
    assert metrics["val/miou"] == pytest.approx(scores["miou"])
    assert metrics["val/iou/road"] == pytest.approx(scores["iou"]["road"])
    assert "loss/dice" in metrics
    assert list(run.directory.glob("wandb/*/files/media/images/mask/**/*.png"))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_wandb_run_has_the_warmup_curve_monitors_and_model(make_tiny_run, disable_reports):
    overrides = ("budget.steps=8", "trainer.log_every=2", "budget.validation_images=1")
    train_run(make_tiny_run(*overrides).warmup)
    run = make_tiny_run(*overrides, "logger=wandb", "logger.log_model=true")
    train_run(run)
    (session,) = read_sessions(run.directory)
    rows = [get_logged_values({"history": [row]}) for row in session["history"]]
    loss_rows = [row for row in rows if "loss/total" in row]
    assert [row["step"] for row in loss_rows] == [2, 4, 6, 8]
    assert [row["loss/total"] for row in loss_rows] == pytest.approx(
        run.read_history()["loss/total"][1::2], rel=1e-5
    )
    for name in ("train/learning_rate", "train/gradient_norm", "train/images_per_second"):
        assert all(row[name] > 0 for row in loss_rows), name
    assert [row["step"] for row in rows if "val/miou" in row] == [2, 8]
    assert not [name for name in get_logged_values(session) if "student" in name]
    (table_file,) = run.directory.glob("wandb/offline-run-*/files/media/table/val/confusion*.table.json")
    counts = [count for _, _, count in json.loads(table_file.read_text())["data"]]
    assert counts == [count for row in run.read_metrics()["val"]["confusion"] for count in row]
    assert "model" in {artifact.type for artifact in session["artifact"]}


def test_tensorboard_logger_writes_losses_and_scores(make_tiny_run, disable_reports):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = make_tiny_run("recipe=student_only", "budget.steps=4", "trainer.log_every=2", "logger=tensorboard")
    train_run(run)
    events = EventAccumulator(str(run.directory / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss/dice")] == [2, 4]
    assert events.Scalars("val/miou")[-1].value == pytest.approx(run.read_metrics()["val"]["miou"])
    assert not (run.directory / "wandb").exists()


LOSES_ITS_SERVICE = """
import sys, pathlib, psutil
from uavseg.config.schemas import LoggerSettings
from uavseg.training.wandb_client import open_wandb_run

with open_wandb_run(LoggerSettings(True, False, "p", None, None, []), pathlib.Path(sys.argv[1])) as run:
    run.log({"loss": 1.0})
    if step_count := int(sys.argv[2]):
        from uavseg.training.loggers import RunWandbLogger

        log = RunWandbLogger(experiment=run)
    services = psutil.Process().children(recursive=True)
    assert services
    for service in services:
        service.terminate()
    psutil.wait_procs(services)
    for step in range(1, step_count):
        log.log_metrics({"loss": 1.0}, step)
print("done")
"""


@pytest.mark.parametrize("steps", [0, 200])
@pytest.mark.usefixtures("preload_libraries")
def test_job_outlives_wandb_service(tmp_path, steps):
    line = [sys.executable, "-c", LOSES_ITS_SERVICE, str(tmp_path), str(steps)]
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    result = subprocess.run(line, capture_output=True, text=True, timeout=120, env=environment)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert result.stderr == "W&B's service has stopped. Training continues without it.\n" * bool(steps)


def make_settings(**changes):
    given = {"wandb": True, "online": False, "project": "p", "entity": None, "group": None, "tags": []}
    return LoggerSettings(**given | changes)


def test_log_tables_writes_wandb_table(tmp_path):
    log_tables(make_settings(), tmp_path, ["row", "mean"], {"table9": [["Student", 1.5]]})
    (file,) = tmp_path.glob("wandb/offline-run-*/files/media/table/**/*.table.json")
    assert json.loads(file.read_text()) == {"columns": ["row", "mean"], "data": [["Student", 1.5]]}


def test_online_without_key_stops_without_prompt(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with pytest.raises(UserError, match="wandb login"):
        require_login(make_settings(online=True))


def test_dashboard_is_valid_workspace():
    specification = build_workspace("team", "project")._to_model().model_dump_json()
    assert "train/gate" in specification


def test_invalid_project_name_is_explained(tmp_path):
    with pytest.raises(UserError, match=r"W&B cannot start.*a/b.*logger=none"):
        log_tables(make_settings(project="a/b"), tmp_path, ["row"], {"table9": []})


def test_long_tags_are_shortened_and_stay_distinct():
    tags = shorten_tags(["short", "x" * 70 + "a", "x" * 70 + "b"])
    assert [len(tag) for tag in tags] == [5, 64, 64] and len(set(tags)) == 3
