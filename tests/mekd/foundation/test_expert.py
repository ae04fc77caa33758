"""MEKD with a frozen DINOv2 of one layer as its Transformer expert."""

import pytest
import torch

from uavseg.errors import UserError
from uavseg.runtime.normalization import normalize_images
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task

EXPERTS = ["expert=pretrained_mamba", "expert.members.transformer.layers=[1]", "expert.width=8"]


def test_pretrained_expert_loads_its_weights_and_trains_only_its_head(make_tiny_run, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=6, image_size=518)
    reference = Dinov2Model(config)
    reference.save_pretrained(tmp_path)
    weights = f"expert.members.transformer.pretrained={tmp_path}/model.safetensors"
    run = make_tiny_run(*EXPERTS, "student.backbone=test_efficientnet", weights)
    task = build_task(run.warmup, run.prepare_data())
    task.load_initial_weights()
    expert = task.panel.experts["transformer"]
    assert torch.equal(expert.backbone.blocks[0].mlp.fc1.weight, reference.encoder.layer[0].mlp.fc1.weight)

    (batch,) = build_train_loader(task, range(1))
    images = normalize_images(batch["image"], task.info)
    task.panel(task.student.encoder(images), images).experts["transformer"].logits.square().sum().backward()
    trained = {name.split(".")[3] for name, weight in task.named_parameters() if weight.grad is not None}
    assert trained == {"projection", "head"}


def test_pretrained_expert_refuses_student_with_other_normalization(make_tiny_run):
    run = make_tiny_run(*EXPERTS)
    with pytest.raises(UserError, match="ImageNet's normalization"):
        build_task(run.warmup, run.prepare_data())
