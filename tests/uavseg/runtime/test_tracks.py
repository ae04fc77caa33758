"""Association of detections into tracks."""

import numpy as np
import pytest

from uavseg.runtime.tracks import MAX_TRACKS, Tracker, select_drone_tracks

FRAME_SIZE = (512, 640)


def make_box(x, y=100):
    return [x, y, 12, 10, 0.9]


def compute_track_ids(frames, times=None):
    tracker = Tracker()
    times = np.arange(len(frames)) / 25 if times is None else times
    return [
        [track["id"] for track in tracker.update(boxes, time, FRAME_SIZE)]
        for boxes, time in zip(frames, times, strict=True)
    ]


def test_tracker_ignores_single_frame_detections():
    assert compute_track_ids([[make_box(50)], [], [make_box(50)], [make_box(400)], []]) == [[]] * 5


def test_tracker_reports_current_box_from_second_frame():
    tracker = Tracker()
    assert tracker.update([make_box(50)], 0, FRAME_SIZE) == []
    assert tracker.update([make_box(400), make_box(55)], 0.04, FRAME_SIZE) == [
        {"id": 1, "box": make_box(55), "class": "drone", "score": pytest.approx(0.9 * 2 / 3, abs=0.01)}
    ]


@pytest.mark.parametrize(("gap", "expected_ids"), [(10, [[1], [1]]), (100, [[], [1]]), (130, [[], [2]])])
def test_tracker_keeps_id_until_timeout(gap, expected_ids):
    frames = [[make_box(50 + 2 * index)] if not 3 <= index < 3 + gap else [] for index in range(5 + gap)]
    assert compute_track_ids(frames) == [[], [1], [1], *[[]] * gap, *expected_ids]


def test_tracker_keeps_ids_of_crossing_objects():
    frames = [[make_box(100 + 16 * index), make_box(300 - 16 * index, 102)] for index in range(14)]
    assert compute_track_ids(frames)[1:] == [[1, 2]] * 13


def test_tracker_prefers_confirmed_track():
    assert compute_track_ids(
        [[make_box(50)], [make_box(50)], [make_box(50), make_box(70)], [make_box(66)]]
    ) == [[], [1], [1], [1]]


@pytest.mark.parametrize("times", [[0, 0.04, 0.5, 0.52, 1.4], [0, 0.2, 0.2, 2.2, 4.2]])
def test_tracker_handles_irregular_timestamps(times):
    assert compute_track_ids([[make_box(20 + 120 * time)] for time in times], times) == [
        [],
        [1],
        [1],
        [1],
        [1],
    ]


def test_tracker_keeps_id_through_camera_jump():
    frames = [[make_box(450)]] * 3 + [[make_box(230)]] * 3
    assert compute_track_ids(frames) == [[], [1], [1], [], [1], [1]]


def test_tracker_keeps_ids_when_jump_moves_one_object_to_position_of_another():
    frames = [[make_box(100), make_box(200)]] * 3 + [[make_box(200), make_box(300)]] * 2
    assert compute_track_ids(frames)[1:] == [[1, 2]] * 4


@pytest.mark.parametrize(
    "other_box", [make_box(600, 480), [250, 100, 60, 50, 0.9]], ids=["distant", "larger"]
)
def test_tracker_gives_dissimilar_object_new_id(other_box):
    assert compute_track_ids([[make_box(100)]] * 2 + [[other_box]] * 2) == [[], [1], [], [2]]


def test_tracker_starts_no_track_for_duplicate_until_it_separates():
    frames = [[make_box(100), make_box(114)]] * 5 + [[make_box(100), make_box(130)]] * 2
    assert compute_track_ids(frames) == [[], *[[1]] * 5, [1, 2]]


def test_tracker_reports_small_object_near_large_one():
    assert compute_track_ids([[[0, 0, 200, 200, 0.9], make_box(260)]] * 2) == [[], [1, 2]]


def test_tracker_separates_adjacent_objects_of_different_classes():
    tracker = Tracker(class_names=("bird", "drone"))
    for index in range(2):
        tracks = tracker.update([make_box(100), make_box(114)], index / 25, FRAME_SIZE, [[1, 0], [0, 1]])
    assert [track["class"] for track in tracks] == ["bird", "drone"]
    assert select_drone_tracks(tracks) == tracks[1:]


DRONE_PROBABILITIES = [0.9, 0.1]
CLUTTER_PROBABILITIES = [0.2, 0.8]


def track_objects(frames):
    """Return the last frame's ids and classes. Each frame maps x to the class probabilities of an object."""
    tracker = Tracker(class_names=("drone", "bird"), drone_threshold=0.4)
    for index, objects in enumerate(frames):
        tracks = tracker.update(list(map(make_box, objects)), index / 25, FRAME_SIZE, list(objects.values()))
    return [(track["id"], track["class"]) for track in tracks]


def test_tracker_prefers_track_of_same_class_to_nearer_one():
    frames = [{100: DRONE_PROBABILITIES, 145: CLUTTER_PROBABILITIES}] * 5 + [{130: DRONE_PROBABILITIES}]
    assert track_objects(frames) == [(1, "drone")]


def test_drone_keeps_id_when_camera_jump_moves_it_near_lost_track():
    frames = [{100: DRONE_PROBABILITIES, 320: CLUTTER_PROBABILITIES}] * 5
    frames += [{100: DRONE_PROBABILITIES}] * 25 + [{300: DRONE_PROBABILITIES}] * 2
    assert track_objects(frames) == [(1, "drone")]


def test_drone_that_continues_lost_track_is_reported_within_five_frames():
    frames = [{100: CLUTTER_PROBABILITIES}] * 50 + [{}] * 50 + [{200: DRONE_PROBABILITIES}] * 5
    assert track_objects(frames) == [(1, "drone")]


def test_tracker_accumulates_class_evidence():
    tracker = Tracker(class_names=("drone", "bird"))
    rows = [[0.9, 0.1]] * 10 + [[0.1, 0.9]] * 30
    reports = [
        tracker.update([make_box(100)], index / 25, FRAME_SIZE, [row]) for index, row in enumerate(rows)
    ]
    classes = [track["class"] for (track,) in reports[1:]]
    assert set(classes[:15]) == {"drone"}
    assert set(classes[20:]) == {"bird"}
    (summary,) = tracker.active_tracks
    assert summary[:6] == (1, "bird", reports[-1][0]["score"], 0, 39 / 25, 39)
    assert summary.drone_frame_count == classes.count("drone")


def test_tracker_scores_intermittent_track_lower():
    tracker = Tracker()
    for index in range(50):
        boxes = [make_box(100), make_box(400)] if index % 4 < 2 else [make_box(100)]
        tracks = tracker.update(boxes, index / 25, FRAME_SIZE)
    assert [track["score"] for track in tracks] == pytest.approx([0.9, 0.45], abs=0.04)


def test_tracker_reports_each_ended_track_once():
    tracker = Tracker()
    ended_ids = []
    for seconds, boxes in enumerate([[make_box(100)]] * 2 + [[]] * 6):
        tracker.update(boxes, seconds, FRAME_SIZE)
        ended_ids.append([track.id for track in tracker.ended_tracks])
    assert ended_ids == [*[[]] * 6, [1], []]
    assert tracker.active_tracks == []


def test_tracker_bounds_track_count_if_time_does_not_advance():
    tracker = Tracker()
    for index in range(8):
        boxes = [make_box(50 * column, 5000 * (index // 2)) for column in range(150)]
        tracker.update(boxes, 0, FRAME_SIZE)
    assert len(tracker.active_tracks) == MAX_TRACKS


@pytest.mark.parametrize("probabilities", [[[1.0]], [[1, 0], [1, 0]], [[np.nan, 0]], [[2, 0]]])
def test_tracker_rejects_invalid_probabilities(probabilities):
    with pytest.raises(ValueError, match="class_probabilities has"):
        Tracker(("drone", "bird")).update([make_box(100)], 0, FRAME_SIZE, probabilities)
