"""Fixed inputs of the golden measurements. They depend on no generator in the package."""

import json

import numpy as np
from hydra import compose
from PIL import Image

from uavseg.runs.composition import make_run, open_configs

CLASS_COUNT = 4
COMMON_OVERRIDES = [
    *("budget=smoke", "budget.steps=8", "trainer.device=cpu", "trainer.precision=float32", "logger=none"),
    *("cache_dir=cache", "runs_dir=runs", "dataset=folder", "dataset.root=scenes"),
]
SMALL_STUDENT = [
    "student=timm",
    "student.backbone=test_resnet",
    "student.pretrained=false",
    "student.width=16",
]
DRONE_DATA = ["dataset=drones", "dataset.root=drones"]


def draw_scene(seed, height=96, width=128):
    """Return an RGB image of rectangles, and its labels with one ignored corner."""
    generator = np.random.default_rng(seed)
    labels = np.zeros((height, width), np.uint8)
    for index in range(24):
        top, left = generator.integers([height, width])
        rows, columns = generator.integers(3, 40, 2)
        labels[top : top + rows, left : left + columns] = index % CLASS_COUNT
    colors = np.array([[60, 50, 45], [128, 64, 128], [40, 120, 200], [200, 190, 60]])
    image = (colors[labels] + generator.integers(0, 50, (height, width, 3))).astype(np.uint8)
    labels[:6, :9] = 255
    return image, labels


def draw_drone_frame(seed, height=96, width=128):
    """Return an RGB image with one bright target, and its binary mask."""
    generator = np.random.default_rng(seed)
    image = generator.integers(40, 120, (height, width, 3), np.uint8)
    labels = np.zeros((height, width), np.uint8)
    top, left = generator.integers([height - 12, width - 16])
    labels[top : top + 10, left : left + 14] = 1
    image[labels == 1] += 130
    return image, labels


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_frame_sequence(directory, seed):
    """Write the lossless frames of a camera that pans over one target, and their ``objects.json``."""
    image, labels = draw_drone_frame(seed)
    top, left = np.argwhere(labels)[0].tolist()
    for number in range(8):
        save_image(directory / f"{number}.png", np.roll(image, number, axis=1))
    boxes = [[[left + number, top, 14, 10]] for number in range(8)]
    (directory / "objects.json").write_text(json.dumps({"bird" if seed == 1 else "drone": boxes}))


def write_datasets(directory):
    """Write the ``scenes``, ``drones`` and ``videos`` data sets that the overrides name."""
    for seed, split in enumerate(["train"] * 4 + ["val"] * 3):
        image, labels = draw_scene(seed)
        save_image(directory / f"scenes/{split}/images/{seed}.png", image)
        save_image(directory / f"scenes/{split}/masks/{seed}.png", labels)
        image, labels = draw_drone_frame(seed)
        save_image(directory / f"drones/input/{split}/clip{seed}/visible/0.png", image)
        save_image(directory / f"drones/labels/{split}/clip{seed}/visible/0_mask.png", labels)
    for seed, split in enumerate(["train", "train", "val"]):
        write_frame_sequence(directory / f"videos/{split}/clip{seed}", seed)
    rows = [f"class{index},{index}\n" for index in range(CLASS_COUNT)]
    (directory / "scenes/classes.csv").write_text("name,id\n" + "".join(rows))


def compose_run(*overrides):
    overrides = [*COMMON_OVERRIDES, *overrides]
    with open_configs():
        return make_run(compose("config", overrides), overrides)
