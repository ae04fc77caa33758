"""The baselines' sizes, options and auxiliary heads. test_network_contract.py covers their interface."""

from importlib import import_module

import pytest
import torch

from mekd.baselines.cmunet import cmunet
from mekd.baselines.dcswin import dcswin
from mekd.baselines.rs3mamba import rs3mamba
from mekd.students.base import Student
from uavseg.errors import UserError
from uavseg.runtime.serialization import read_model
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint

# The counts of the authors' networks for 8 classes, including the auxiliary heads. That of CM-UNet excludes
# 79,344 unused parameters, and that of UAV-FAENet belongs to the approximation.
PARAMETER_COUNTS = {
    "abcnet": 13_741_059,
    "banet": 12_762_150,
    "manet": 35_861_200,
    "dcswin": 45_631_772,
    "unetformer": 11_725_150,
    "cmunet": 13_805_220,
    "rs3mamba": 43_325_022,
    "pyramidmamba": 28_763_456,
    "unetmamba": 14_756_972,
    "uav_faenet": 19_049_582,
}


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_baseline_matches_published_parameter_count(name):
    with torch.device("meta"):
        network: Student = getattr(import_module(f"mekd.baselines.{name}"), name)(8)
        modules = torch.nn.ModuleList([network, network.decoder.build_auxiliary_heads(8)])
    assert sum(parameter.numel() for parameter in modules.parameters()) == PARAMETER_COUNTS[name]


@pytest.mark.parametrize(
    ("build_network", "option", "value"),
    [
        (dcswin, "backbone", "test_resnet"),
        (rs3mamba, "backbone", "test_convnext"),
        (cmunet, "backbone", "test_resnet"),
        (cmunet, "depths", [2, 2]),
    ],
)
def test_baseline_rejects_invalid_option(build_network, option, value):
    with torch.device("meta"), pytest.raises(UserError, match=rf"student\.{option} must") as error:
        build_network(8, **{option: value})
    assert str(value) in str(error.value)


@pytest.mark.parametrize(
    ("student", "recipe", "head_count"), [("unetformer", "student_only", 1), ("abcnet", "mekd", 2)]
)
def test_auxiliary_heads_train_but_are_not_saved(
    student, recipe, head_count, compose_run, tiny_overrides, tmp_path, disable_reports
):
    overrides = [
        override for override in tiny_overrides if override not in ("student=timm", "student.width=16")
    ]
    overrides += [f"student={student}", f"recipe={recipe}", "budget.steps=2", f"runs_dir={tmp_path}"]
    run = compose_run(*overrides)
    train_run(run)
    checkpoint = read_checkpoint(run.checkpoint_file)
    logged_names = [name for name in checkpoint.record.history if "auxiliary" in name]
    assert logged_names == [f"loss/auxiliary_{index + 1}" for index in range(head_count)]
    optimizer_states = [
        state for name, state in checkpoint.optimizer.items() if name.startswith("auxiliary.")
    ]
    assert optimizer_states
    assert all(state["step"] == 2 for state in optimizer_states)
    model_keys = {f"student.{key}" for key in read_model(run.model_file)[0].state_dict()}
    assert model_keys == {key for key in checkpoint.state_dict if key.startswith("student.")}
