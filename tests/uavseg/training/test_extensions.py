"""Tasks that use Lightning's own hooks, and what happens to a finished run's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning.callbacks import EMAWeightAveraging
from safetensors.torch import load_file

import uavseg
from mekd.supervised import SupervisedTask
from uavseg.errors import UserError
from uavseg.evaluation.scoring import score_split
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint, write_checkpoint
from uavseg.training.fit import synchronize_batch_norms
from uavseg.training.student import build_student

pytestmark = pytest.mark.usefixtures("disable_reports")

STUDENT_ONLY = ("recipe=student_only", "budget.steps=6", "schedule.learning_rate_ramp=0")
STUDENTS = sorted(file.stem for file in (Path(__file__).parents[3] / "conf/student").glob("*.yaml"))


def test_configured_ema_callback_scores_saved_weights(make_tiny_run, monkeypatch):
    overrides = (*STUDENT_ONLY, "schedule.learning_rate=0.02")
    train_run(plain_run := make_tiny_run(*overrides, runs_dir="plain"))
    monkeypatch.setattr(SupervisedTask, "configure_callbacks", lambda _: [EMAWeightAveraging(decay=0.99)])
    train_run(run := make_tiny_run(*overrides))
    scored = score_split(uavseg.load(run.model_file, device="cpu"), run.dataset.index, "val")
    assert abs(plain_run.read_metrics()["val"]["oa"] - scored["oa"]) > 0.01
    assert run.read_metrics()["val"]["oa"] == pytest.approx(scored["oa"], abs=2e-3)


@pytest.mark.parametrize("name", [name for name in STUDENTS if name not in ("timm", "custom")])
def test_synchronized_batch_norms_preserve_outputs(name, compose_run, tiny_overrides):
    run = compose_run(*tiny_overrides[:4], tiny_overrides[-1], "recipe=student_only", f"student={name}")
    network, _ = build_student(run.config, run.dataset.index.classes)
    images = torch.randn(1, 3, 64, 64)
    keys = list(network.state_dict())
    with torch.no_grad():
        expected = network.eval()(images)
        synchronize_batch_norms(network)
        torch.testing.assert_close(network(images), expected)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in network.modules())
    assert list(network.state_dict()) == keys


def test_warmup_without_experts_is_refused(make_tiny_run):
    run = make_tiny_run("budget.steps=3")
    train_run(run.warmup)
    checkpoint = read_checkpoint(run.warmup.checkpoint_file)
    checkpoint.state_dict = {
        name: value for name, value in checkpoint.state_dict.items() if "mamba" not in name
    }
    write_checkpoint(run.warmup.checkpoint_file, checkpoint)
    with pytest.raises(UserError, match=r"does not fit.*Missing key.*mamba"):
        train_run(run)


def test_deleted_model_is_restored_from_checkpoint(make_tiny_run):
    train_run(run := make_tiny_run(*STUDENT_ONLY))
    expected = load_file(run.model_file)
    metrics = run.read_metrics()
    run.model_file.unlink()
    train_run(make_tiny_run(*STUDENT_ONLY))
    torch.testing.assert_close(load_file(run.model_file), expected, rtol=0, atol=0)
    assert run.read_metrics() == metrics
    run.metrics_file.write_text('{"format": 1}')
    with pytest.raises(UserError, match=r"metrics\.json is damaged \(it lacks 'protocol'\)"):
        train_run(make_tiny_run(*STUDENT_ONLY))


def test_fractional_tolerance_agrees_in_training_and_eval(make_tiny_run, monkeypatch):
    stripes = (np.indices((96, 96))[1] // 12 % 7).astype(np.uint8)
    monkeypatch.setattr("uavseg.runtime.segmenter.Segmenter.decode_mask", lambda *_: stripes.copy())
    fraction, pixels = (
        make_tiny_run(*STUDENT_ONLY, f"evaluation.boundary_tolerance={value}") for value in (0.035, 5)
    )
    for run in (fraction, pixels):  # 3.5% of a diagonal of 136 pixels, rounded up
        train_run(run)
    expected = pixels.read_metrics()["val"]["boundary_f"]
    assert fraction.read_metrics()["val"]["boundary_f"] == expected > 0
    model = shutil.copy(fraction.model_file, fraction.directory.parent)
    scored = score_split(uavseg.load(model, device="cpu"), fraction.dataset.index, "val")
    assert scored["protocol"]["boundary_tolerance"] == 0.035
    assert scored["boundary_f"] == expected


@pytest.fixture
def compose_on_targets(compose_run, tiny_overrides, tmp_path):
    """Composes a run on frames with one small target in train, and none in val."""

    def compose(table, *overrides):
        for index, split in enumerate(["train", "train", "val"]):
            mask = np.zeros((64, 64), np.uint8)
            mask[20:28, 20:28] = 255 * (split == "train")
            image = np.random.default_rng(index).integers(0, 256, (64, 64, 3), np.uint8)
            for kind, pixels in (("images", image), ("masks", mask)):
                (tmp_path / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / split / kind / f"{index}.png")
        (tmp_path / "classes.csv").write_text(f"name,id\n{table}")
        settings = [item for item in tiny_overrides if not item.startswith(("dataset", "student"))]
        data = ["dataset=folder", f"dataset.root={tmp_path}", f"runs_dir={tmp_path / 'runs'}"]
        return compose_run(*settings, *data, "budget.steps=2", *overrides)

    return compose


@pytest.mark.parametrize("table", ["drone,255\nbackground,0", "uav,255\nsky,0"])
def test_drone_task_refuses_inverted_classes(compose_on_targets, table):
    with pytest.raises(UserError, match=r"second class of classes\.csv.*covers 98%"):
        train_run(compose_on_targets(table, "recipe=realtime"))


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (["recipe=realtime"], "show no drone"),
        (["recipe=student_only", "student=stdc1"], "No scored label of val shows drone"),
    ],
)
def test_scores_without_evidence_store_warning(compose_on_targets, overrides, warning):
    train_run(run := compose_on_targets("background,0\ndrone,255", *overrides))
    assert warning in json.loads(run.metrics_file.read_text())["warnings"][0]
    assert warning in run.list_caveats()[-1]


def test_user_loss_error_keeps_traceback(make_tiny_run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = "class Task(SupervisedTask):\n    losses = lambda *_: 1 / 0\n"
    (tmp_path / "failing_loss.py").write_text(f"from mekd.supervised import SupervisedTask\n{code}")
    with pytest.raises(ZeroDivisionError):
        train_run(make_tiny_run(*STUDENT_ONLY, "loss.task=failing_loss.Task"))


def test_smoke_budget_downloads_no_weights(compose_run, tiny_overrides):
    for name in set(STUDENTS) - {"timm", "custom"}:
        assert (
            compose_run(
                *tiny_overrides[:4], tiny_overrides[-1], "budget=smoke", f"student={name}"
            ).initial_weights
            == "random"
        )
