"""``uavseg predict`` with a saved model."""

from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

import uavseg
from uavseg.cli.predict import predict
from uavseg.errors import UserError
from uavseg.runtime.architectures import build_network
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import save_model
from uavseg.structures import Classes

CLASSES = Classes(("road", "tree"), ((200, 0, 0), (0, 100, 0)))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    info = ModelInfo("stdc_fpn", {"depths": [1, 1, 1], "width": 32}, CLASSES, "folder")
    path = tmp_path_factory.mktemp("run") / "model.safetensors"
    save_model(path, build_network(info), info)
    return path


@pytest.fixture
def run_predict(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(predict)
    return lambda arguments: CliRunner().invoke(app, [str(model_path), *arguments.split()])


def write_image(name, size=(20, 30)):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(name)
    return image


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and ".uavseg" not in path.parts)
    return {path.as_posix(): path.read_bytes() for path in paths}


def test_predict_writes_palette_masks_matching_load(run_predict, model_path):
    images = {"a": write_image("in/a.png", (70, 45)), "day/b": write_image("in/day/b.png", (1, 1))}
    result = run_predict("in --out out --overlay --tile 64 --device cpu")
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["Class", "road", "tree"]
    segmenter = uavseg.load(model_path, device="cpu", tile=64)
    for name, image in images.items():
        with Image.open(f"out/masks/{name}.png") as mask, Image.open(f"out/overlays/{name}.jpg") as overlay:
            assert (mask.mode, mask.getpalette()[:6]) == ("P", [200, 0, 0, 0, 100, 0])
            np.testing.assert_array_equal(mask, segmenter(image))
            assert overlay.size == mask.size


def test_predict_continues_after_unreadable_image(run_predict):
    for name in ("a", "b", "c"):
        write_image(f"in/{name}.png")
    Path("in/b.png").write_bytes(Path("in/b.png").read_bytes()[:200])
    result = run_predict("in --out out")
    assert isinstance(result.exception, UserError)
    assert "1 of 3" in str(result.exception)
    assert "b.png" in result.output
    assert set(read_files("out")) == {
        "out/areas.csv",
        "out/masks/a.png",
        "out/masks/c.png",
        "out/report.html",
    }


def test_predict_skips_its_outputs_as_sources(run_predict):
    write_image("a.jpg")
    for _ in range(2):
        assert run_predict(". --out . --overlay").exit_code == 0
        assert set(read_files(".")) == {"a.jpg", "areas.csv", "masks/a.png", "overlays/a.jpg", "report.html"}
    assert "only masks and overlays" in str(run_predict("masks overlays/a.jpg --out other").exception)


@pytest.mark.parametrize(
    ("user_file", "source"),
    [
        ("masks/a.png", "images"),
        ("masks/another.png", "images"),
        ("masks/a.png", "masks"),
        ("overlays/a.jpg", "overlays"),
    ],
)
def test_predict_rejects_directory_with_user_files(run_predict, user_file, source):
    write_image("images/a.jpg")
    write_image(user_file)
    original_files = read_files(".")
    assert "Choose another directory" in str(run_predict(f"{source} --out . --overlay").exception)
    assert read_files(".") == original_files


def test_predict_reports_unwritable_output_directory(run_predict):
    write_image("a.png")
    error = run_predict("a.png --out a.png").exception
    assert isinstance(error, UserError)
    assert "cannot be written" in str(error)
