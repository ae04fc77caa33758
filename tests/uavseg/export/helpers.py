"""Constants and a data set that the export and bench tests share."""

import cv2
import numpy as np
from PIL import Image

from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import Classes

FORMAT_NAMES = ["onnx", "openvino"]
IMAGE = np.random.default_rng(0).integers(0, 256, (70, 150, 3), dtype=np.uint8)
CLASSES = Classes(("dark", "light"), ((0, 0, 255), (255, 255, 0)))
INFO = ModelInfo("hand_made", {}, CLASSES, "folder", mean=(0, 0, 0), std=(1, 1, 1))


def write_brightness_dataset(root, val_levels=(64, 192)):
    generator = np.random.default_rng(0)
    root.mkdir()
    (root / "classes.csv").write_text("name,r,g,b\nlight,255,255,0\ndark,0,0,255\n")
    for split, levels in [("train", (64, 192)), ("val", val_levels)]:
        for name in "abc":
            ids = cv2.resize(
                generator.integers(0, 2, (4, 4), np.uint8), (64, 64), interpolation=cv2.INTER_NEAREST
            )
            for subdirectory, colors in [("images", levels), ("masks", CLASSES.colors)]:
                (root / split / subdirectory).mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.uint8(colors)[ids]).save(root / split / subdirectory / f"{name}.png")
    return root
