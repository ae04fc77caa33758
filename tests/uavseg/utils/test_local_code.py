"""Networks, terms, experts and layouts in local files."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.local_modules import NETWORK_SOURCE
from tests.local_modules import write_module as write_module
from uavseg.errors import UserError
from uavseg.runs import components
from uavseg.runs.components import list_modules
from uavseg.runs.provenance import hash_component
from uavseg.sweeps.processes import TrainingJob
from uavseg.sweeps.single_run import train_run
from uavseg.training.job import train_stage
from uavseg.training.student import build_student
from uavseg.utils.local_code import add_import_directories

LOCAL_STUDENT = ("student=custom", "student._target_=own_net.build", "+student.width=8")
TERM_SOURCE = """
from torch import nn
from uavseg.training import LossInputs

class Term(nn.Module):
    def forward(self, inputs: LossInputs):
        return inputs.logits.square().mean()
"""
EXPERT_SOURCE = """
from mekd.experts import Expert

class Identity(Expert):
    role = "spatial"

    def encode(self, inputs, density):
        return inputs
"""
LAYOUT_SOURCE = """
from uavseg.data.layouts import synthetic

class Layout:
    def __init__(self, **options):
        self.options = options

    def build_index(self):
        return synthetic.synthetic(**self.options).build_index()
"""


@pytest.fixture
def base_overrides(tiny_student_overrides, write_module):
    write_module("own_net")
    overrides = [item for item in tiny_student_overrides if not item.startswith("student")]
    return [*overrides, "recipe=student_only", "budget.steps=2"]


def test_import_directories_reach_child_process_and_shadow_no_library(write_module, tmp_path):
    write_module("own_net", "")
    (tmp_path / "yaml.py").write_text("raise SystemExit('shadowed')")
    add_import_directories(tmp_path)
    script = "from uavseg.utils.local_code import *; inherit_import_directories(); import own_net, yaml"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_local_network_trains_and_serves_as_teacher_and_init(base_overrides, compose_run, disable_reports):
    student = ("student=timm", "student.backbone=test_resnet", "student.width=16", "loss=kd")
    teacher_overrides = ",".join(f"'{item}'" for item in ("recipe=student_only", *LOCAL_STUDENT))
    run = compose_run(*base_overrides, *student, f"teacher=[{teacher_overrides}]")
    train_run(run)
    teacher = run.teacher
    assert teacher.read_metrics()["parameters"] == 8 * 49 + 73 * len(run.dataset.index.classes)
    assert "architecture/own_net.build" in run.components
    for overrides in (
        [*student, f"teacher={teacher.directory}", "trusted_code=[own_net.build]"],
        [*LOCAL_STUDENT, f"student.init={teacher.directory}"],
    ):
        train_run(compose_run(*base_overrides, *overrides))

    teacher.metrics_file.write_text(
        json.dumps(teacher.read_metrics() | {"scored_with": {"revision": 0, "hash": "x"}})
    )
    train_stage(teacher)
    assert "scored again" in teacher.read_metrics()["warnings"][-1]


def test_edited_local_network_makes_run_stale(base_overrides, compose_run, write_module, disable_reports):
    train_run(compose_run(*base_overrides, *LOCAL_STUDENT))
    write_module("own_net", NETWORK_SOURCE.replace("ReLU", "GELU"))
    with pytest.raises(UserError, match=r"own_net\.py differs"):
        train_run(compose_run(*base_overrides, *LOCAL_STUDENT))


@pytest.mark.parametrize(
    ("layer", "output"),
    [
        ("nn.Conv2d(3, 99, 1)", r"shape \(1, 99, 64, 64\)"),
        ("nn.Conv2d(3, num_classes, 3)", r"shape .*62, 62\)"),
        ("nn.MaxPool2d(2, return_indices=True)", "tuple"),
    ],
)
def test_build_student_refuses_invalid_logits(base_overrides, compose_run, write_module, layer, output):
    # Reading a tensor's values fails on the meta device, where the checks before training build a task.
    source = f"def build(num_classes):\n    torch.ones(1).item()\n    return {layer}\n"
    write_module("own_invalid", f"import torch\nfrom torch import nn\n{source}")
    run = compose_run(*base_overrides, "student=custom", "student._target_=own_invalid.build")
    with pytest.raises(UserError, match=f"own_invalid.build returned {output}"), torch.device("meta"):
        build_student(run.config, run.dataset.index.classes)


def test_pretrained_local_network_needs_load_backbone(base_overrides, compose_run):
    with pytest.raises(UserError, match=r"student\.pretrained=true needs a method load_backbone"):
        train_run(compose_run(*base_overrides, *LOCAL_STUDENT, "student.pretrained=true"))


def test_local_components_contain_only_local_modules(write_module, make_tiny_run, monkeypatch):
    write_module("own_term", TERM_SOURCE + "import own_helper\n")
    write_module("own_helper", "from mekd.scan import selective_scan\n")
    write_module("own_expert", EXPERT_SOURCE)
    write_module("own_layout", LAYOUT_SOURCE)
    run = make_tiny_run(
        "expert=transformer",
        "+expert.members.own._target_=own_expert.Identity",
        "+loss.terms.own._target_=own_term.Term",
        "dataset._target_=own_layout.Layout",
    )
    expected = {
        "task/own_term.Term": ["own_helper", "own_term"],
        "expert/own_expert.Identity": ["own_expert"],
        "dataset/own_layout.Layout": ["own_layout"],
    }
    assert {name: list(list_modules(name)) for name in run.components if "own_" in name} == expected
    assert any("mekd.scan.interface" in list_modules(name) for name in run.components)

    hashes = list(map(hash_component, expected))
    write_module("own_term", TERM_SOURCE + "import own_helper\n")  # Clears the caches.
    read_module = components.read_module

    def read_refactored_module(name):
        module = read_module(name)
        return module if module is None or name.startswith("own_") else replace(module, digest="refactored")

    monkeypatch.setattr(components, "read_module", read_refactored_module)
    assert list(map(hash_component, expected)) == hashes


def test_job_process_finds_local_layout(base_overrides, compose_run, write_module, tmp_path):
    """The job stops at its wrong key, after it has indexed the data and before it imports torch."""
    write_module("own_layout", LAYOUT_SOURCE)
    run = compose_run(*base_overrides, *LOCAL_STUDENT, "dataset._target_=own_layout.Layout")
    job = TrainingJob.from_stage(run, "job", tmp_path)
    job.settings_file.write_text(job.settings_file.read_text().replace(run.key, "other"))
    job.run({}, tmp_path / "stop")
    assert f"is now {run.key}" in job.log_file.read_text()
