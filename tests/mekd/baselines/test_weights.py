"""Loading the published weights of the backbones that timm does not have."""

import math

import pytest
import torch
from safetensors.torch import save_file

from mekd.baselines import rs3mamba
from mekd.baselines.rest import ResTLite
from mekd.students.timm_backbone import TimmEncoder
from uavseg.errors import UserError


def list_rest_layer_names():
    """List the published names of the layers that have parameters, in the order of ``ResTLite.modules``."""
    names = [f"stem.{layer}" for layer in ("conv1", "norm1", "conv2", "norm2", "conv3", "pos.pa_conv")]
    for stage in (2, 3, 4):
        names += [f"patch_embed_{stage}.{layer}" for layer in ("conv", "norm", "pos.pa_conv")]
    for stage in (1, 2, 3, 4):
        attention_layers = ["attn.q", "attn.kv", "attn.proj"]
        if stage < 4:
            attention_layers += ["attn.sr", "attn.sr_norm"]
        if stage > 1:
            attention_layers.append("attn.transform_conv")
        block_layers = ["norm1", *attention_layers, "norm2", "mlp.fc1", "mlp.fc2"]
        names += [f"stage{stage}.{block}.{layer}" for block in (0, 1) for layer in block_layers]
    return [*names, "norm"]


def build_rest_state_dict(encoder):
    layers = [module for module in encoder.modules() if list(module.parameters(recurse=False))]
    state_dict = {"head.weight": torch.ones(1)}
    for name, layer in zip(list_rest_layer_names(), layers, strict=True):
        state_dict |= layer.state_dict(prefix=f"{name}.")
    return state_dict


def test_rest_loads_published_layout(tmp_path):
    source_encoder = ResTLite()
    torch.save(build_rest_state_dict(source_encoder), tmp_path / "rest_lite.pth")
    encoder = ResTLite()
    encoder.load_weights(tmp_path / "rest_lite.pth")
    assert all(map(torch.equal, encoder.parameters(), source_encoder.parameters()))


def test_rest_rejects_invalid_weights(tmp_path):
    encoder = ResTLite()
    state_dict = build_rest_state_dict(encoder)
    del state_dict["norm.bias"]
    torch.save({"model": state_dict}, tmp_path / "rest_lite.pth")
    with pytest.raises(UserError, match=r"rest_lite\.pth has no tensor norm\.bias"):
        encoder.load_weights(tmp_path / "rest_lite.pth")
    with pytest.raises(UserError, match=r"student\.pretrained=FILE"):
        encoder.load_weights(None)
    (tmp_path / "page.safetensors").write_text("<html>")
    with pytest.raises(UserError, match=r"page\.safetensors is damaged"):
        encoder.load_weights(tmp_path / "page.safetensors")


def get_vmamba_block_shapes(channels):
    inner_channels = 2 * channels
    delta_rank = math.ceil(channels / 16)
    return {
        "ln_1.weight": (channels,),
        "ln_1.bias": (channels,),
        "self_attention.in_proj.weight": (2 * inner_channels, channels),
        "self_attention.out_proj.weight": (channels, inner_channels),
        "self_attention.conv2d.weight": (inner_channels, 1, 3, 3),
        "self_attention.conv2d.bias": (inner_channels,),
        "self_attention.x_proj_weight": (4, delta_rank + 32, inner_channels),
        "self_attention.dt_projs_weight": (4, inner_channels, delta_rank),
        "self_attention.dt_projs_bias": (4, inner_channels),
        "self_attention.A_logs": (4 * inner_channels, 16),
        "self_attention.Ds": (4 * inner_channels,),
        "self_attention.out_norm.weight": (inner_channels,),
        "self_attention.out_norm.bias": (inner_channels,),
    }


def build_vmamba_state_dict(stage_channels, fill_value):
    shapes = {}
    for stage, (channels, depth) in enumerate(zip(stage_channels, (2, 2, 9, 2), strict=True)):
        for block in range(depth):
            for key, shape in get_vmamba_block_shapes(channels).items():
                shapes[f"layers.{stage}.blocks.{block}.{key}"] = shape
        if stage < 3:
            shapes[f"layers.{stage}.downsample.norm.weight"] = (4 * channels,)
            shapes[f"layers.{stage}.downsample.norm.bias"] = (4 * channels,)
            shapes[f"layers.{stage}.downsample.reduction.weight"] = (2 * channels, 4 * channels)
    return {key: torch.full(shape, fill_value) for key, shape in shapes.items()}


def test_rs3mamba_loads_either_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr(rs3mamba, "VMAMBA_CHANNELS", (4, 8, 16, 32))
    resnet_paths = []
    monkeypatch.setattr(TimmEncoder, "load_weights", lambda _, path: resnet_paths.append(path))
    state_dict = build_vmamba_state_dict(rs3mamba.VMAMBA_CHANNELS, fill_value=7.0)
    vmamba_path = tmp_path / "vmamba.pth"
    resnet_path = tmp_path / "resnet.safetensors"
    torch.save({"model": state_dict}, vmamba_path)
    save_file({"layer1.0.conv1.weight": torch.ones(1)}, resnet_path)

    encoder = rs3mamba.DualEncoder("test_resnet")
    encoder.load_weights(vmamba_path)
    encoder.load_weights(resnet_path)
    assert all((parameter == 7).all() for parameter in encoder.scans.parameters())
    assert resnet_paths == [None, resnet_path]

    del state_dict["layers.2.blocks.8.self_attention.Ds"]
    torch.save({"model": state_dict}, vmamba_path)
    with pytest.raises(
        UserError, match=r"vmamba\.pth has no tensor layers\.2\.blocks\.8\.self_attention\.Ds"
    ):
        encoder.load_weights(vmamba_path)
