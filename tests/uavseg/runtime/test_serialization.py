"""Saving and loading model files."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import uavseg
from uavseg.errors import UserError
from uavseg.runtime.architectures import build_network
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.header import encode_header
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.serialization import read_model, save_model
from uavseg.structures import Classes

CLASSES = Classes(("road", "café"), ((1, 2, 3), (4, 5, 6)), unscored=("road",), small=("café",))
INFO = ModelInfo("stdc_fpn", {"depths": [1, 1, 1], "width": 32}, CLASSES, "folder")


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return build_network(INFO).to(memory_format=torch.channels_last).eval()


@pytest.fixture
def model_file(tmp_path, network):
    save_model(tmp_path / "model.safetensors", network, INFO)
    return tmp_path / "model.safetensors"


def make_header(version="1", **changes):
    return {"uavseg.format": version, "uavseg.info": json.dumps(json.loads(INFO.to_json()) | changes)}


def test_model_save_load_round_trip(model_file, network):
    random_state = torch.get_rng_state()
    loaded, info = read_model(model_file.parent)
    assert info == INFO
    assert not loaded.training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)


def test_save_model_writes_one_file_with_default_permissions(model_file):
    assert list(model_file.parent.iterdir()) == [model_file]
    reference_file = model_file.with_name("reference_file")
    reference_file.touch()
    assert model_file.stat().st_mode == reference_file.stat().st_mode


def test_loaded_model_matches_network(model_file, network, monkeypatch):
    monkeypatch.setattr("uavseg.runtime.backends.pytorch.select_fastest_dtype", lambda device: torch.float32)
    image = np.random.default_rng(0).integers(0, 256, (50, 150, 3), dtype=np.uint8)
    loaded = uavseg.load(model_file, device="cpu", tile=128)
    in_memory = Segmenter(TorchEngine(network, INFO, "cpu"), replace(INFO, tile=128, tile_stride=96))
    np.testing.assert_allclose(loaded.compute_logits(image), in_memory.compute_logits(image), atol=1e-4)
    assert loaded.protocol == in_memory.protocol
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in loaded.engine.network.modules())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_loaded_model_on_cuda_matches_cpu(model_file):
    image = np.random.default_rng(0).integers(0, 256, (200, 300, 3), dtype=np.uint8)
    cpu_logits, cuda_logits = (
        uavseg.load(model_file, device=name, tile=128).compute_logits(image) for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cuda_logits, cpu_logits, atol=0.1 * np.abs(cpu_logits).max())


def test_read_model_names_missing_file(tmp_path):
    for path in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(UserError, match=r"no model at .*model\.safetensors"):
            read_model(path)


@pytest.mark.parametrize("length", [0, 100, -100])
def test_read_model_rejects_truncated_file(model_file, length):
    model_file.write_bytes(model_file.read_bytes()[:length])
    with pytest.raises(UserError, match="damaged"):
        read_model(model_file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not written by uavseg"),
        (make_header("99", unknown_key=1), "Upgrade uavseg"),
        (make_header("one"), "damaged metadata"),
        (make_header(classes=3), "damaged metadata"),
        (make_header(feed="sideways"), "cannot feed"),
        (make_header(tile_stride=2048), "tile stride"),
        (make_header(architecture="torch.nn:Identity"), "not installed.*stdc_fpn"),
        (make_header(options={"unknown_key": 1}), "does not fit"),
        (make_header(), "does not fit"),
    ],
)
def test_read_model_rejects_invalid_header(tmp_path, content, message):
    model_file = tmp_path / "other.safetensors"
    save_file({"weight": torch.zeros(1)}, model_file, content)
    with pytest.raises(UserError, match=rf"other\.safetensors.*{message}"):
        read_model(model_file)


@pytest.mark.gpu
def test_cuda_graph_replay_uses_new_input(model_file):
    segmenter = uavseg.load(model_file, device="cuda")
    first, second = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), dtype=np.uint8)
    eager, other, replayed = (segmenter.compute_logits(image) for image in (first, second, first))
    assert len(segmenter.engine.forward.graphs) == 1
    assert not np.array_equal(other, replayed)
    np.testing.assert_allclose(replayed, eager, atol=0.02 * np.abs(eager).max())


def test_loaded_model_in_bfloat16_approximates_float32(model_file, network, monkeypatch):
    monkeypatch.setattr("uavseg.runtime.backends.pytorch.select_fastest_dtype", lambda device: torch.bfloat16)
    tiles = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), dtype=np.uint8)
    expected = TorchEngine(network, INFO, "cpu", torch.float32)(tiles)
    logits = uavseg.load(model_file, device="cpu").engine(tiles)
    np.testing.assert_allclose(logits, expected, atol=0.05 * np.abs(expected).max())


def test_read_model_rejects_damaged_weights(model_file, network):
    content = bytearray(model_file.read_bytes())
    content[-5000:-4000] = bytes(1000)
    model_file.write_bytes(content)
    with pytest.raises(UserError, match="do not match its checksum"):
        read_model(model_file)
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    weights["decoder.classifier.bias"] = torch.tensor([0, torch.nan])
    save_file(weights, model_file, encode_header(INFO))
    with pytest.raises(UserError, match=r"decoder\.classifier\.bias contains NaN"):
        read_model(model_file)
