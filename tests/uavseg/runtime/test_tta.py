"""Test-time augmentation."""

import json
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from torch import nn

import uavseg
from tests.local_modules import write_module as write_module
from tests.uavseg.predict.helpers import DRONE_MODEL
from tests.uavseg.runtime.helpers import INFO, compute_reference_input, make_random_image, make_segmenter
from uavseg.errors import UserError
from uavseg.evaluation.scoring import score_split
from uavseg.evaluation.summary import describe_feed
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import TaskType
from uavseg.sweeps.single_run import train_run

TTA_INFO = replace(INFO, tta="flip")


def make_network(channels=2):
    torch.manual_seed(0)
    return nn.Conv2d(3, channels, 8, stride=8)


@pytest.mark.parametrize("feed", ["tiled", "whole"])
@pytest.mark.parametrize("size", [(1, 1), (37, 61), (150, 301)])
def test_tta_matches_symmetrized_kernel(feed, size):
    """For a convolution without overlap, averaging the logits equals averaging the kernel and its mirror."""
    network = make_network()
    image = make_random_image(np.random.default_rng(0), *size)
    kernel = (network.weight + network.weight.flip(-1)) / 2
    expected = nn.functional.conv2d(compute_reference_input(image), kernel, network.bias, stride=8)
    logits = make_segmenter(network, replace(TTA_INFO, feed=feed)).compute_logits(image)
    np.testing.assert_allclose(logits, expected[0].permute(1, 2, 0).detach(), atol=1e-4)


@pytest.mark.parametrize(("feed", "width"), [("stretched", 256), ("whole", 96), ("tiled", 224)])
def test_tta_detection_commutes_with_mirroring(feed, width):
    image = make_random_image(np.random.default_rng(0), 64, width)
    info = replace(TTA_INFO, feed=feed, task=TaskType.DETECTION, **DRONE_MODEL)
    for tta in ("flip", "none"):
        detector = make_segmenter(make_network(1), replace(info, tta=tta))
        boxes = sorted(box[:4] for box in detector.detect(image))
        mirrored_boxes = sorted([width - x - w, y, w, h] for x, y, w, h, _ in detector.detect(image[:, ::-1]))
        assert boxes
        assert (boxes == mirrored_boxes) == (tta == "flip")


def test_model_info_stores_tta_only_if_set():
    assert "tta" not in json.loads(INFO.to_json())
    assert "tta" not in make_segmenter(make_network()).protocol
    assert ModelInfo.from_json(TTA_INFO.to_json()) == TTA_INFO
    with pytest.raises(UserError, match="augmentation 'rotate'"):
        replace(INFO, tta="rotate")


@pytest.fixture
def engine():
    """An engine for ``run_predict`` that is not symmetric."""
    return make_segmenter(make_network(3)).engine


def test_predict_tta_replaces_results_of_images_and_maps(run_predict):
    image = make_random_image(np.random.default_rng(0), 150, 301)
    Image.fromarray(image).save("a.png")
    georeference = {"crs": "EPSG:32633", "transform": rasterio.transform.from_origin(5e5, 5e6, 1, 1)}
    with rasterio.open("b.tif", "w", "GTiff", 301, 150, 3, dtype="uint8", **georeference) as file:
        file.write(image.transpose(2, 0, 1))
    masks = []
    for option in ("", "--tta"):
        assert run_predict(f"a.png b.tif --out out {option}").exit_code == 0
        masks.append(np.array(Image.open("out/masks/a.png")))
        with rasterio.open("out/masks/b.tif") as file:
            np.testing.assert_array_equal(file.read(1), masks[-1])
    assert (masks[0] != masks[1]).any()


def test_model_file_reproduces_scores_of_run_with_tta(
    compose_run, tiny_student_overrides, write_module, disable_reports, monkeypatch
):
    monkeypatch.setattr("uavseg.runtime.backends.pytorch.select_fastest_dtype", lambda _: torch.float32)
    write_module("own_net")
    overrides = [item for item in tiny_student_overrides if not item.startswith("student")]
    student = ("student=custom", "student._target_=own_net.build")
    run = compose_run(
        *overrides,
        *student,
        "recipe=student_only",
        "budget.steps=2",
        "budget.validation_side=null",
        "evaluation.tta=flip",
    )
    train_run(run)
    metrics = run.read_metrics()
    assert "test-time augmentation (flip)" in describe_feed(metrics["protocol"])
    for tta in (None, False):
        segmenter = uavseg.load(run.model_file, device="cpu", tta=tta, trusted_code=["own_net.build"])
        scores = score_split(segmenter, run.dataset.index, "val")
        assert (scores["confusion"] == metrics["val"]["confusion"]) == (tta is None)
        assert ("tta" in scores["protocol"]) == (tta is None)
