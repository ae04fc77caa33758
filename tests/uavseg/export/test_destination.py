"""Which files an export may replace."""

import pytest

import uavseg
from uavseg.errors import UserError
from uavseg.export.pipeline import export_model
from uavseg.runtime.serialization import read_model, save_model


@pytest.mark.parametrize("name", ["a.xml", "a.bin"])
def test_export_preserves_unlisted_file(scene_model, tmp_path, name):
    (tmp_path / name).write_text("existing")
    with pytest.raises(UserError, match=f"would replace .*{name}"):
        export_model(scene_model, "openvino", tmp_path / "a.xml")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "existing"}


def test_export_replaces_only_unmodified_export_of_same_model(scene_model, tmp_path):
    network, info = read_model(scene_model)
    next(network.parameters()).data += 1
    other = tmp_path / "other.safetensors"
    save_model(other, network, info)
    for _ in range(2):
        file = export_model(scene_model, "onnx", tmp_path / "out")
    before = file.read_bytes()
    with pytest.raises(UserError, match="is the export of"):
        export_model(other, "onnx", file)
    file.write_bytes(before + b"edited")
    with pytest.raises(UserError, match="was changed"):
        export_model(scene_model, "onnx", file)
    export_model(scene_model, "openvino", file.parent)
    with pytest.raises(UserError, match="contains two exports"):
        uavseg.load(file.parent)
