"""The ``uavseg export`` command."""

import pytest
import typer
from typer.testing import CliRunner

from tests.uavseg.export.helpers import write_brightness_dataset
from uavseg.cli.export import export
from uavseg.errors import UserError


def invoke_export(*arguments):
    app = typer.Typer()
    app.command()(export)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_export_checks_destination_before_dataset(scene_model, tmp_path):
    output_file = tmp_path / "model.onnx"
    arguments = [
        scene_model,
        "--format",
        "onnx",
        "--out",
        output_file,
        "--int8",
        "--root",
        tmp_path / "missing",
    ]
    with pytest.raises(UserError, match="missing"):
        invoke_export(*arguments)
    output_file.write_text("existing")
    with pytest.raises(UserError, match="would replace"):
        invoke_export(*arguments)


def test_export_passes_int8_options(scene_model, tmp_path, monkeypatch):
    configs = []

    def record_config(exporter, quantization):
        configs.append(quantization)
        return exporter.output_file

    monkeypatch.setattr("uavseg.export.pipeline.ModelExporter.write_model", record_config)
    root = write_brightness_dataset(tmp_path / "data")
    int8_options = ["--int8", "--root", root, "--tiles", 3, "--max-loss", 2]
    invoke_export(scene_model, "--format", "onnx", "--out", tmp_path / "out", *int8_options)
    (config,) = configs
    assert (config.index.root, config.tile_count, config.max_loss) == (root, 3, 2)


def test_export_refuses_a_root_that_has_no_effect(scene_model, tmp_path):
    root = write_brightness_dataset(tmp_path / "data")
    with pytest.raises(UserError, match="Remove --root, or add --int8"):
        invoke_export(scene_model, "--format", "geodeep", "--out", tmp_path / "out", "--root", root)
