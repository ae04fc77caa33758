"""The distillers as a user chooses them, with a teacher's model file."""

from dataclasses import replace

import pytest
import torch

from uavseg.errors import RunInterruptedError, UserError
from uavseg.runtime.normalization import normalize_images
from uavseg.runtime.serialization import save_model
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task
from uavseg.training.student import build_student

TERMS = {
    "kd": {"kd": 1},
    "cwd": {"cwd": 3},
    "cirkd": {"kd": 1, "batch": 1, "pixel": 0.1, "region": 0.1},
    "bpkd": {"body": 20, "edge": 50},
    "brd": {"boundary": 10, "relation": 1},
}


@pytest.fixture(scope="module")
def teacher(compose_run, tiny_overrides, tmp_path_factory):
    """The override for an untrained teacher, wider than the student and with its own normalisation."""
    run = compose_run(*tiny_overrides, "student.width=24")
    network, info = build_student(run.config, run.dataset.index.classes)
    file = tmp_path_factory.mktemp("teacher") / "model.safetensors"
    save_model(file, network, replace(info, mean=(0.1, 0.2, 0.3)))
    return f"teacher={file}"


def build_run_task(run):
    return build_task(run, run.prepare_data())


@pytest.mark.parametrize("name", TERMS)
def test_distiller_task_adds_weighted_terms(name, make_tiny_run, teacher):
    run = make_tiny_run(f"loss={name}", teacher, "loss.distillation=2")
    assert run.warmup is None and not run.config.expert.members
    task = build_run_task(run).train()
    batch = next(iter(build_train_loader(task, range(1))))
    teacher_inputs = []
    task.teacher.network.encoder.register_forward_pre_hook(lambda _, inputs: teacher_inputs.extend(inputs))
    terms = task.losses(normalize_images(batch["image"], task.info), batch)
    weights = {"cross_entropy": 1, "dice": 0.5} | {term: 2 * weight for term, weight in TERMS[name].items()}
    assert list(terms.logged) == [f"loss/{term}" for term in weights]
    expected = sum(weight * terms.logged[f"loss/{term}"] for term, weight in weights.items())
    torch.testing.assert_close(terms.compute_total(), expected)
    assert not any(module.training for module in task.teacher.network.modules())
    assert torch.equal(teacher_inputs[0], normalize_images(batch["image"], task.teacher.info))


def test_cirkd_resumes_exactly_without_saving_the_teacher(
    make_tiny_run, teacher, disable_reports, stop_after
):
    overrides = ("loss=cirkd", teacher, "budget.steps=4", "loss.distiller.pixel_queue=50")
    uninterrupted_run = make_tiny_run(*overrides)
    interrupted_run = make_tiny_run(*overrides, runs_dir="cut")
    train_run(uninterrupted_run)
    stop_after(2)
    with pytest.raises(RunInterruptedError):
        train_run(interrupted_run)
    train_run(interrupted_run)
    expected, actual = (
        read_checkpoint(run.checkpoint_file).state_dict for run in (uninterrupted_run, interrupted_run)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert actual["distiller.pixels.written"].max() > 50
    assert {name.partition(".")[0] for name in actual} == {"student", "distiller"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss=kd", "schedule=two_stage"], "schedule=single_stage"),
        (["loss=kd", "loss.distiller.temperature=0"], "loss.distiller.temperature=0.0 is invalid"),
        (["loss=bpkd", "loss.distiller.band=4"], "band=4 must be odd"),
        (["loss=cwd", "loss.distiller.temprature=2"], "no setting 'loss.distiller.temprature'"),
        (["loss=distiller"], "loss.distiller has no value"),
    ],
)
def test_distiller_task_refuses_invalid_settings(overrides, message, make_tiny_run, teacher):
    with pytest.raises(UserError, match=message):
        build_run_task(make_tiny_run(*overrides, teacher))


def test_logit_distillers_accept_a_teacher_without_features(make_tiny_run, teacher, monkeypatch):
    task = build_run_task(make_tiny_run("loss=kd", teacher))
    logit_only_teacher = torch.nn.Sequential(task.teacher.network), task.teacher.info
    monkeypatch.setattr("mekd.distillers.module.load_teacher", lambda *_: logit_only_teacher)
    task = build_run_task(make_tiny_run("loss=cwd", teacher))
    batch = next(iter(build_train_loader(task, range(1))))
    assert task.losses(normalize_images(batch["image"], task.info), batch).logged["loss/cwd"] > 0
    with pytest.raises(UserError, match=r"features, but the teacher .* returns only logits"):
        build_run_task(make_tiny_run("loss=cirkd", teacher))
