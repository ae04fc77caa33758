"""Fixtures for tests that run ``uavseg predict``."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import typer
from typer.testing import CliRunner

from uavseg.cli.predict import predict
from uavseg.runtime.architectures import build_network
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import save_model
from uavseg.structures import Classes, TaskType

COLOR_CLASSES = Classes(("red", "green", "=blue"), ((255, 0, 0), (0, 255, 0), (0, 0, 255)))


@pytest.fixture(scope="session")
def scene_model(tmp_path_factory):
    """The file of a small, untrained segmentation model, with class names that need escaping."""
    classes = Classes(("road", 'café <&> "x"'), ((200, 0, 0), (0, 100, 0)))
    info = ModelInfo("stdc_fpn", {"depths": [1, 1, 1], "width": 32}, classes, "folder")
    path = tmp_path_factory.mktemp("run") / "model.safetensors"
    torch.manual_seed(0)
    save_model(path, build_network(info), info)
    return path


class ColorEngine:
    """Logits at stride 4: each channel's brightness minus 10% of its tile mean, so that tiling matters."""

    precision = "float32"
    batch_pixels = 2 * 128**2

    def __init__(self):
        self.tile_count = 0

    def __call__(self, tiles):
        self.tile_count += len(tiles)
        downsampled = np.float32([cv2.resize(tile, None, fx=0.25, fy=0.25) for tile in tiles])
        brightness = downsampled.transpose(0, 3, 1, 2)
        return brightness - 0.1 * brightness.mean((2, 3), keepdims=True) - 128


@pytest.fixture
def engine():
    return ColorEngine()


@pytest.fixture
def run_predict(engine, tmp_path, monkeypatch):
    """Run ``uavseg predict`` with ``engine`` in an empty directory. Keywords override ``ModelInfo``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    app = typer.Typer()
    app.command()(predict)

    def invoke_command(arguments, **overrides):
        if overrides.get("threshold"):
            overrides["task"] = TaskType.DETECTION
        info = replace(
            ModelInfo("unused", {}, COLOR_CLASSES, "folder", tile=128, tile_stride=96), **overrides
        )
        monkeypatch.setattr("uavseg.runtime.segmenter.load_engine", lambda *_: (engine, info))
        (tmp_path / "model").write_text(info.to_json())
        return CliRunner().invoke(app, ["model", *arguments.split()])

    return invoke_command
