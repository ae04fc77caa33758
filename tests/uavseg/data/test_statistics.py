"""The measurements of a split."""

import numpy as np

from tests.datasets import DRONE_MASK, open_layout, save_image
from uavseg.data.statistics import TARGET_AREA, TARGET_COUNT, TARGET_X, TARGET_Y, compute_split_statistics


def test_compute_split_statistics_measures_largest_drone(drone_root, cache_dir):
    labels = np.zeros((24, 32), np.uint8)
    labels[2, 2] = labels[10:13, 20:25] = 1
    save_image(drone_root / DRONE_MASK, labels)
    for _ in range(2):  # The second call reads the cache.
        frames = compute_split_statistics(open_layout("drones", drone_root), "val", cache_dir).measurements
        assert frames[1, [TARGET_COUNT, TARGET_X, TARGET_Y, TARGET_AREA]].tolist() == [2, 22, 11, 15]
