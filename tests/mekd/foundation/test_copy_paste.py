"""Copy-paste and recoloring of training crops."""

from types import SimpleNamespace

import numpy as np
import pytest

from mekd.foundation.copy_paste import CopyPasteCropDataset, find_class_anchors
from mekd.foundation.recoloring import recolor_classes
from uavseg.data.crops import CropDataset
from uavseg.structures import IGNORE_INDEX

CLASS_LEVELS = np.array([40, 120, 200], np.uint8)
OPTIONS = {"crop": 32, "batch": 4, "seed": 0, "scale": (1, 1), "jitter": 0}


def make_frame(class_id=0, rectangle=np.s_[:0]):
    """A frame of class 0 with one rectangle of ``class_id``. Each class has its own gray level."""
    labels = np.zeros((128, 160), np.uint8)
    labels[rectangle] = class_id
    image = CLASS_LEVELS[labels % IGNORE_INDEX][..., None].repeat(3, axis=2)
    return SimpleNamespace(image=image, labels=labels, small=(labels == 2).view(np.uint8))


FRAMES = [make_frame(), make_frame(1, np.s_[:64]), make_frame(2, np.s_[100:108, 20:28])]


def make_dataset(frames=FRAMES, *, anchor=0, paste=1, recolor=0, class_weights=(1, 1, 1)):
    weights = np.array(class_weights, float)
    return CopyPasteCropDataset(
        frames, anchor=anchor, paste=paste, recolor=recolor, class_weights=weights, **OPTIONS
    )


def test_anchors_lie_on_their_class_and_weight_frames_by_area():
    frames = [make_frame(1, np.s_[:96]), make_frame(1, np.s_[:4, :96]), make_frame(IGNORE_INDEX, np.s_[:])]
    anchors = find_class_anchors(frames)
    assert list(anchors) == [0, 1]
    for class_id, (locations, _) in anchors.items():
        assert all(frames[index].labels[row, column] == class_id for index, row, column in locations)
    locations, probabilities = anchors[1]
    assert probabilities[locations[:, 0] == 1].sum() == pytest.approx(4 * 96 / (96 * 160 + 4 * 96))


def test_paste_moves_the_image_and_every_mask_together():
    dataset = make_dataset()
    for index in range(24):
        crop = dataset[index]
        np.testing.assert_array_equal(crop["image"][..., 0], CLASS_LEVELS[crop["labels"]])
        np.testing.assert_array_equal(crop["small"], crop["labels"] == 2)


@pytest.mark.parametrize(("anchor", "paste"), [(0, 1), (1, 0)])
def test_classes_are_sampled_by_their_weights(anchor, paste):
    dataset = make_dataset([make_frame()], anchor=anchor, paste=paste, class_weights=(0, 1, 3))
    dataset.source_crops = dataset.build_source_crops(FRAMES)
    counts = np.bincount([dataset[index]["labels"].max() for index in range(400)])
    assert counts == pytest.approx([0, 100, 300], abs=25)
    assert counts[0] == 0


def test_paste_skips_classes_without_pixels():
    assert not make_dataset([make_frame()], class_weights=(1, 50, 50))[0]["labels"].any()
    assert (make_dataset([make_frame(IGNORE_INDEX, np.s_[:])], anchor=1)[0]["labels"] == IGNORE_INDEX).all()


def test_crop_depends_only_on_its_index():
    used_dataset = make_dataset(recolor=1)
    crops = [used_dataset[index] for index in range(8)]
    np.testing.assert_equal(make_dataset(recolor=1)[7], crops[7])


def test_zero_probabilities_give_the_plain_crops():
    for index in range(6):
        np.testing.assert_equal(make_dataset(paste=0)[index], CropDataset(FRAMES, **OPTIONS)[index])


def test_recolor_gives_each_class_one_independent_color_map():
    labels = np.array([[0, 0, 1, 1, IGNORE_INDEX]], np.uint8)
    image = np.full((1, 5, 3), 120, np.uint8)
    generator = np.random.default_rng(0)
    results = np.array([recolor_classes(image, labels, generator)[0] for _ in range(300)], float)
    np.testing.assert_array_equal(results[:, 0], results[:, 1])
    assert abs(np.corrcoef(results[:, 1, 0], results[:, 2, 0])[0, 1]) < 0.2
    assert np.median(results, axis=0) == pytest.approx(120, abs=10)
    assert (results.std(axis=0) > 20).all()
    assert (image == 120).all()
