"""Exporting models, and predicting with the exports."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import uavseg
from tests.uavseg.export.helpers import FORMAT_NAMES, IMAGE, INFO
from uavseg.errors import UserError
from uavseg.export.pipeline import export_model, resolve_output_file
from uavseg.runtime.architectures import build_network
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.serialization import read_model, save_model
from uavseg.structures import TaskType


def assert_same_logits(file, source, **options):
    network, info = read_model(source)
    exported = uavseg.load(file, device="cpu", **options)
    reference = uavseg.load(source, device="cpu", **options)
    reference.engine = TorchEngine(network, info, "cpu", torch.float32)
    expected = reference.compute_logits(IMAGE)
    tolerance = 1e-3 if exported.engine.precision == "float32" else 0.1
    np.testing.assert_allclose(
        exported.compute_logits(IMAGE), expected, atol=tolerance * np.abs(expected).max()
    )
    assert exported.info == reference.info


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_export_preserves_metadata_and_logits(get_export, scene_model, format_name):
    assert_same_logits(get_export(format_name).parent, scene_model, tile=64)
    assert not any(b"fpn.py" in file.read_bytes() for file in get_export(format_name).parent.glob("model.*"))


def test_export_supports_thindyunet(tmp_path):
    info = replace(
        INFO,
        architecture="thindyunet",
        options={"width": 8, "depth": 1},
        feed="stretched",
        tile=64,
        task=TaskType.DETECTION,
        threshold=0.9,
    )
    save_model(tmp_path / "model.safetensors", build_network(info), info)
    for format_name in FORMAT_NAMES:
        assert_same_logits(export_model(tmp_path, format_name, tmp_path / format_name), tmp_path)


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_export_predicts_without_torch(get_export, tmp_path, format_name):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    other_runtime = "onnxruntime" if format_name == "openvino" else "openvino"
    # The minimal install of docs/deployment.md has none of these.
    blocked_modules = [other_runtime, "torch", "hydra", "onnx", "scipy", "jinja2", "numba", "shapely"]
    blocked_modules += ["rasterio", "av", "xxhash", "filelock", "psutil"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); "
        "from uavseg.cli.main import main; main()"
    )
    options = ["--out", tmp_path / "out", "--device", "cpu"]
    arguments = ["predict", get_export(format_name), tmp_path / "a.png", *options]
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 1), result.stderr
    expected = uavseg.load(get_export(format_name), device="cpu")(IMAGE)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/masks/a.png"), expected)


@pytest.mark.parametrize(
    ("format_name", "suffix"), [("onnx", ".onnx"), ("openvino", ".xml"), ("openvino", ".bin")]
)
def test_load_rejects_truncated_export(get_export, tmp_path, format_name, suffix):
    file = shutil.copytree(get_export(format_name).parent, tmp_path / "copy") / f"model{suffix}"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(UserError, match="damaged"):
        uavseg.load(file.parent)


def test_load_rejects_unsupported_device(get_export, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    for format_name, message in [("onnx", "onnx-gpu"), ("openvino", "export to ONNX")]:
        with pytest.raises(UserError, match=message):
            uavseg.load(get_export(format_name), device="cuda")


@pytest.mark.gpu
def test_onnx_on_gpu_matches_cpu(get_export, scene_model):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs the onnx-gpu extra")
    gpu_logits, cpu_logits = (
        uavseg.load(get_export("onnx"), device=name).compute_logits(IMAGE) for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(gpu_logits, cpu_logits, atol=0.05 * np.abs(cpu_logits).max())


def test_resolve_output_file_rejects_other_file_types(tmp_path):
    (tmp_path / "a.bin").touch()
    assert resolve_output_file(tmp_path / "v1.2", "onnx") == tmp_path / "v1.2/model.onnx"
    for name, message in [
        ("a.bin", "is a file"),
        ("model.safetensors", "ends in"),
    ]:
        with pytest.raises(UserError, match=message):
            resolve_output_file(tmp_path / name, "openvino")


class FunctionNetwork(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images[:, :2])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda images: torch.from_numpy(np.sort(images.numpy())), "no ONNX equivalent"),
        (lambda images: images / int(images.shape[2]), "differ from PyTorch's"),
    ],
)
def test_export_reports_unexportable_network(export_network, tmp_path, function, cause):
    with pytest.raises(UserError, match=f"cannot be exported.*{cause}"):
        export_network(FunctionNetwork(function), cause)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_ceil_mode_pooling_handles_small_input(export_network):
    network = nn.Sequential(nn.MaxPool2d(32), nn.MaxPool2d(4, ceil_mode=True))
    logits = uavseg.load(export_network(network, "pooling", "openvino")).engine(IMAGE[None, :32, :32])
    np.testing.assert_allclose(logits.ravel(), IMAGE[:32, :32].max((0, 1)) / 255, atol=0.01)
