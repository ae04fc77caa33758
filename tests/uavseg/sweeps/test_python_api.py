"""``uavseg.train``."""

import gc
import json
import logging
import multiprocessing
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import hydra
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra

import uavseg
from uavseg.sweeps.live_code import clear_source_caches
from uavseg.sweeps.main_module import export_main_definitions

TERM_SOURCE = """
import torch
SCALE = {scale}
def scale(value):
    return SCALE * value
class Term(torch.nn.Module):
    def forward(self, inputs):
        return scale(inputs.logits.new_ones(()))
"""


@pytest.fixture
def overrides(tiny_student_overrides, disable_reports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("UAVSEG_IMPORT_DIRECTORIES", "[]")
    return [*tiny_student_overrides, "recipe=student_only", "budget.steps=1"]


@pytest.fixture
def define_main(tmp_path, monkeypatch):
    monkeypatch.setattr("uavseg.sweeps.main_module.user_data_dir", lambda _: tmp_path)

    def execute_script(source):
        script = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        script.write_text(source)
        module = ModuleType("__main__")
        exec(compile(source, script, "exec"), vars(module))
        monkeypatch.setitem(sys.modules, "__main__", module)

    return execute_script


def capture_process_state():
    return (
        list(sys.argv),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        GlobalHydra.instance().hydra,
        multiprocessing.get_start_method(allow_none=True),
        (gc.isenabled(), gc.get_freeze_count() > 0),
        [
            (logger.level, list(logger.handlers))
            for logger in map(logging.getLogger, ("", "uavseg", "pytorch_lightning"))
        ],
        torch.get_rng_state().tolist(),
    )


def test_train_returns_run_and_restores_process_state(overrides):
    gc.unfreeze()
    multiprocessing.set_start_method(None, force=True)
    with hydra.initialize(version_base="1.3"), ThreadPoolExecutor() as executor:
        expected_state = capture_process_state()
        result = executor.submit(uavseg.train, overrides).result()
        assert capture_process_state() == expected_state
    assert result.metrics == json.loads((result.directory / "metrics.json").read_bytes())
    assert result.objective == result.metrics["val"]["miou"]
    assert result.model_path == result.directory / "model.safetensors"


def test_train_reloads_edited_module(overrides, tmp_path):
    term_overrides = ["+loss.terms.edited._target_=edited_term.Term", "+loss.terms.edited.weight=1"]
    for scale in (3, 40):
        (tmp_path / "edited_term.py").write_text(TERM_SOURCE.format(scale=scale))
        result = uavseg.train([*overrides, *term_overrides, "stale=retrain"])
        assert str(scale) in (result.directory / "history.csv").read_text().splitlines()[1].split(",")


def test_export_main_definitions_names_module_by_used_source(overrides, define_main, tmp_path):
    def export_term(source):
        define_main(source)
        (path,) = export_main_definitions(["__main__.Term"])
        return path

    path = export_term(TERM_SOURCE.format(scale=1))
    assert export_term(f"unrelated = object()\n{TERM_SOURCE.format(scale=1)}") == path
    assert export_term(TERM_SOURCE.format(scale=2)) != path
    assert runpy.run_path(str(tmp_path / "code" / path.replace(".Term", ".py")))["scale"](5) == 5
    with pytest.raises(uavseg.UserError, match="global SCALE, a Tensor"):
        export_term(TERM_SOURCE.format(scale="torch.ones(1)"))


def test_export_main_definitions_follows_edited_local_import(overrides, define_main, tmp_path):
    sys.path.append(str(tmp_path))
    (tmp_path / "local_scale.py").write_text("def get_scale(): return 1")
    define_main("from local_scale import get_scale\ndef compute(): return get_scale()")
    path = export_main_definitions(["__main__.compute"])
    (tmp_path / "local_scale.py").write_text("def get_scale(): return 20")
    clear_source_caches()
    assert export_main_definitions(["__main__.compute"]) != path
    assert sys.modules["__main__"].compute() == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dataset=synthetic", "not a list of strings"),
        (["dataset=synthetic", "-m"], "applies only to the command"),
        (["dataset=synthetic", "sede=1"], "no setting 'sede'"),
        (["+loss.terms.x._target_=__main__.Undefined"], "is not defined"),
    ],
)
def test_train_refuses_invalid_overrides(arguments, message):
    with pytest.raises(uavseg.UserError, match=message):
        uavseg.train(arguments)


def test_import_loads_no_training_library():
    script = "import sys, uavseg; uavseg.train; assert not {'torch', 'hydra', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
