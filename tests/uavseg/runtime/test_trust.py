"""A model file never chooses code to run."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from tests.local_modules import write_module as write_module
from tests.uavseg.runtime.helpers import INFO
from uavseg.cli.main import app
from uavseg.errors import UserError
from uavseg.runtime.architectures import build_network
from uavseg.runtime.segmenter import load_segmenter
from uavseg.runtime.serialization import read_model, save_model
from uavseg.sweeps.single_run import train_run

LOCAL_INFO = replace(INFO, architecture="own_net.build", tile=32, tile_stride=32)


@pytest.fixture
def model_file(write_module, tmp_path):
    """The file of a local network, whose module is importable but not imported."""
    write_module("own_net")
    file = tmp_path / "model.safetensors"
    save_model(file, build_network(LOCAL_INFO), LOCAL_INFO)
    del sys.modules["own_net"]
    return file


def run_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("trusted_code", [(), ["own_net"], ["own_net.other"], "my_own_net.builder"])
def test_read_model_imports_nothing_without_exact_path(model_file, trusted_code):
    with pytest.raises(UserError, match=r"model\.safetensors.*--trusted-code own_net\.build"):
        read_model(model_file, trusted_code)
    assert "own_net" not in sys.modules


def test_read_model_trusts_for_one_call(model_file):
    read_model(model_file, ["own_net.build"])
    with pytest.raises(UserError, match="--trusted-code"):
        read_model(model_file)


@pytest.mark.parametrize("architecture", ["own_net:build", "own_net", ".own_net.build", "own_net.build "])
def test_read_model_imports_no_other_spelling(model_file, architecture):
    save_model(model_file, nn.Identity(), replace(INFO, architecture=architecture))
    with pytest.raises(UserError, match="is not installed"):
        read_model(model_file, ["own_net.build"])
    assert "own_net" not in sys.modules


def test_read_model_passes_options_as_plain_values(model_file, tmp_path):
    block = {"_target_": "os.mkdir", "path": str(tmp_path / "marker"), "name": "${oc.env:HOME}"}
    network, _ = read_model(model_file, ["own_net.build"])
    save_model(model_file, network, replace(LOCAL_INFO, options={"block": block}))
    assert read_model(model_file, ["own_net.build"])[0].block == block
    save_model(model_file, network, replace(LOCAL_INFO, options=block))
    with pytest.raises(UserError, match="unexpected keyword argument '_target_'"):
        read_model(model_file, ["own_net.build"])
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "line", ["predict . a.png --out out", "eval . --root .", "export . --format onnx --out out", "bench ."]
)
def test_commands_refuse_untrusted_code(model_file, line):
    Image.new("RGB", (8, 8)).save("a.png")
    with pytest.raises(UserError, match=r"--trusted-code own_net\.build"):
        run_command(line)
    assert "own_net" not in sys.modules


def test_predict_reruns_after_network_is_edited(model_file, tmp_path):
    Image.new("RGB", (8, 8)).save("a.png")
    modification_times = []
    for suffix in ("", "", "# edited\n"):
        with (tmp_path / "own_net.py").open("a") as file:
            file.write(suffix)
        run_command("predict . a.png --out out --trusted-code own_net.build")
        modification_times.append((tmp_path / "out/masks/a.png").stat().st_mtime_ns)
    assert modification_times[0] == modification_times[1] != modification_times[2]


@pytest.mark.slow
def test_export_needs_neither_trust_nor_source(model_file, tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "own_net.py").rename(tmp_path / "configs/own_net.py")
    run_command("export . --format onnx --out a.onnx --trusted-code own_net.build --config-dir configs")
    del sys.modules["own_net"]
    assert load_segmenter("a.onnx", device="cpu")(np.zeros((5, 7, 3), np.uint8)).shape == (5, 7)
    assert "own_net" not in sys.modules


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["loss=kd", "teacher=model.safetensors"],
            r"teacher=model\.safetensors.*trusted_code=\[own_net\.build]",
        ),
        (["student.init=model.safetensors"], r"init=model\.safetensors.*student\._target_=own_net\.build"),
    ],
)
def test_train_refuses_untrusted_code(model_file, make_tiny_run, overrides, message):
    with pytest.raises(UserError, match=message):
        train_run(make_tiny_run("recipe=student_only", *overrides))
    assert "own_net" not in sys.modules


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing.Net", "no module missing.*PYTHONPATH"),
        ("own_net.Net", r"own_net\.py does not define Net"),
        ("builtins.dict", "returned a dict"),
    ],
)
def test_build_network_explains_unusable_path(model_file, path, message):
    with pytest.raises(UserError, match=message):
        build_network(replace(INFO, architecture=path))
