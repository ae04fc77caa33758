"""Which edits make a finished run stale. Edits are made in a copy of the source, or in a user's module."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
from pytorch_lightning.loops import _EvaluationLoop

from tests.golden.values import read_values
from uavseg.errors import RunInterruptedError, UserError
from uavseg.runs import components, provenance
from uavseg.runs.components import EVALUATION, is_neutral, list_modules, list_project_components
from uavseg.runs.conditions import CONDITIONS
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.provenance import explain_changes, get_component_state, hash_component, read_lock
from uavseg.sweeps.single_run import train_run
from uavseg.training.datamodule import FrameLoader
from uavseg.utils import source

ROOT = Path(__file__).parents[3]
USER_TASK = """
from mekd.supervised import SupervisedTask
from own_weights import WEIGHT

class Task(SupervisedTask):
    def losses(self, images, batch):
        terms = super().losses(images, batch)
        terms.add("own", terms.compute_total(), WEIGHT)
        return terms
"""


def clear_caches():
    for module in (source, components, provenance):
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()


def test_lock_is_up_to_date():
    locked = {name: entry["hash"] for name, entry in read_lock()["components"].items()}
    assert locked == {name: hash_component(name) for name in list_project_components()}, "Run make lock."


def test_components_have_source_golden_values_and_known_conditions():
    assert read_values().keys() == list_project_components().keys()
    for name, roots in list_project_components().items():
        assert set(roots) <= list_modules(name).keys(), name
        changes = read_lock()["components"][name].get("changes", {})
        assert list(changes) == [
            str(number) for number in range(2, get_component_state(name)["revision"] + 1)
        ]
        assert all(change.get("condition") in (None, *CONDITIONS) for change in changes.values())


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["recipe=thindyunet", "student=thindyunet", "student.width=16", "student.depth=1"],
        ["recipe=realtime", "student=realtime"],
        ["recipe=video", "student=video"],
        ["loss=cirkd", "teacher=['recipe=student_only','student=stdc1']"],
        ["recipe=foundation", "teacher=['student=dinov2','student.layers=[1]']", "dataset.labeled_share=0.5"],
    ],
    ids=str,
)
def test_training_executes_only_tracked_files(
    overrides, compose_run, tiny_overrides, disable_reports, tmp_path, monkeypatch
):
    has_student = any(item.startswith("student=") for item in overrides)
    shared = [item for item in tiny_overrides if not (has_student and item.startswith("student"))]
    run = compose_run(*shared, "budget.steps=3", f"runs_dir={tmp_path}", *overrides)
    for stage in run.dependencies:
        if not stage.is_warmup:
            train_run(stage)
    executed = {"step": set(), "validation": set()}
    tool = sys.monitoring.PROFILER_ID
    phases = []

    def trace(function, phase):
        def traced(*arguments, **options):
            phases.append(phase)
            sys.monitoring.restart_events()
            try:
                return function(*arguments, **options)
            finally:
                phases.pop()
                sys.monitoring.restart_events()

        return traced

    def record(code, _):
        if phases and code.co_name != "<module>":
            executed[phases[-1]].add(code.co_filename)
        return sys.monitoring.DISABLE

    monkeypatch.setattr("pytorch_lightning.Trainer.fit", trace(pl.Trainer.fit, "step"))
    monkeypatch.setattr(FrameLoader, "__len__", trace(FrameLoader.__len__, "validation"))
    for method in ("setup_data", "run"):
        monkeypatch.setattr(_EvaluationLoop, method, trace(getattr(_EvaluationLoop, method), "validation"))
    sys.monitoring.use_tool_id(tool, "provenance")
    sys.monitoring.register_callback(tool, sys.monitoring.events.PY_START, record)
    sys.monitoring.set_events(tool, sys.monitoring.events.PY_START)
    try:
        train_run(run)
    finally:
        sys.monitoring.free_tool_id(tool)

    for phase, files in executed.items():
        paths = [Path(file).relative_to(ROOT) for file in files if Path(file).is_relative_to(ROOT)]
        modules = {
            ".".join(path.with_suffix("").parts)
            for path in paths
            if path.parts[0] in ("uavseg", "mekd", "thindyunet")
        }
        names = [name for name in run.components if name != EVALUATION or phase == "validation"]
        tracked = {module for name in names for module in list_modules(name)}
        assert modules & tracked
        assert {module for module in modules - tracked if not is_neutral(module)} == set(), phase


@pytest.fixture
def edit_user_task(tmp_path, monkeypatch):
    """Writes the helper module that a user's own task imports."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_loss.py").write_text(USER_TASK)

    def write(text):
        (tmp_path / "own_weights.py").write_text(text)
        clear_caches()

    yield write
    for name in ("own_loss", "own_weights"):
        sys.modules.pop(name, None)
    clear_caches()


def test_edited_code_stops_until_stale_is_set(make_tiny_run, edit_user_task, disable_reports, tmp_path):
    def build_plan(*overrides):
        return TrainingPlan(
            [make_tiny_run("recipe=student_only", "budget.steps=2", "loss.task=own_loss.Task", *overrides)]
        )

    edit_user_task("WEIGHT = 1\n")
    train_run(build_plan().runs[0])
    edit_user_task('"""A docstring."""\n\nWEIGHT = (1)  # and a comment\n')
    build_plan().resolve_stale_runs()
    edit_user_task("WEIGHT = 2\n")
    with pytest.raises(UserError, match=r"(?s)own_weights\.py.*stale=reuse"):
        build_plan().resolve_stale_runs()
    build_plan("stale=reuse").resolve_stale_runs()
    assert not build_plan().missing
    build_plan("stale=retrain").resolve_stale_runs()
    assert build_plan().missing
    assert len(list(tmp_path.glob("runs/stale/*/metrics.json"))) == 1


def test_edited_segment_stays_stale_after_revert(make_tiny_run, edit_user_task, disable_reports, stop_after):
    overrides = ("recipe=student_only", "budget.steps=4", "loss.task=own_loss.Task")
    edit_user_task("WEIGHT = 1\n")
    stop_after(2)
    with pytest.raises(RunInterruptedError):
        train_run(make_tiny_run(*overrides))
    edit_user_task("WEIGHT = 2\n")
    train_run(run := make_tiny_run(*overrides, "stale=reuse"))
    segments = run.read_record()["segments"]
    assert [(segment["steps"], segment["precision"]) for segment in segments] == [
        ([0, 2], "float32"),
        ([2, 4], "float32"),
    ]
    assert "torch" in segments[0]["libraries"]
    edit_user_task("WEIGHT = 1\n")
    with pytest.raises(UserError, match=r"own_weights\.py"):
        train_run(make_tiny_run(*overrides))


def test_stale_warmup_makes_run_stale(make_tiny_run, disable_reports):
    run = make_tiny_run("budget.steps=3")
    train_run(run.warmup)
    record = run.warmup.read_record()
    record["segments"][0]["components"]["task/mekd"] |= {"hash": "other", "edited": {"mekd.losses": "other"}}
    run.warmup.record_file.write_text(json.dumps(record))
    train_run(make_tiny_run("budget.steps=3", "stale=reuse"))
    shutil.rmtree(run.warmup.directory)
    assert run.explain_stale_training() == [f"{ROOT / 'mekd/losses.py'} differs."]


def test_revision_reason_applies_under_its_condition(monkeypatch):
    changes = {"2": {"reason": "Old."}, "3": {"reason": "TIFFs changed.", "condition": "has_tiffs"}}
    entry = {"revision": 3, "hash": hash_component("data"), "changes": changes}
    monkeypatch.setattr(provenance, "read_lock", lambda: {"components": {"data": entry}})
    assert explain_changes("data", {"revision": 2}, lambda _: True) == ["data, revision 3: TIFFs changed."]
    assert explain_changes("data", {"revision": 2}, lambda _: False) == []
    assert explain_changes("data", {"revision": 1}, lambda _: False) == ["data, revision 2: Old."]
    assert "newer" in explain_changes("data", {"revision": 4}, lambda _: False)[0]


@pytest.fixture
def checkout(tmp_path):
    """A copy of the source, and a function that runs Python in it."""
    directory = tmp_path / "checkout"
    for name in ("uavseg", "mekd", "thindyunet", "tests/golden"):
        shutil.copytree(ROOT / name, directory / name)
    shutil.copytree(ROOT / "conf", directory / "uavseg/conf", dirs_exist_ok=True)

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(directory)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)

    return directory, run_python


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.usefixtures("preload_libraries")
def test_refactor_keeps_runs_current_and_change_does_not(
    checkout, tiny_student_overrides, disable_reports, make_tiny_run
):
    directory, run_python = checkout
    run = make_tiny_run("recipe=student_only", "budget.steps=2", "expert.width=320")
    train_run(run)
    command = ["-m", "uavseg", "train", *tiny_student_overrides, "recipe=student_only", "budget.steps=2"]
    command.append(f"runs_dir={run.config.runs_dir}")
    # Measuring every component is the job of test_golden.py.
    replace_text(
        directory / "tests/golden/lock.py",
        "measure_components(components if",
        "measure_components(['task/supervised', 'evaluation'] if",
    )

    (directory / "mekd/moved.py").write_text(
        (directory / "mekd/supervised.py")
        .read_text()
        .replace("terms", "parts")
        .replace("training.parts", "training.terms")
    )
    replace_text(directory / "uavseg/conf/loss/supervised.yaml", "mekd.supervised.", "mekd.moved.")
    assert "moved.py differs" in run_python(*command).stderr
    assert "stay current" in run_python("-m", "tests.golden.lock").stdout
    assert "already finished" in run_python(*command).stderr

    miou = run.read_metrics()["val"]["miou"]
    model_mtime = run.model_file.stat().st_mtime_ns
    replace_text(
        directory / "uavseg/metrics/confusion.py",
        "safe_divide, intersections,",
        "safe_divide, 2 * intersections,",
    )
    refusal = run_python("-m", "tests.golden.lock")
    assert refusal.returncode and "evaluation gives other values" in refusal.stderr
    assert "scored again" in run_python(*command).stderr
    assert run.read_metrics()["val"]["miou"] == pytest.approx(2 * miou)
    assert run.model_file.stat().st_mtime_ns == model_mtime

    replace_text(directory / "uavseg/utils/seed.py", ">> 1", ">> 2")
    assert "seed.py differs" in run_python(*command).stderr
