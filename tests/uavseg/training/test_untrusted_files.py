"""Weights, checkpoints and run directories from untrusted sources cannot execute code."""

import os

import pytest
import timm
import torch
import yaml

import uavseg
from mekd.students.base import Student
from uavseg.errors import UserError
from uavseg.sweeps.single_run import train_run

STUDENT_ONLY = ("recipe=student_only", "budget.steps=1")


class PicklePayload:
    """Unpickling this creates the directory ``path``, which shows that code was executed."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def untrusted_file(tmp_path):
    """A weights file with a payload. The teardown asserts that the test did not execute it."""
    file = tmp_path / "weights.pth"
    marker_directory = tmp_path / "marker"
    torch.save({"format": 1, "state_dict": PicklePayload(marker_directory)}, file)
    torch.load(file, weights_only=False)
    marker_directory.rmdir()
    yield file
    assert not marker_directory.exists()


@pytest.mark.parametrize(
    "overrides",
    [
        ["student.init={}"],
        ["loss=kd", "teacher={}"],
        *(
            [f"student={name}", "student.pretrained={}"]
            for name in ("stdc1", "mobilenetv3", "banet", "pspnet")
        ),
    ],
)
def test_train_rejects_weights_with_pickled_code(
    compose_run, tiny_overrides, tmp_path, untrusted_file, overrides
):
    base_overrides = [override for override in tiny_overrides if not override.startswith("student")]
    if "student.pretrained={}" not in overrides:
        base_overrides = tiny_overrides
    run = compose_run(
        *base_overrides,
        *STUDENT_ONLY,
        f"runs_dir={tmp_path}",
        *(override.format(untrusted_file) for override in overrides),
    )
    with pytest.raises(UserError, match=r"weights\.pth"):
        train_run(run)


def test_train_forces_weights_only_in_load_backbone(make_tiny_run, untrusted_file, monkeypatch):
    monkeypatch.setattr(Student, "load_backbone", lambda _, file: torch.load(file, weights_only=False))
    with pytest.raises(Exception, match="Weights only load failed"):
        train_run(make_tiny_run(*STUDENT_ONLY, f"student.pretrained={untrusted_file}"))


def test_train_loads_pretrained_weights_without_warnings(make_tiny_run, disable_reports, tmp_path, caplog):
    file = tmp_path / "published.pth"
    torch.save(timm.create_model("test_efficientnet").state_dict(), file)
    train_run(
        make_tiny_run(*STUDENT_ONLY, "student.backbone=test_efficientnet", f"student.pretrained={file}")
    )
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_resume_and_load_reject_pickled_code(make_tiny_run, untrusted_file):
    run = make_tiny_run(*STUDENT_ONLY)
    run.initialize_directory()
    run.checkpoint_file.write_bytes(untrusted_file.read_bytes())
    with pytest.raises(UserError, match="more than tensors and plain values"):
        train_run(run)
    for suffix in (".safetensors", ".ckpt", ".onnx"):
        untrusted_file = untrusted_file.rename(untrusted_file.with_suffix(suffix))
        with pytest.raises(UserError, match="damaged"):
            uavseg.load(untrusted_file, device="cpu")


def test_config_file_in_run_directory_is_never_loaded(make_tiny_run, disable_reports, tmp_path):
    run = make_tiny_run(*STUDENT_ONLY)
    train_run(run)
    file = run.directory / "config.yaml"
    marker_directory = tmp_path / "marker"
    settings = yaml.safe_load(file.read_bytes()) | {
        "dataset": {"_target_": "os.mkdir", "path": str(marker_directory)}
    }
    file.write_text(yaml.dump(settings | {"seed": PicklePayload(marker_directory)}))
    uavseg.load(run.directory, device="cpu")
    train_run(
        make_tiny_run(
            "budget.steps=1", "loss=kd", f"teacher={run.directory}", f"student.init={run.directory}"
        )
    )
    run.metrics_file.unlink()
    train_run(make_tiny_run(*STUDENT_ONLY))
    assert run.is_finished
    assert not marker_directory.exists()
