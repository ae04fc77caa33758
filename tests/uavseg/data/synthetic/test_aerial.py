"""Generated aerial scenes."""

import numpy as np

from uavseg.data.synthetic.aerial import CLASSES, draw_scene


def test_draw_scene_has_all_classes_and_ambiguous_colors():
    images, labels = map(np.stack, zip(*(draw_scene(192, seed) for seed in range(12)), strict=True))
    assert set(np.unique(labels)) == set(range(len(CLASSES)))
    bins = (images // 16) @ np.array([256, 16, 1])
    votes = np.zeros((4096, len(CLASSES)))
    np.add.at(votes, (bins[:8], labels[:8]), 1)
    assert (votes.argmax(1)[bins[8:]] == labels[8:]).mean() < 0.7
