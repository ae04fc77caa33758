"""recipe=finetune: its length, its teacher and its frozen layers."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from mekd.students.timm_backbone import TimmEncoder, create_backbone
from uavseg.sweeps.single_run import train_run
from uavseg.training.fit import build_task, synchronize_batch_norms

RECIPE = "recipe=finetune"
HALF_LABELED = "dataset.labeled_share=0.5"


@pytest.mark.parametrize(
    ("image_pixels", "overrides", "expected_steps"),
    [
        (10**4, [], 1000),
        (25 * 10**6, [], 3000),  # 300·√(4·25)
        (50 * 10**6, [HALF_LABELED, "loss.footage.megapixels=21"], 3300),  # 300·√(2·50 + 21)
        (10**9, [], 8000),
    ],
)
def test_finetune_length_follows_the_data(
    image_pixels, overrides, expected_steps, make_tiny_run, monkeypatch
):
    monkeypatch.setattr("uavseg.runs.resolvers._measure_image_megapixels", lambda _: image_pixels / 1e6)
    assert make_tiny_run(RECIPE, "budget=full", *overrides).config.budget.steps == expected_steps


def test_finetune_has_a_teacher_only_for_unlabeled_frames(make_tiny_run):
    assert make_tiny_run(RECIPE).teacher is None
    assert make_tiny_run(RECIPE, HALF_LABELED, "teacher=null").teacher is None
    for override in (HALF_LABELED, "dataset.unlabeled=val"):
        assert make_tiny_run(RECIPE, override).teacher.config.student.name == "dinov2"


def test_finetune_keeps_the_pretrained_stem_and_statistics(make_tiny_run, disable_reports, tmp_path):
    initial_state = create_backbone("test_resnet").state_dict()
    save_file(initial_state, tmp_path / "weights.safetensors")
    run = make_tiny_run(RECIPE, "budget.steps=3", f"student.pretrained={tmp_path / 'weights.safetensors'}")
    train_run(run)
    final_state = load_file(run.model_file)
    changed_names = [
        name
        for name, tensor in initial_state.items()
        if not torch.equal(tensor, final_state[f"encoder.backbone.{name}"])
    ]
    assert {name.partition(".")[0] for name in changed_names} == {"layer2", "layer3", "layer4"}
    assert {name.rpartition(".")[2] for name in changed_names} == {"weight", "bias"}


def test_finetune_keeps_synchronized_batch_norms_frozen(make_tiny_run):
    run = make_tiny_run(RECIPE, "student.pretrained=true")
    task = build_task(run, run.prepare_data())
    synchronize_batch_norms(task)
    task.train()
    for part, expected_mode in ((task.student.encoder, False), (task.student.decoder, True)):
        modes = {layer.training for layer in part.modules() if isinstance(layer, torch.nn.SyncBatchNorm)}
        assert modes == {expected_mode}


@pytest.mark.parametrize(
    "overrides", [[], ["student.pretrained=true", "loss.freeze_stem=false", "loss.freeze_batch_norm=false"]]
)
def test_finetune_freezes_nothing_if_random_or_disabled(overrides, make_tiny_run):
    run = make_tiny_run(RECIPE, *overrides)
    task = build_task(run, run.prepare_data())
    assert all(weight.requires_grad for weight in task.parameters())
    assert all(module.training for module in task.student.modules())


@pytest.mark.parametrize("backbone", ["mobilenetv3_small_050", "test_convnext"])
def test_stem_modules_hold_the_weights_of_the_stride_4_features(backbone):
    encoder = TimmEncoder(backbone)
    encoder(torch.randn(2, 3, 64, 64))[0].sum().backward()
    expected = {weight for weight in encoder.parameters() if weight.grad is not None}
    assert {weight for module in encoder.list_stem_modules() for weight in module.parameters()} == expected
