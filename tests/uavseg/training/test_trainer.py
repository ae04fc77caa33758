"""The options of the ``trainer`` group, and a task under a user's own trainer."""

import csv

import pytest
import pytorch_lightning as pl
import torch

from tests.uavseg.training.helpers import STUDENT_ONLY, assert_equal_weights, train_and_load_weights
from uavseg.sweeps.single_run import train_run
from uavseg.training.datamodule import TaskDataModule, build_train_loader
from uavseg.training.fit import build_task
from uavseg.training.task import Task

pytestmark = [pytest.mark.usefixtures("disable_reports"), pytest.mark.filterwarnings("ignore::UserWarning")]

PLAIN_SGD = ("optimizer=sgd", "optimizer.momentum=0", "schedule.weight_decay=0", "schedule.learning_rate=0.5")


def measure_update(run):
    """Return the task before the run's only step, and the change of each parameter in that step."""
    task = build_task(run, run.prepare_data())
    weights = train_and_load_weights(run)
    return task, {
        name: weights[name] - parameter.detach() for name, parameter in task.student.named_parameters()
    }


def test_gradient_clip_val_limits_the_norm(make_tiny_run):
    _, updates = measure_update(
        make_tiny_run(*STUDENT_ONLY, *PLAIN_SGD, "budget.steps=1", "trainer.gradient_clip_val=0.1")
    )
    assert torch.nn.utils.get_total_norm(updates.values()).item() == pytest.approx(0.5 * 0.1, rel=1e-3)


def test_gradient_clip_val_works_in_mixed_precision(make_tiny_run):
    run = make_tiny_run(
        *STUDENT_ONLY, "budget.steps=1", "trainer.gradient_clip_val=0.1", "trainer.precision=bfloat16"
    )
    train_run(run)
    assert run.read_metrics()["hardware"]["precision"] == "bfloat16"


def test_accumulation_steps_on_the_mean_gradient_and_logs_its_norm(make_tiny_run):
    overrides = ("budget.steps=1", "trainer.accumulate_grad_batches=3", "trainer.log_every=1", "logger=csv")
    run = make_tiny_run(*STUDENT_ONLY, *PLAIN_SGD, *overrides)
    task, updates = measure_update(run)
    losses = []
    for index, batch in enumerate(build_train_loader(task, range(3))):
        task.accumulated_batches = index
        task.on_train_batch_start(batch, index)
        losses.append(task.compute_terms(batch).compute_total())
    mean_loss = torch.stack(losses).mean()
    mean_loss.backward()
    gradients = {name: parameter.grad for name, parameter in task.student.named_parameters()}
    torch.testing.assert_close(
        updates, {name: -0.5 * gradient for name, gradient in gradients.items()}, atol=2e-3, rtol=1e-2
    )
    assert run.read_history()["loss/total"] == pytest.approx([mean_loss.item()], rel=1e-4)
    with (run.directory / "csv/version_0/metrics.csv").open() as file:
        row = next(csv.DictReader(file))
    expected_norm = torch.nn.utils.get_total_norm(gradients.values()).item()
    assert (row["step"], float(row["train/learning_rate"])) == ("1", 0.5)
    assert float(row["train/gradient_norm"]) == pytest.approx(expected_norm, rel=1e-2)


def test_profiler_writes_its_report_and_keeps_the_run_name(make_tiny_run):
    run = make_tiny_run(*STUDENT_ONLY, "trainer.profiler=simple")
    train_run(run)
    assert "training_step" in (run.directory / "fit-profile.txt").read_text()
    assert run.key == make_tiny_run(*STUDENT_ONLY).key


def build_own_trainer(directory, **options):
    return pl.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=directory, **options
    )


def test_own_trainer_gives_the_same_weights_and_resumes(make_tiny_run, tmp_path):
    run = make_tiny_run(*STUDENT_ONLY, "budget.steps=7", "budget.validations=3")
    expected = train_and_load_weights(run)

    def fit(max_epochs, checkpoint_file=None):
        task = build_task(run, run.prepare_data()).to(memory_format=torch.channels_last)
        trainer = build_own_trainer(tmp_path, max_epochs=max_epochs)
        trainer.fit(task, datamodule=TaskDataModule(task), ckpt_path=checkpoint_file)
        return task, trainer

    task, trainer = fit(max_epochs=1)
    assert task.step == 2
    task, trainer = fit(max_epochs=-1, checkpoint_file=trainer.checkpoint_callback.best_model_path)
    assert isinstance(task, Task) and trainer.global_step == 7
    assert_equal_weights(task.student.state_dict(), expected)
    assert task.validations == run.read_metrics()["validations"]
    (scores,) = trainer.validate(task, datamodule=TaskDataModule(task), verbose=False)
    assert scores["val/miou"] == pytest.approx(run.read_metrics()["val"]["miou"])
