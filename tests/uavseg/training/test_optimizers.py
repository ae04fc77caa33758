"""The ``optimizer`` and ``scheduler`` groups, and tasks that define their own."""

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from mekd.supervised import SupervisedTask
from tests.uavseg.training.helpers import STUDENT_ONLY, assert_resumes_exactly
from uavseg.errors import UserError
from uavseg.sweeps.single_run import train_run
from uavseg.training.fit import build_task
from uavseg.training.optimizers import compute_learning_rate

pytestmark = pytest.mark.usefixtures("disable_reports")


@pytest.fixture
def record_rates(monkeypatch):
    """Makes the supervised task record the rate of each parameter group."""
    compute_losses = SupervisedTask.losses

    def losses(task, images, batch):
        terms = compute_losses(task, images, batch)
        for index, group in enumerate(task.trainer.optimizers[0].param_groups):
            terms.add_metric(f"rate{index}", torch.tensor(group["lr"]))
        return terms

    monkeypatch.setattr(SupervisedTask, "losses", losses)


def read_rates(run, group_index=0):
    return run.read_history()[f"train/rate{group_index}"]


def build_optimizer(run):
    task = build_task(run, run.prepare_data())
    return task, task.configure_optimizers()["optimizer"]


@pytest.mark.parametrize(
    ("override", "build_reference"),
    [
        ("scheduler=default", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 16)),
        ("scheduler=cosine", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 16)),
        ("scheduler=poly", lambda optimizer: lr_scheduler.PolynomialLR(optimizer, 16, power=0.9)),
        ("scheduler=constant", lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1.0)),
    ],
)
def test_learning_rate_ramps_and_then_decays_as_pytorch_does(make_tiny_run, override, build_reference):
    run = make_tiny_run(
        override, "budget.steps=20", "schedule.learning_rate=0.1", "schedule.learning_rate_ramp=0.2"
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    reference = build_reference(optimizer)
    expected = [0.025, 0.05, 0.075, 0.1]
    for _ in range(16):
        expected += reference.get_last_lr()
        optimizer.step()
        reference.step()
    assert [compute_learning_rate(step, run.config) for step in range(20)] == pytest.approx(expected)


def test_scheduler_that_restates_the_default_keeps_the_run_name(make_tiny_run):
    assert (
        make_tiny_run("scheduler=cosine").key
        == make_tiny_run().key
        != make_tiny_run("scheduler=constant").key
    )
    default, constant, cosine = (
        make_tiny_run("recipe=thindyunet", f"scheduler={name}") for name in ("default", "constant", "cosine")
    )
    assert default.key == constant.key != cosine.key
    assert compute_learning_rate(6, cosine.config) == pytest.approx(
        compute_learning_rate(6, default.config) / 2
    )


@pytest.mark.parametrize(
    ("overrides", "optimizer_class", "options"),
    [
        (["optimizer=adam"], torch.optim.Adam, {}),
        (["optimizer=sgd", "optimizer.nesterov=true"], torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (
            ["optimizer._target_=torch.optim.RMSprop", "+optimizer.alpha=0.5"],
            torch.optim.RMSprop,
            {"alpha": 0.5},
        ),
    ],
)
def test_optimizer_group_selects_class_and_arguments(make_tiny_run, overrides, optimizer_class, options):
    _, optimizer = build_optimizer(make_tiny_run(*STUDENT_ONLY, "schedule.weight_decay=0.3", *overrides))
    assert type(optimizer) is optimizer_class
    assert options.items() <= optimizer.defaults.items()
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0.3, 0]


def test_backbone_lr_scale_applies_to_the_encoder_alone(make_tiny_run):
    task, optimizer = build_optimizer(
        make_tiny_run("schedule.learning_rate=0.1", "optimizer.backbone_lr_scale=0.25")
    )
    rates = {
        parameter: group["initial_lr"] for group in optimizer.param_groups for parameter in group["params"]
    }
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            assert rates[parameter] == (0.025 if name.startswith("student.encoder.") else 0.1), name


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+optimizer.lr=0.1"], "set schedule.learning_rate"),
        (["+optimizer.momentun=0.1"], r"(?s)optimizer\.\*.*momentun"),
        (["+scheduler.gamma=0.1"], "Nothing reads the setting scheduler.gamma"),
        (["scheduler=poly", "scheduler._target_=torch.optim.lr_scheduler.StepLR"], "only one of them"),
        (["scheduler._target_=torch.optim.lr_scheduler.StepLR"], r"(?s)scheduler\.\*.*step_size"),
    ],
)
def test_invalid_optimizer_settings_are_named(make_tiny_run, overrides, message):
    with pytest.raises(UserError, match=message):
        train_run(make_tiny_run(*STUDENT_ONLY, *overrides))


def test_scheduler_target_sets_the_rate_and_resumes_exactly(make_tiny_run, record_rates, stop_after):
    overrides = (
        "scheduler._target_=torch.optim.lr_scheduler.StepLR",
        "+scheduler.step_size=2",
        "optimizer=sgd",
    )
    run = assert_resumes_exactly(make_tiny_run, stop_after, (*STUDENT_ONLY, *overrides), [3])
    np.testing.assert_allclose(read_rates(run), 4e-4 * 0.1 ** (np.arange(6) // 2), rtol=1e-5)


def test_plateau_scheduler_follows_validation_and_resumes_exactly(make_tiny_run, record_rates, stop_after):
    overrides = (
        *("scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "budget.validations=6"),
        *("+scheduler.patience=1", "+scheduler.threshold=1", "+scheduler.threshold_mode=abs"),
    )
    run = assert_resumes_exactly(make_tiny_run, stop_after, (*STUDENT_ONLY, *overrides), [4])
    np.testing.assert_allclose(read_rates(run), 4e-4 * 0.1 ** np.array([0, 0, 0, 1, 1, 2]), rtol=1e-5)


def test_own_parameter_groups_follow_the_schedule(make_tiny_run, record_rates, monkeypatch):
    def configure_optimizers(task):
        groups = [
            {"params": task.student.encoder.parameters(), "lr": 1e-3},
            {"params": task.student.decoder.parameters(), "lr": 1e-2},
        ]
        return torch.optim.AdamW(groups)

    monkeypatch.setattr(SupervisedTask, "configure_optimizers", configure_optimizers)
    run = make_tiny_run(*STUDENT_ONLY)
    train_run(run)
    cosine = (1 + np.cos(np.pi * np.arange(6) / 6)) / 2
    np.testing.assert_allclose(
        [read_rates(run, 0), read_rates(run, 1)], [1e-3 * cosine, 1e-2 * cosine], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("interval", "halvings"), [("step", [0, 1, 2, 3, 4, 5]), ("epoch", [0, 0, 1, 1, 2, 2])]
)
def test_own_scheduler_sets_the_rate_and_resumes_exactly(
    make_tiny_run, record_rates, monkeypatch, stop_after, interval, halvings
):
    def configure_optimizers(task):
        optimizer = torch.optim.SGD(task.parameters(), lr=0.1, momentum=0.9)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": interval}}

    monkeypatch.setattr(SupervisedTask, "configure_optimizers", configure_optimizers)
    run = assert_resumes_exactly(make_tiny_run, stop_after, STUDENT_ONLY, [3])
    np.testing.assert_allclose(read_rates(run), 0.1 * 0.5 ** np.array(halvings), rtol=1e-5)
