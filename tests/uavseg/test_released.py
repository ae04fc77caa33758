"""Files that release 0.1.0 wrote, packed by ``released/make.py``, open whole. Newer ones are refused."""

import csv
import json
import runpy
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import uavseg
from uavseg.errors import UserError
from uavseg.export.pipeline import export_model
from uavseg.labeling.dataset_writer import DatasetWriter
from uavseg.runs.plan import TrainingPlan
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import read_model
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint

FIXTURE_DIRECTORY = Path(__file__).with_name("released")
KINDS = ("scenes", "drones")


@pytest.fixture(scope="module")
def fixture_script():
    return SimpleNamespace(**runpy.run_path(str(FIXTURE_DIRECTORY / "make.py")))


@pytest.fixture
def contents(tmp_path, monkeypatch):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / "0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("contents.json").read_bytes())


@pytest.fixture
def find_released_run(fixture_script, contents, tmp_path):
    """The run that today's code finds for the command that the release was given."""

    def find(kind, state):
        path_overrides = f"runs_dir={state}", f"cache_dir='{tmp_path / 'cache'}'"
        return fixture_script.compose_run(*contents["overrides"][kind], *path_overrides)

    return find


def read_history(run):
    with (run.directory / "history.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([row[name] or "nan" for row in rows], float) for name in rows[0]}


def assert_predicts(model, kind):
    with np.load("logits.npz") as stored:
        segmenter = uavseg.load(model, device="cpu")
        exact = segmenter.engine.precision == "float32"
        tolerance = (1e-3 if exact else 0.1) * np.abs(stored[kind]).max()
        np.testing.assert_allclose(segmenter.compute_logits(stored["image"]), stored[kind], atol=tolerance)
    return segmenter.info


@pytest.mark.parametrize("kind", KINDS)
def test_released_run_is_found_and_model_opens(find_released_run, kind):
    run = find_released_run(kind, "finished")
    assert not TrainingPlan([run]).pending
    assert "val" in run.format_headline() and run.read_record()["settings"] == run.settings
    network, info = read_model(run.directory)
    torch.testing.assert_close(network.state_dict(), load_file(run.model_file), rtol=0, atol=0)
    with safe_open(run.model_file, "pt") as file:
        assert json.loads(file.metadata()["uavseg.info"]).items() <= json.loads(info.to_json()).items()
    assert_predicts(run.directory, kind)


def test_released_best_checkpoint_holds_model_and_scores(find_released_run):
    run = find_released_run("drones", "finished")
    best = read_checkpoint(run.best_checkpoint_file)
    weights = {name.removeprefix("student."): weight for name, weight in best.state_dict.items()}
    torch.testing.assert_close(weights, load_file(run.model_file), rtol=0, atol=0)
    assert best.record.scores["val"]["confusion"] == run.read_metrics()["val"]["confusion"]


@pytest.mark.parametrize("export", ["onnx", "openvino"])
def test_released_export_opens(find_released_run, export):
    assert (
        assert_predicts(export, "drones") == read_model(find_released_run("drones", "finished").directory)[1]
    )


@pytest.mark.parametrize(("kind", "step"), [("scenes", 4), ("scenes", 2), ("drones", 4)])
def test_released_partial_run_resumes(find_released_run, disable_reports, capsys, kind, step):
    run = find_released_run(kind, "partial")
    uninterrupted_run = find_released_run(kind, "finished")
    if step == run.config.warmup_steps:
        run.checkpoint_file.unlink()
    train_run(run)
    stderr = capsys.readouterr().err
    assert "Warm-up:" not in stderr and ("Resuming at step 4" in stderr) == (step == 4)
    actual = read_history(run)
    for name, expected in read_history(uninterrupted_run).items():
        np.testing.assert_array_equal(actual[name][:step], expected[:step])
        np.testing.assert_allclose(actual[name], expected, rtol=0.02, atol=1e-4, err_msg=name)
    # With another optimiser state, the weights would differ by about the rate.
    name = "head.classifier.weight" if kind == "drones" else "decoder.classifier.weight"
    rate = run.config.schedule.learning_rate
    actual_weight, expected_weight = (
        load_file(compared_run.model_file)[name] for compared_run in (run, uninterrupted_run)
    )
    torch.testing.assert_close(actual_weight, expected_weight, rtol=0, atol=rate / 10)


def test_released_networks_keep_their_tensors(fixture_script, contents):
    assert len(contents["networks"]) == 21
    for name, stored in contents["networks"].items():
        assert fixture_script.hash_tensor_layout(ModelInfo.from_json(stored["info"])) == stored["layout"], (
            name
        )


def test_released_label_journal_is_read(contents):
    with (output := DatasetWriter(Path("labelled"))).open():
        assert [record.boxes for record in output.records.values()] == [[[0, 0, 1, 1]]]


def increase_format_version(file):
    if file.suffix == ".json":
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {"format": 99}))
    elif file.suffix == ".ckpt":
        torch.save(torch.load(file) | {"format": 99, "unheard_of": 1}, file)
    elif file.suffix == ".safetensors":
        save_file({"unheard_of": torch.zeros(1)}, file, {"uavseg.format": "99"})
    elif file.suffix == ".onnx":
        onnx.helper.set_model_props(model := onnx.load(file), {"uavseg.format": "99"})
        onnx.save(model, file)
    else:
        file.write_bytes(file.read_bytes().replace(b'uavseg.format value="1"', b'uavseg.format value="99"'))


@pytest.mark.parametrize("name", ["last.ckpt", "run.json"])
def test_newer_partial_run_is_refused_and_unchanged(find_released_run, name):
    run = find_released_run("drones", "partial")
    increase_format_version(run.directory / name)
    before = {file: file.read_bytes() for file in (run.checkpoint_file, run.directory / "run.json")}
    with pytest.raises(UserError, match=rf"{name} has format 99.*Upgrade uavseg"):
        train_run(run)
    assert {file: file.read_bytes() for file in before} == before


def test_newer_results_and_models_are_refused(find_released_run):
    run = find_released_run("drones", "finished")
    increase_format_version(run.metrics_file)
    with pytest.raises(UserError, match=r"metrics\.json has format 99.*Upgrade uavseg"):
        run.format_headline()
    for file in (run.model_file, Path("onnx/model.onnx"), Path("openvino/model.xml")):
        increase_format_version(file)
        with pytest.raises(UserError, match=rf"{file.name} has format 99.*Upgrade uavseg"):
            uavseg.load(file, device="cpu")


@pytest.mark.parametrize(
    ("override", "reason"),
    [("evaluation.boundary_tolerance=0.008", "share of the diagonal"), ("trainer.devices=2", None)],
)
def test_released_run_is_stale_only_if_a_fix_changes_it(
    fixture_script, find_released_run, contents, override, reason
):
    original = find_released_run("scenes", "finished")
    run = fixture_script.compose_run(
        *contents["overrides"]["scenes"], "runs_dir=finished", f"cache_dir='{Path.cwd()}/cache'", override
    )
    shutil.copytree(original.directory, run.directory)
    assert run.explain_stale_training() == []
    assert [reason in line for line in run.explain_stale_scores()] == ([True] if reason else [])
    train_run(run)
    assert run.is_complete
    assert (run.read_metrics()["protocol"]["boundary_tolerance"] == 0.008) == bool(reason)
    assert run.read_metrics()["val"]["confusion"] == original.read_metrics()["val"]["confusion"]


def test_released_run_with_timm_norms_on_several_gpus_is_stale(fixture_script, find_released_run, contents):
    overrides = [
        "runs_dir=finished",
        f"cache_dir='{Path.cwd()}/cache'",
        "trainer.devices=2",
        "student.backbone=test_efficientnet",
    ]
    run = fixture_script.compose_run(*contents["overrides"]["scenes"], *overrides)
    shutil.copytree(find_released_run("scenes", "finished").directory, run.directory)
    assert run.explain_stale_training() == []
    run.metrics_file.write_text(json.dumps(run.read_metrics() | {"hardware": {"device": "NVIDIA A100"}}))
    with pytest.raises(UserError, match="lost their activations"):
        train_run(run)


def test_released_run_of_edited_code_stays_stale(find_released_run):
    run = find_released_run("scenes", "finished")
    record = json.loads(run.record_file.read_bytes())
    record["code"]["mekd.losses"] = "0" * 64
    run.record_file.write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"losses\.py differs"):
        train_run(run)


def test_released_export_is_replaced_by_same_model(find_released_run):
    file = export_model(find_released_run("drones", "finished").directory, "onnx", Path("onnx"))
    assert uavseg.load(file, device="cpu").engine.metadata["uavseg.format"] == "3"
