from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from uavseg.errors import UserError
from uavseg.runtime.pretrained import download_state_dict, load_remapped_state_dict, read_state_dict

STATE_DICT = {"layer.weight": torch.ones(2)}


@pytest.mark.parametrize("wrapper_key", [None, "state_dict", "model"])
def test_read_state_dict_unwraps_checkpoint(wrapper_key, tmp_path):
    content = {"module.layer.weight": torch.ones(2)}
    torch.save({wrapper_key: content, "epoch": 3} if wrapper_key else content, tmp_path / "weights.pth")
    torch.testing.assert_close(read_state_dict(tmp_path / "weights.pth"), STATE_DICT)


@pytest.mark.parametrize("file_name", ["weights.safetensors", "weights.bin"])
def test_read_state_dict_detects_safetensors(file_name, tmp_path):
    save_file(STATE_DICT, tmp_path / file_name)
    torch.testing.assert_close(read_state_dict(tmp_path / file_name), STATE_DICT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"path": Path("object")}, "more than tensors"),
        ([torch.ones(1)], "no named tensors"),
        ({"model": "resnet18"}, "no named tensors"),
    ],
)
def test_read_state_dict_rejects_other_content(content, message, tmp_path):
    torch.save(content, tmp_path / "weights.pth")
    with pytest.raises(UserError, match=rf"weights\.pth .*{message}"):
        read_state_dict(tmp_path / "weights.pth")


def test_download_state_dict_reports_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = (tmp_path / "missing-0123abcd.pth").as_uri()
    with pytest.raises(UserError, match=r"Cannot load .*missing-0123abcd\.pth.*student\.pretrained=FILE"):
        download_state_dict(url)


def load_linear_layer(layer, state_dict):
    load_remapped_state_dict(
        layer,
        state_dict,
        get_source_keys=lambda key: [f"fc.{key}", f"head.{key}"],
        source="weights.pth",
        model_name="Linear",
    )


def test_load_remapped_state_dict_tries_keys_and_flattens_biases():
    layer = nn.Linear(2, 4)
    load_linear_layer(layer, {"fc.weight": torch.ones(4, 2), "head.bias": torch.ones(2, 2)})
    assert all((parameter == 1).all() for parameter in layer.parameters())


@pytest.mark.parametrize("bias", [None, torch.ones(3)])
def test_load_remapped_state_dict_is_atomic(bias):
    layer = nn.Linear(2, 4)
    with pytest.raises(UserError, match=r"weights\.pth has no tensor fc\.bias of shape \(4,\)"):
        load_linear_layer(layer, {"fc.weight": torch.ones(4, 2), "fc.bias": bias})
    assert not (layer.weight == 1).any()
