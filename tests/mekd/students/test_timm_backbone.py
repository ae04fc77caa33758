import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from mekd.students.timm_backbone import TimmEncoder, timm_fpn
from uavseg.errors import UserError
from uavseg.runtime.serialization import read_model, save_model
from uavseg.training.student import build_student


@pytest.mark.parametrize("backbone", ["test_convnext", "test_vit", "swin_tiny_patch4_window7_224"])
def test_timm_fpn_supports_model_family(backbone, compose_run, tiny_overrides, tmp_path):
    overrides = [override for override in tiny_overrides if not override.startswith("student")]
    overrides += [
        "student=timm",
        f"student.backbone={backbone}",
        "student.width=16",
        "student.pretrained=false",
    ]
    run = compose_run(*overrides)
    network, info = build_student(run.config, run.dataset.index.classes)
    images = torch.randn(2, 3, 64, 96)
    logits = network(images)
    assert logits.shape == (2, len(info.classes.names), 16, 24)
    logits.square().mean().backward()
    assert [key for key, parameter in network.named_parameters() if parameter.grad is None] == []

    save_model(tmp_path / "model.safetensors", network.eval(), info)
    loaded_network, loaded_info = read_model(tmp_path / "model.safetensors")
    with torch.no_grad():
        assert torch.equal(loaded_network(images), network(images))
    assert loaded_info.mean == network.encoder.mean
    assert loaded_info.std == network.encoder.std


def test_timm_fpn_overfits_one_batch():
    network = timm_fpn(3, backbone="test_resnet", width=16)
    labels = torch.randint(0, 3, (2, 4, 4)).repeat_interleave(4, 1).repeat_interleave(4, 2)
    images = torch.randn(2, 3, 64, 64)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()
    assert (network(images).argmax(dim=1) == labels).float().mean() > 0.9


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_timm_encoder_loads_only_complete_weights(name, tmp_path):
    state_dict = timm.create_model(name).state_dict()
    path = tmp_path / "weights.safetensors"
    encoder = TimmEncoder(name)
    save_file(state_dict, path)
    encoder.load_weights(path)
    assert all(torch.equal(tensor, state_dict[key]) for key, tensor in encoder.backbone.state_dict().items())

    save_file(dict(list(state_dict.items())[1:]), path)
    with pytest.raises(UserError, match=r"weights\.safetensors"):
        encoder.load_weights(path)


@pytest.mark.parametrize("name", ["resnet_18", "hf-hub:timm/resnet18.a1_in1k", "local-dir:."])
def test_timm_encoder_rejects_unregistered_name(name):
    with pytest.raises(UserError, match="no backbone called"):
        TimmEncoder(name)
