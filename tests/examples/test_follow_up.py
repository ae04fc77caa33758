"""The follow-up to MEKD in examples/."""

import csv
import shlex
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity
from typer.testing import CliRunner

from examples.affinity import AffinityLoss
from tests.docs.manual import PROJECT_DIRECTORY, read_code_blocks, read_page
from uavseg.cli.main import app
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.extra_terms import LossInputs
from uavseg.training.terms import NetworkOutput
from uavseg.utils.local_code import IMPORT_DIRECTORIES_VARIABLE


def compute_reference_affinities(features):
    """Compute the affinities of the four quadrants of each image."""
    count, channels, height, width = features.shape
    quadrants = features.numpy().reshape(count, channels, 2, height // 2, 2, width // 2).mean(axis=(3, 5))
    return np.stack([cosine_similarity(image.reshape(channels, 4).T) for image in quadrants])


def test_affinity_loss_matches_reference():
    torch.manual_seed(0)
    pyramid = [torch.randn(2, 3 + level, 16 >> level, 16 >> level) for level in range(4)]
    experts = [torch.randn(2, 7, 16, 16) for _ in range(2)]
    labels = torch.zeros(2, 64, 64)
    inputs = LossInputs(NetworkOutput([], pyramid), labels, LossInputs(NetworkOutput([], experts), labels))
    target = np.mean([compute_reference_affinities(features) for features in experts], axis=0)
    expected = np.mean((compute_reference_affinities(pyramid[2]) - target) ** 2)
    assert AffinityLoss(grid_size=2)(inputs).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["affinity.py", "network.py", "table.yaml"])
def test_tutorial_shows_example_file(name):
    blocks = [block.text for block in read_code_blocks("docs/tutorials/research.md")]
    assert f"# File: examples/{name}\n{read_page(f'examples/{name}')}" in blocks


def test_example_table_shares_one_warmup(
    tiny_overrides, train_jobs_in_process, tmp_path, monkeypatch, request
):
    shutil.copytree(PROJECT_DIRECTORY / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv(IMPORT_DIRECTORIES_VARIABLE, "[]")
    handler = signal.getsignal(signal.SIGTERM)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, handler))
    (command,) = read_code_blocks("examples/README.md")
    overrides = [override for override in tiny_overrides if not override.startswith("student")]
    overrides += ["+student.backbone=test_resnet", "budget.steps=4", "trainer.winograd=false"]
    overrides += ["expert=transformer", "+student.width=8"]
    result = CliRunner().invoke(app, [*shlex.split(command.text)[1:], *overrides], catch_exceptions=False)
    assert result.exit_code == 0, result.output

    with (tmp_path / "tables/table.csv").open(encoding="utf-8") as file:
        assert len({line["row"] for line in csv.DictReader(file) if line["mean"]}) == 4
    assert len(list(tmp_path.glob("runs/warmups/*/last.ckpt"))) == 1
    checkpoints = [read_checkpoint(path) for path in tmp_path.glob("runs/*-mekd-*/last.ckpt")]
    assert sorted("loss/affinity" in checkpoint.record.history for checkpoint in checkpoints) == [0, 1, 1]
    stem_weights = {
        checkpoint.state_dict["student.encoder.backbone.bn1.weight"].numpy().tobytes()
        for checkpoint in checkpoints
    }
    assert len(stem_weights) == 3
