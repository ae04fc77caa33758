"""The scoring loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.uavseg.runtime.helpers import INFO, make_segmenter, write_map
from uavseg.evaluation.frames import EvaluationFrame
from uavseg.evaluation.scoring import score_frames, score_split
from uavseg.evaluation.summary import format_summary
from uavseg.metrics import DroneScores, SceneScores
from uavseg.runs.composition import open_dataset
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import DRONE_CLASSES, Classes, TaskType


@pytest.mark.parametrize("feed", ["tiled", "whole", "stretched"])
def test_score_frames_scores_perfect_detector_with_any_feed(feed):
    network = nn.Conv2d(3, 1, 1)
    nn.init.constant_(network.weight, 100)
    nn.init.constant_(network.bias, -150)
    info = ModelInfo(
        "unused",
        {},
        DRONE_CLASSES,
        "drones",
        (0, 0, 0),
        (1, 1, 1),
        feed=feed,
        tile=128,
        tile_stride=96,
        task=TaskType.DETECTION,
        threshold=0.5,
    )
    segmenter = Segmenter(TorchEngine(network, info, "cpu", torch.float32), info)
    labels = np.zeros((100, 200), np.uint8)
    labels[20:60, 150:190] = 1
    frame = EvaluationFrame(0, np.dstack([255 * labels] * 3), labels, modality="infrared")
    metric = DroneScores()
    score_frames(segmenter, [frame], [metric])

    scores = metric.compute()
    assert scores["detection"]["f1"] == 1
    assert min(scores["pixels"]["iou"], scores["per_image"]["iou"]) > 0.93
    scores["protocol"] = {"dataset": "drones", "split": "val"} | segmenter.protocol | metric.protocol
    lines = [" ".join(line.split()) for line in format_summary(scores).splitlines()]
    assert "infrared 1 100.00 100.00 100.00 0.00" in lines
    assert "medium (32 to 96 px) 1 100.00 100.00 100.00 0.00" in lines


def test_score_frames_splits_cached_logits_by_head():
    classes = Classes(("road", "tree"), ((0, 0, 0), (1, 1, 1)))
    segmenter = Segmenter(None, ModelInfo("unused", {}, classes, "folder"))
    frame = EvaluationFrame(7, np.zeros((32, 32, 3), np.uint8), np.zeros((32, 32), np.uint8))
    cached_logits = {7: np.tile(np.float32([1, 0, 0, 1]), (8, 8, 1))}
    metrics = [SceneScores(classes), SceneScores(classes)]
    score_frames(segmenter, [frame], metrics, cached_logits)
    assert [metric.compute()["oa"] for metric in metrics] == [1, 0]
    assert not cached_logits


def test_score_split_resamples_map_to_model_gsd(tmp_path):
    labels = (np.indices((128, 192))[1] >= 96).astype(np.uint8)
    for seed, split in enumerate(("train", "val")):
        for directory in ("images", "masks"):
            (tmp_path / split / directory).mkdir(parents=True)
        write_map(
            tmp_path / split / "images" / f"{split}.tif", np.dstack([200 * labels + 1 + seed] * 3), 0.05
        )
        Image.fromarray(labels).save(tmp_path / split / "masks" / f"{split}.png")
    (tmp_path / "classes.csv").write_text("name,id\nroad,0\ntree,1\n")
    network = nn.Conv2d(3, 2, 1, bias=False)
    network.weight.data = torch.tensor([[-1.0] * 3, [1.0] * 3])[..., None, None]
    input_shapes = []
    network.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape))
    segmenter = make_segmenter(network, replace(INFO, gsd=0.1))
    index = open_dataset("folder", tmp_path)
    scores = score_split(segmenter, index, "val")
    assert input_shapes == [(1, 3, 64, 96)]
    assert np.array_equal(scores["confusion"], np.diag([128 * 96] * 2))
    score_split(segmenter, replace(index, gsd=0.025), "val")
    assert input_shapes[1:] == [(1, 3, 32, 64)]
