"""Scene scores, checked against scikit-learn and SciPy."""

import json

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, jaccard_score

from uavseg.metrics import SceneScores
from uavseg.metrics.boundary import count_boundaries
from uavseg.metrics.confusion import count_confusion
from uavseg.structures import IGNORE_INDEX, Classes


def make_classes(class_count, **class_sets):
    names = tuple(f"c{index}" for index in range(class_count))
    colors = tuple((index, index, index) for index in range(class_count))
    return Classes(names, colors, **class_sets)


def make_random_frame(generator, class_count):
    """Return a prediction and labels of one random size, made of blocks. The labels have ignored areas."""
    height, width = generator.integers(1, 48, 2)

    def draw_blocks(class_ids):
        block_size = generator.integers(1, 10)
        blocks = generator.choice(class_ids, (height, width)).repeat(block_size, 0).repeat(block_size, 1)
        return blocks[:height, :width].astype(np.uint8)

    return draw_blocks(range(class_count)), draw_blocks([*range(class_count), IGNORE_INDEX])


def compute_scores(classes, frames, **options):
    metric = SceneScores(classes, **options)
    for frame in frames:
        metric.update(*frame)
    return metric.compute()


def count_reference_boundaries(prediction, labels, class_id, tolerance):
    """Compute one class of ``count_boundaries`` with a distance transform."""
    ignored = labels == IGNORE_INDEX

    def stack_neighbors(mask):
        padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
        return np.stack([padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]])

    def find_boundary(mask):
        return (stack_neighbors(mask) != mask).any(0) & ~(ignored | stack_neighbors(ignored).any(0))

    def count_matches(boundary, reference):
        is_near = ndimage.distance_transform_edt(~reference) <= tolerance if reference.any() else False
        return (boundary & is_near).sum(), boundary.sum()

    predicted = find_boundary(prediction == class_id)
    true = find_boundary(labels == class_id)
    return np.array([count_matches(predicted, true), count_matches(true, predicted)])


@pytest.mark.parametrize("seed", range(8))
def test_scene_scores_match_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    frames = [make_random_frame(generator, 5) for _ in range(4)]
    scores = compute_scores(make_classes(5, unscored=("c0",), small=("c1", "c2"), rare=("c4",)), frames)

    predicted = np.concatenate([prediction.ravel() for prediction, _ in frames])
    true = np.concatenate([labels.ravel() for _, labels in frames])
    predicted = predicted[true != IGNORE_INDEX]
    true = true[true != IGNORE_INDEX]
    iou = jaccard_score(true, predicted, average=None)
    assert scores["confusion"] == confusion_matrix(true, predicted).tolist()
    assert list(scores["iou"].values()) == pytest.approx(iou)
    assert scores["miou"] == pytest.approx(iou[1:].mean())
    assert scores["small_miou"] == pytest.approx(iou[1:3].mean())
    assert scores["rare_miou"] == pytest.approx(iou[4])
    assert scores["mf1"] == pytest.approx(f1_score(true, predicted, labels=[1, 2, 3, 4], average="macro"))
    assert scores["oa"] == pytest.approx(accuracy_score(true, predicted))
    assert scores["images"] == 4

    f_scores = []
    for class_id in range(1, 5):
        counts = sum(count_reference_boundaries(*frame, class_id, 3) for frame in frames)
        precision, recall = counts[:, 0] / counts[:, 1]
        f_scores.append(2 * precision * recall / (precision + recall) if precision else 0)
    assert scores["boundary_f"] == pytest.approx(np.mean(f_scores))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tolerance", [0, 1, 1.5, 3, 4.3, 60])
def test_count_boundaries_matches_distance_transform(seed, tolerance):
    generator = np.random.default_rng([seed, int(10 * tolerance)])
    class_count = int(generator.integers(2, 20))
    frame = make_random_frame(generator, class_count)
    expected = [count_reference_boundaries(*frame, class_id, tolerance) for class_id in range(class_count)]
    np.testing.assert_array_equal(
        count_boundaries(*frame, class_count, tolerance), np.stack(expected, axis=2)
    )


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (3, 1), (4, 0), (20, 0)])
def test_boundary_f_respects_tolerance(shift, expected):
    columns = np.tile(np.arange(30), (12, 1))
    prediction = (columns >= 10 + shift).astype(np.uint8)
    labels = (columns >= 10).astype(np.uint8)
    frames = [(prediction, labels)]
    assert compute_scores(make_classes(3), frames)["boundary_f"] == expected
    assert compute_scores(make_classes(3), frames, boundary_tolerance=None)["boundary_f"] is None


def test_iou_of_absent_class_is_none_unless_predicted():
    scores = compute_scores(make_classes(3), [(np.uint8([[0, 1, 2]]), np.uint8([[0, 0, IGNORE_INDEX]]))])
    assert scores["iou"] == {"c0": 0.5, "c1": 0, "c2": None}
    assert (scores["miou"], scores["small_miou"], scores["rare_miou"]) == (0.25, None, None)


def test_scene_scores_without_labels_are_valid_json():
    scores = compute_scores(make_classes(2), [(np.uint8([[0, 1]]), np.uint8([[IGNORE_INDEX, IGNORE_INDEX]]))])
    assert [scores[key] for key in ("miou", "mf1", "oa", "boundary_f")] == [None] * 4
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores


def test_count_confusion_is_exact_beyond_float32():
    mask = np.zeros((4099, 4099), np.uint8)
    assert count_confusion(mask, mask, 1).item() == 4099**2


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (np.uint8([[0]]), "same shape"),
        (np.int64([[0, 1]]), "uint8"),
        (np.uint8([[0, 2]]), "class id 2, but there are only 2 classes"),
    ],
)
def test_update_rejects_malformed_masks(prediction, message):
    with pytest.raises(ValueError, match=message):
        SceneScores(make_classes(2)).update(prediction, np.uint8([[0, 1]]))


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
@pytest.mark.parametrize("local_frame_count", [0, 1, 3])
def test_scene_scores_sum_over_uneven_ranks(local_frame_count):
    generator = np.random.default_rng(0)
    classes = make_classes(4)
    frames = [make_random_frame(generator, 4) for _ in range(3)]
    local_metric = SceneScores(classes)
    remote_metric = SceneScores(classes)
    for frame in frames[:local_frame_count]:
        local_metric.update(*frame)
    for frame in frames[local_frame_count:]:
        remote_metric.update(*frame)

    remote_states = iter(remote_metric.metric_state.values())
    local_metric.distributed_available_fn = lambda: True
    local_metric.dist_sync_fn = lambda state, group: [state, next(remote_states)]
    assert local_metric.to(torch.device("cpu")).compute() == compute_scores(classes, frames)
