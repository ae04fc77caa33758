"""Generated stand-ins for the files that the manual's examples name."""

import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from tests.videos import write_video_dataset
from uavseg.data.synthetic.maps import write_map

SEQUENCE_NAMES = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot")
FRAMES_PER_SEQUENCE = 2


@pytest.fixture(scope="module")
def generate_scenes(compose_run, tmp_path_factory):
    def generate(*overrides):
        """Generate a small synthetic data set, and return its root."""
        directory = tmp_path_factory.mktemp("scenes")
        sizes = ["dataset.size=96", "dataset.val_scenes=2"]
        compose_run("dataset=synthetic", f"cache_dir={directory}", *sizes, *overrides)
        (root,) = (path for path in (directory / "synthetic").iterdir() if path.is_dir())
        return root

    return generate


def write_video(path, image_paths):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [Image.open(image_path).convert("RGB") for image_path in image_paths]
    with av.open(path, "w") as container:
        width, height = images[0].size
        stream = container.add_stream("libx264", rate=25, width=width, height=height)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write_antiuav_sequences(directory, drone_root):
    """Write the train frames of ``drone_root`` as short videos with one box per frame."""
    image_paths = sorted(drone_root.glob("input/train/*/*/*.png"))
    mask_paths = sorted(drone_root.glob("labels/train/*/*/*.png"))
    for index, name in enumerate(SEQUENCE_NAMES):
        frames = slice(index * FRAMES_PER_SEQUENCE, (index + 1) * FRAMES_PER_SEQUENCE)
        write_video(directory / name / "visible.mp4", image_paths[frames])
        boxes = [get_bounding_box(path) for path in mask_paths[frames]]
        annotations = {"exist": [int(bool(box)) for box in boxes], "gt_rect": boxes}
        (directory / name / "visible.json").write_text(json.dumps(annotations))


def get_bounding_box(mask_path):
    """Return x, y, width and height of a mask's foreground, or an empty list."""
    rows, columns = np.nonzero(Image.open(mask_path))
    if not len(rows):
        return []
    return [int(value) for value in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)]


@pytest.fixture(scope="module")
def example_inputs(generate_scenes, tmp_path_factory):
    """A directory with every input path that the examples name."""
    directory = tmp_path_factory.mktemp("inputs")
    scene_root = generate_scenes("dataset.train_scenes=4")
    unlabeled_root = generate_scenes("dataset.train_scenes=2", "dataset.seed=1")
    frame_count = len(SEQUENCE_NAMES) * FRAMES_PER_SEQUENCE
    drone_root = generate_scenes("dataset.kind=drones", f"dataset.train_scenes={frame_count}")
    for name in ("my-data", "data/folder", "DUBAI", "GRAZ", "UAVID"):
        shutil.copytree(scene_root, directory / name)
    shutil.copytree(drone_root, directory / "DRONES")
    write_video_dataset(directory / "HALMSTAD", {"train": 2, "val": 1, "test": 1})
    write_map(directory / "my-site/site.tif", 384)
    write_antiuav_sequences(directory / "my-videos", drone_root)
    shutil.copytree(directory / "my-videos", directory / "other-videos")

    image_paths = sorted(unlabeled_root.glob("train/images/*.png"))
    write_video(directory / "flight.mp4", image_paths)
    write_video(directory / "flights/flight.mp4", image_paths)
    for name in ("photo.jpg", "photos/photo.jpg", "survey/north/tile.tif"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(image_paths[0]).save(directory / name)
    return directory
