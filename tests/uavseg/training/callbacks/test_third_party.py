"""Callbacks that the ``callbacks`` group names."""

from pathlib import Path
from typing import ClassVar

import pytest
import pytorch_lightning as pl
import torch

import uavseg
from tests.uavseg.training.helpers import STUDENT_ONLY, assert_resumes_exactly, train_and_load_weights
from uavseg.errors import RunInterruptedError, UserError
from uavseg.evaluation.scoring import score_split
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.student import build_student

pytestmark = pytest.mark.usefixtures("disable_reports")

WEIGHT_NAME = "decoder.classifier.weight"


class RecordingCallback(pl.Callback):
    """Counts steps in its state, and records what it sees."""

    validations: ClassVar = []
    weights: ClassVar = []

    def __init__(self):
        self.step_count = 0

    def on_train_batch_end(self, trainer, task, outputs, *_):
        self.step_count += 1
        assert trainer.callback_metrics["loss/total"] == outputs["loss"]
        self.weights.append(task.student.state_dict()[WEIGHT_NAME].clone())

    def on_validation_end(self, trainer, task):
        miou = trainer.callback_metrics["val/miou"].item()
        self.validations.append((self.step_count, trainer.global_step, trainer.current_epoch, miou))

    def state_dict(self):
        return {"step_count": self.step_count}

    def load_state_dict(self, state_dict):
        self.step_count = state_dict["step_count"]


class UnsafeCallback(pl.Callback):
    def state_dict(self):
        return {"path": Path()}


class ZeroingCallback(pl.Callback):
    def on_train_end(self, trainer, task):
        task.student.state_dict()[WEIGHT_NAME].zero_()


@pytest.fixture
def recording_override():
    RecordingCallback.validations.clear()
    RecordingCallback.weights.clear()
    return f"+callbacks.recording._target_={__name__}.RecordingCallback"


def test_callback_sees_scores_and_resumes_its_state(make_tiny_run, stop_after, recording_override):
    run = make_tiny_run(*STUDENT_ONLY, "budget.validations=3", recording_override)
    stop_after(3)
    with pytest.raises(RunInterruptedError):
        train_run(run)
    train_run(run)
    mious = [result["miou"]["student"] for result in run.read_metrics()["validations"]]
    expected = [(2, 2, 0, mious[0]), (4, 4, 1, mious[1]), (6, 6, 2, mious[2])]
    assert RecordingCallback.validations == [pytest.approx(row) for row in expected]


def test_callback_state_that_needs_unpickling_is_refused(make_tiny_run):
    run = make_tiny_run(*STUDENT_ONLY, f"+callbacks.unsafe._target_={__name__}.UnsafeCallback")
    with pytest.raises(UserError, match="state of UnsafeCallback holds objects"):
        train_run(run)


def test_callback_of_another_type_is_refused(make_tiny_run):
    with pytest.raises(UserError, match=r"callbacks\.relu is a ReLU"):
        train_run(make_tiny_run(*STUDENT_ONLY, "+callbacks.relu._target_=torch.nn.ReLU"))


def test_weights_replaced_after_training_are_saved_and_scored(make_tiny_run):
    overrides = (*STUDENT_ONLY[:2], f"+callbacks.zeroing._target_={__name__}.ZeroingCallback")
    run = make_tiny_run(*overrides)
    assert not train_and_load_weights(run)[WEIGHT_NAME].any()
    scores = score_split(uavseg.load(run.model_file, device="cpu"), run.dataset.index, "val")
    assert run.read_metrics()["val"]["confusion"] == scores["confusion"]
    run.model_file.unlink()
    assert not train_and_load_weights(run)[WEIGHT_NAME].any()


def test_ema_model_is_the_average_of_the_weights(make_tiny_run, recording_override):
    overrides = (*STUDENT_ONLY[:2], "schedule.learning_rate=0.02", recording_override)
    run = make_tiny_run(*overrides, "callbacks=ema", "callbacks.ema.decay=0.3")
    actual = train_and_load_weights(run)[WEIGHT_NAME]
    expected, *later_weights = RecordingCallback.weights
    for decay, weight in zip([2 / 11, 3 / 12, 0.3, 0.3, 0.3], later_weights, strict=True):
        expected = decay * expected + (1 - decay) * weight
    torch.testing.assert_close(actual, expected)
    assert not torch.allclose(actual, later_weights[-1], atol=1e-5, rtol=0)
    scores = score_split(uavseg.load(run.model_file, device="cpu"), run.dataset.index, "val")
    assert run.read_metrics()["val"]["oa"] == pytest.approx(scores["oa"], abs=2e-3)


def test_ema_and_accumulation_resume_exactly_across_both_stages(make_tiny_run, stop_after):
    overrides = (
        "callbacks=ema",
        "trainer.accumulate_grad_batches=2",
        "budget.steps=7",
        "budget.validations=2",
    )
    assert_resumes_exactly(make_tiny_run, stop_after, (*overrides, "budget.validation_images=1"), [1, 5])


def test_early_stopping_ends_the_run_and_keeps_the_best_weights(make_tiny_run, stop_after):
    overrides = (
        "callbacks=early_stopping",
        "callbacks.early_stopping.min_delta=1",
        "callbacks.early_stopping.patience=2",
    )
    run = assert_resumes_exactly(
        make_tiny_run, stop_after, (*STUDENT_ONLY, "budget.steps=20", *overrides), [5]
    )
    metrics = run.read_metrics()
    assert (metrics["best_step"], metrics["steps"]) == (2, 6)
    network, _ = build_student(run.config, run.dataset.index.classes)
    best_state = read_checkpoint(run.best_checkpoint_file).state_dict
    assert torch.equal(train_and_load_weights(run)[WEIGHT_NAME], best_state[f"student.{WEIGHT_NAME}"])
    assert not torch.equal(network.state_dict()[WEIGHT_NAME], best_state[f"student.{WEIGHT_NAME}"])


def test_early_stopping_never_shortens_a_warmup(make_tiny_run):
    overrides = (
        "callbacks.early_stopping.min_delta=1",
        "callbacks.early_stopping.patience=1",
        "schedule.warmup=0.4",
    )
    run = make_tiny_run(
        "callbacks=early_stopping", "budget.steps=10", "budget.validation_images=1", *overrides
    )
    train_run(run)
    assert [stage.read_metrics()["steps"] for stage in (run.warmup, run)] == [4, 6]


def test_lightning_checkpoint_and_rate_monitor_work(make_tiny_run):
    run = make_tiny_run(
        *(*STUDENT_ONLY, "logger=csv", "trainer.log_every=2"),
        "+callbacks.best={_target_:pytorch_lightning.callbacks.ModelCheckpoint,monitor:val/miou,mode:max}",
        "+callbacks.rates._target_=pytorch_lightning.callbacks.LearningRateMonitor",
    )
    train_run(run)
    (checkpoint_file,) = run.directory.rglob("epoch=0-step=6.ckpt")
    assert torch.load(checkpoint_file, weights_only=True)["uavseg"]["step"] == 6
    assert "lr-AdamW" in (run.directory / "csv/version_0/metrics.csv").read_text()
