"""``uavseg eval``."""

import json

import numpy as np
import pytest
import typer
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from uavseg.cli.evaluate import evaluate
from uavseg.errors import UserError
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import Classes

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CLASSES = Classes(tuple(COLORS), tuple(COLORS.values()), small=("green",))


@pytest.fixture
def run_eval(tmp_path, monkeypatch):
    """Evaluate a model that predicts each pixel's brightest channel, on an image that is also its mask."""
    info = ModelInfo("unused", {}, CLASSES, "uavid")
    segmenter = Segmenter(TorchEngine(nn.Identity(), info, "cpu"), info)
    monkeypatch.setattr("uavseg.runtime.segmenter.load_segmenter", lambda path, **options: segmenter)

    image = np.zeros((10, 40, 3), np.uint8)
    image[:, :10] = COLORS["red"]
    image[:, 10:30] = COLORS["green"]
    for directory in ("train/images", "train/masks", "val/images", "val/masks"):
        (tmp_path / directory).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / directory / "frame.png")
    app = typer.Typer()
    app.command()(evaluate)

    def invoke_command(*arguments, colors=COLORS):
        rows = [f"{name},{red},{green},{blue}" for name, (red, green, blue) in colors.items()]
        (tmp_path / "classes.csv").write_text("\n".join(["name,r,g,b", *rows, "ignore,0,0,0"]))
        return CliRunner().invoke(app, ["model", "--root", str(tmp_path), *arguments], catch_exceptions=False)

    return invoke_command


@pytest.mark.parametrize("class_order", [("red", "green", "blue"), ("green", "blue", "red")])
def test_eval_prints_json_in_model_class_order(run_eval, class_order):
    scores = json.loads(run_eval("--json", colors={name: COLORS[name] for name in class_order}).stdout)
    assert scores["iou"] == {"red": 1, "green": 1, "blue": None}
    assert scores["confusion"] == [[100, 0, 0], [0, 200, 0], [0, 0, 0]]
    assert (scores["miou"], scores["small_miou"], scores["boundary_f"], scores["images"]) == (1, 1, 1, 1)
    expected = {"dataset": "folder", "split": "val", "tile": 1024, "stride": 768, "boundary_tolerance": 3}
    assert expected.items() <= scores["protocol"].items()


def test_eval_prints_percentages_and_tolerance(run_eval):
    lines = [" ".join(line.split()) for line in run_eval().stdout.splitlines()]
    assert {"red 100.00", "blue –", "mIoU 100.00", "Boundary F (3 px) 100.00"} <= set(lines)


def test_eval_reports_mismatched_classes(run_eval):
    with pytest.raises(UserError, match=r"Only in the model: blue\. Only in the data: sky\."):
        run_eval(colors={"red": COLORS["red"], "green": COLORS["green"], "sky": COLORS["blue"]})


@pytest.mark.parametrize(("option", "message"), [("--split", "no labelled"), ("--dataset", "no data set")])
def test_eval_rejects_unknown_names(run_eval, option, message):
    with pytest.raises(UserError, match=message):
        run_eval(option, "nonsense")
