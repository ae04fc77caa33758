"""Generated sky scenes."""

import numpy as np

from uavseg.data.synthetic.drones import draw_drone_scene


def test_draw_drone_scene_sometimes_has_no_drone():
    assert 0 < sum(not draw_drone_scene(48, seed, thermal=True)[1].any() for seed in range(60)) < 20


def test_draw_drone_scene_is_deterministic():
    assert np.array_equal(*(draw_drone_scene(48, 3, thermal=False)[0] for _ in range(2)))
