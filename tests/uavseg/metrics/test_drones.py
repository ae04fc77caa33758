"""Drone scores from masks, logits and boxes."""

import numpy as np
import pytest
import torch
from sklearn.metrics import precision_recall_fscore_support

from uavseg.data.labels import resize_labels_to_square
from uavseg.evaluation.summary import format_headline
from uavseg.metrics import DroneScores


def draw_mask(*boxes, shape=(128, 128)):
    mask = np.zeros(shape, np.uint8)
    for x, y, width, height in boxes:
        mask[y : y + height, x : x + width] = 1
    return mask


def test_drone_scores_match_worked_example():
    metric = DroneScores()
    metric.update(
        draw_mask((10, 10, 10, 5), (90, 90, 5, 2)), draw_mask((10, 10, 10, 10)), modality="infrared"
    )
    metric.update(draw_mask(), draw_mask((10, 10, 40, 40)), modality="visible")
    metric.update(draw_mask(), draw_mask(), modality="visible")
    scores = metric.compute()
    assert scores["pixels"] == pytest.approx(
        {"precision": 50 / 60, "recall": 50 / 1700, "dice": 100 / 1760, "iou": 50 / 1710}
    )
    # An empty prediction has a precision of 1, and on an empty frame all its scores are 1.
    expected_sums = {"precision": 50 / 60 + 2, "recall": 0.5 + 1, "dice": 100 / 160 + 1, "iou": 50 / 110 + 1}
    assert scores["per_image"] == pytest.approx({name: total / 3 for name, total in expected_sums.items()})
    assert scores["detection"] == pytest.approx(
        {"recall": 0.5, "precision": 0.5, "f1": 0.5, "false_alarms_per_frame": 1 / 3}
        | {"hits": 1, "blobs": 2, "boxes": 2}
    )
    assert scores["iou"]["drone"] == scores["pixels"]["iou"]
    assert [group["detection"]["recall"] for group in scores["by_modality"].values()] == [1, 0]
    image_counts = {name: group["images"] for name, group in scores["by_size"].items()}
    assert image_counts == {"no_target": 1, "tiny": 1, "small": 0, "medium": 1, "large": 0}
    assert scores["by_size"]["no_target"]["detection"]["f1"] is None
    assert format_headline(scores).startswith("detection F1 50.00")


def test_drone_scores_prefer_boxes_to_label_blobs():
    metric = DroneScores()
    metric.update(draw_mask((30, 30, 4, 4)), draw_mask((10, 10, 4, 4)), boxes=[[0, 0, 40, 40]])
    assert metric.compute()["by_size"]["medium"]["detection"]["hits"] == 1


def test_drone_scores_match_scikit_learn():
    logits = np.random.default_rng(0).normal(0, 3, (512, 512)).astype(np.float32)
    labels = draw_mask((9, 9, 300, 200), shape=(512, 512))
    probability = torch.from_numpy(logits).double().sigmoid().numpy()
    metric = DroneScores()
    metric.update((logits > 0).astype(np.uint8), labels, logits=logits, blobs=[])
    scores = metric.compute()
    for family, threshold in (("pixels", 0.5), ("per_image", 0.9)):
        prediction = probability > threshold
        expected = precision_recall_fscore_support(labels.ravel(), prediction.ravel(), average="binary")[:3]
        assert list(scores[family].values())[:3] == pytest.approx(expected, abs=1e-4)
    dice = 2 * (probability * labels).sum() / (probability.sum() + labels.sum())
    assert scores["dice_loss"] == pytest.approx(1 - dice)


def test_label_resizing_preserves_mean_area():
    positions = np.random.default_rng(0).integers(0, 1000, (40, 2))
    areas = [
        resize_labels_to_square(draw_mask((x, y, 20, 12), shape=(1080, 1920)), 512).mean()
        for x, y in positions
    ]
    assert np.mean(areas) == pytest.approx(20 * 12 / (1080 * 1920), rel=0.05)
