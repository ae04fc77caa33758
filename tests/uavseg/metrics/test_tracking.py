"""The scores of sequences."""

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, precision_score, recall_score
from torchvision import ops

from uavseg.metrics.tracking import SequenceScores, aggregate_sequences, compute_box_iou


def test_box_iou_matches_torchvision():
    boxes = 1 + 20 * torch.rand(12, 4, generator=torch.Generator().manual_seed(0))
    corners = ops.box_convert(boxes, "xywh", "xyxy")
    actual = [[compute_box_iou(first, second) for second in boxes.tolist()] for first in boxes.tolist()]
    torch.testing.assert_close(torch.tensor(actual), ops.box_iou(corners, corners))


def test_sequence_scores_match_worked_example():
    true_box = [0, 0, 10, 10]
    half_box = [0, 0, 10, 5, 0.9]
    false_box = [50, 50, 5, 5, 0.8]
    tracks = [make_track(1, 0) | {"box": half_box}, make_track(2, 0) | {"box": false_box}]
    long_sequence = SequenceScores()
    long_sequence.update([half_box, false_box], tracks, [true_box])  # 0.5
    long_sequence.update([half_box], [], [true_box])  # 0, and the target is lost
    long_sequence.update([false_box], [], [])  # 1
    long_sequence.update([false_box], tracks[1:], [])  # 0
    short_sequence = SequenceScores()
    short_sequence.update([], [], [])  # 1
    scores = aggregate_sequences({"long": long_sequence, "short": short_sequence})
    assert scores["state_accuracy"] == pytest.approx((1.5 / 4 + 1) / 2)
    assert scores["penalised_state_accuracy"] == pytest.approx((1.5 / 4 - 0.2 * 0.5**0.3 + 1) / 2)
    assert (scores["images"], scores["tracks"]) == (5, 2)
    assert (scores["detection"]["f1"], scores["tracked"]["f1"]) == pytest.approx((4 / 7, 2 / 5))


def make_track(track_id, x, score=0.9, class_name="drone"):
    return {"id": track_id, "box": [x, 0, 10, 10, 0.9], "class": class_name, "score": score}


def score_frames(frames):
    """Score pairs of tracks and the x of each true box, at 2 frames per second."""
    sequence = SequenceScores()
    for index, (tracks, positions) in enumerate(frames):
        sequence.update([], tracks, [[x, 0, 10, 10] for x in positions], 100 + index / 2)
    return sequence


def test_track_scores_match_worked_example():
    two_drones = score_frames([
        ([], []),
        ([], [0]),
        ([make_track(1, 2)], [50, 2]),  # The first drone is reported after 0.5 s.
        ([make_track(2, 4), make_track(1, 5)], [4, 52]),  # Track 1 keeps it, so track 2 is false.
        ([make_track(3, 54, class_name="bird")], [54]),
        ([make_track(4, 6), make_track(3, 56)], [6, 56]),  # A switch, and the second drone after 1.5 s.
    ])  # fmt: skip
    missed_drone = score_frames([([], [0])] * 2)
    no_drone = score_frames([([make_track(1, 0), make_track(2, 50, class_name="bird")], [])] + [([], [])] * 3)
    scores = aggregate_sequences({"a": two_drones, "b": missed_drone, "c": no_drone})
    assert (scores["tracks"], scores["id_switches"], scores["false_tracks"]) == (5, 1, 2)
    assert (scores["seconds"], scores["false_tracks_per_hour"]) == (6, 1200)
    assert (scores["drone_free_images"], scores["tracked"]["false_alarms_per_drone_free_frame"]) == (4, 0.25)
    assert scores["tracked"]["f1"] == 2 * 4 / (6 + 10)
    assert scores["first_report"] == (
        {"drones": 3, "missed": 1, "within_one_second": 1, "median_seconds": 1, "max_seconds": 1.5}
    )


def test_precision_recall_matches_scikit_learn():
    generator = np.random.default_rng(0)
    is_hit = generator.random(200) < 0.6
    track_scores = (0.3 * is_hit + 0.7 * generator.random(200)).round(2)
    frames = [
        ([make_track(1, 0, score)], [0] if hit else [])
        for score, hit in zip(track_scores, is_hit, strict=True)
    ]
    # As many drones again have no report, which halves the recall.
    sequences = {"a": score_frames(frames), "b": score_frames([([], [0])] * is_hit.sum())}
    curve = aggregate_sequences(sequences)["precision_recall"]
    assert curve["average_precision"] == pytest.approx(average_precision_score(is_hit, track_scores) / 2)
    for index in range(0, 100, 15):
        is_reported = track_scores >= curve["thresholds"][index]
        assert curve["precision"][index] == pytest.approx(precision_score(is_hit, is_reported))
        assert curve["recall"][index] == pytest.approx(recall_score(is_hit, is_reported) / 2)
