"""Kills, full disks, rivals and damaged files."""

import errno
import os
import pickle
import shutil
import signal
import threading

import numpy as np
import pytest
import torch

from uavseg.data.crops import CropDataset
from uavseg.errors import RunInterruptedError, UserError, format_user_error
from uavseg.runs.plan import TrainingPlan
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import IGNORE_INDEX
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import TaskDataModule
from uavseg.training.fit import build_task
from uavseg.training.job import train_stage
from uavseg.training.preflight import check_stages
from uavseg.training.task import Task

pytestmark = pytest.mark.usefixtures("disable_reports")

SHORT = ("budget.steps=3", "budget.validation_images=1", "trainer.log_every=1")
STUDENT_ONLY = (*SHORT, "recipe=student_only")
SAVING = "trainer.checkpoint_seconds=0"


def train_and_read_outputs(run):
    """Every tensor, the frozen teacher's too, the curves and the scores."""
    train_run(run)
    state = read_checkpoint(run.checkpoint_file).state_dict
    tensors = {name: tensor.numpy().tobytes() for name, tensor in state.items()}
    return tensors, (run.directory / "history.csv").read_text(), run.read_metrics() | {"train_seconds": None}


def test_kill_during_any_write_changes_nothing(make_tiny_run, tmp_path, monkeypatch):
    """A copy of the folder, with the file that is being written cut short, is what a kill leaves."""
    run = make_tiny_run(*SHORT, SAVING)
    copies = []

    def copy(_):
        if any((tmp_path / "runs").rglob(".partial-*")):
            copies.append(shutil.copytree(tmp_path / "runs", tmp_path / f"killed{len(copies)}"))
            (temporary_path,) = copies[-1].rglob(".partial-*")
            os.truncate(temporary_path, temporary_path.stat().st_size // 2)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy)
        expected = train_and_read_outputs(run)
    assert len(copies) == 16  # five files of the warm-up, six more, two checkpoints, and three segments
    for directory in copies[1:]:
        assert train_and_read_outputs(make_tiny_run(*SHORT, runs_dir=directory.name)) == expected, directory
        assert not list(directory.rglob(".partial-*"))


@pytest.mark.parametrize(
    ("suffix", "name", "saved_step"), [(".ckpt", "last.ckpt", 1), (".safetensors", "model", 3)]
)
def test_full_disk_is_named_and_keeps_last_checkpoint(make_tiny_run, monkeypatch, suffix, name, saved_step):
    run = make_tiny_run(*STUDENT_ONLY, SAVING)

    def raise_disk_full(_):
        if run.checkpoint_file.exists() and any(run.directory.glob(f".partial-*{suffix}")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError) as failure:
        patch.setattr(os, "fsync", raise_disk_full)
        train_run(run)
    assert str(run.directory / name) in format_user_error(
        failure.value
    ) and "Free some space" in format_user_error(failure.value)
    assert read_checkpoint(run.checkpoint_file).step == saved_step
    assert not run.is_finished and not list(run.directory.glob(".partial-*"))
    assert train_and_read_outputs(run) == train_and_read_outputs(
        make_tiny_run(*STUDENT_ONLY, runs_dir="unbroken")
    )


def test_second_process_waits_and_does_not_retrain(make_tiny_run, monkeypatch):
    second_thread = threading.Thread(target=train_stage, args=[make_tiny_run(*STUDENT_ONLY)])
    waiting = threading.Event()
    steps = []
    monkeypatch.setattr("uavseg.runs.run.logger.info", lambda _: waiting.set())

    def step(task, *arguments, original=Task.training_step):
        steps.append(task.step)
        if len(steps) == 1:
            second_thread.start()
            assert waiting.wait(60)
        return original(task, *arguments)

    monkeypatch.setattr(Task, "training_step", step)
    train_run(make_tiny_run(*STUDENT_ONLY))
    second_thread.join()
    assert steps == [0, 1, 2]


def test_long_validation_is_abandoned_on_signal(make_tiny_run, monkeypatch):
    run = make_tiny_run(*STUDENT_ONLY[:1], "recipe=student_only")

    def logits(segmenter, *arguments, original=Segmenter.compute_logits):
        signal.raise_signal(signal.SIGTERM)
        return original(segmenter, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RunInterruptedError, match="in a validation"):
        patch.setattr("uavseg.training.callbacks.checkpoint.MAX_UNSAVED_SECONDS", -1)
        patch.setattr("uavseg.training.callbacks.preemption.VALIDATION_ABORT_TIMEOUT", 0)
        patch.setattr(Segmenter, "compute_logits", logits)
        train_run(run)
    assert read_checkpoint(run.checkpoint_file).step == 2
    assert train_and_read_outputs(run) == train_and_read_outputs(
        make_tiny_run(*STUDENT_ONLY[:1], "recipe=student_only", runs_dir="unbroken")
    )


def test_signal_before_first_step_interrupts(make_tiny_run, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(TaskDataModule, "train_dataloader", interrupted)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train_run(make_tiny_run(*STUDENT_ONLY))
    signal.signal(signal.SIGINT, handler)  # Lightning ignores it from there on


def test_loader_processes_change_nothing(make_tiny_run):
    assert train_and_read_outputs(
        make_tiny_run(*STUDENT_ONLY, "trainer.workers=2")
    ) == train_and_read_outputs(make_tiny_run(*STUDENT_ONLY, runs_dir="alone"))


@pytest.mark.parametrize("recipe", ["student_only", "thindyunet"])
def test_crops_can_be_pickled(make_tiny_run, recipe):
    run = make_tiny_run(f"recipe={recipe}")
    crops = build_task(run, run.prepare_data()).crops
    np.testing.assert_equal(pickle.loads(pickle.dumps(crops))[5], crops[5])


def test_batches_without_labels_give_zero_loss(make_tiny_run, monkeypatch):
    def get_ignored_crop(crops, item, original=CropDataset.__getitem__):
        crop = original(crops, item)
        return crop | {"labels": np.full_like(crop["labels"], IGNORE_INDEX)}

    monkeypatch.setattr(CropDataset, "__getitem__", get_ignored_crop)
    train_run(run := make_tiny_run(*SHORT))
    assert not read_checkpoint(run.checkpoint_file).record.history["loss/total"].any()


def zero_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(2**16))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: os.truncate(file, 1000), "is damaged"),
        (lambda file: file.write_text("hello"), "is damaged"),
        (zero_middle, "is damaged"),
        (lambda file: torch.save([1], file), "no named tensors"),
        (lambda file: torch.save({"format": 1}, file), "not a checkpoint"),
        (lambda file: torch.save(torch.load(file) | {"state_dict": {}}, file), "does not fit.*stale=retrain"),
    ],
)
def test_damaged_checkpoint_is_named_and_unchanged(make_tiny_run, stop_after, damage, message):
    run = make_tiny_run(*STUDENT_ONLY)
    stop_after(1)
    with pytest.raises(RunInterruptedError):
        train_run(run)
    damage(run.checkpoint_file)
    before = run.checkpoint_file.read_bytes()
    with pytest.raises(UserError, match=rf"last\.ckpt .*{message}"):
        train_run(run)
    assert run.checkpoint_file.read_bytes() == before


UNTRAINED = "teacher=['student=thindyunet','student.width=8','student.depth=1','recipe=student_only']"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss=kd", UNTRAINED, "loss.distiller.temperature=0"], "temperature=0.0 is invalid"),
        (["loss=cirkd", UNTRAINED], "the teacher .* returns only logits"),
        (["loss.experts.semantic=nan"], "semantic=nan must be a finite number"),
        (["loss.task=nowhere.Task"], "No module named 'nowhere'"),
        (["student.width=-3"], r"(?s)Check student\.\*.*negative dimension"),
        (["expert.members.mamba.depth=many"], r"(?s)expert\.\*.*TypeError.*\.py:\d+"),
    ],
)
def test_preflight_reports_invalid_setting(make_tiny_run, overrides, message):
    with pytest.raises(UserError, match=message):
        check_stages(TrainingPlan([make_tiny_run(*overrides)]).pending)


@pytest.mark.parametrize("setting", ["expert.width=10", "loss.priors.entropy_windows=[]"])
def test_first_step_failure_is_attributed_to_settings(make_tiny_run, setting):
    with pytest.raises(UserError, match=r"first step cannot be built.*\n.*\n  at .*\.py:\d+"):
        train_run(make_tiny_run("trainer.device=cpu", setting))
