"""Tiny data sets with the directory structures of the real ones."""

from importlib.resources import files

import numpy as np
import yaml
from PIL import Image

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.layouts import build_dataset_index
from uavseg.utils.seed import derive_seed

# Independent copies of the package's color tables, so that an error in either is detected.
UAVID_COLORS = [
    (0, 0, 0),
    (128, 0, 0),
    (128, 64, 128),
    (192, 0, 192),
    (0, 128, 0),
    (128, 128, 0),
    (64, 64, 0),
    (64, 0, 128),
]
CLASS_TABLE = "name,r,g,b\nsoil,10,20,30\nroof,200,0,0\ncar,0,0,200\nignore,9,9,9\n"
CLASS_TABLE_COLORS = [(10, 20, 30), (200, 0, 0), (0, 0, 200)]

# One sample of DatasetWriter.write_drones, relative to its root.
DRONE_IMAGE = "input/val/flight/visible/3.jpg"
DRONE_MASK = "labels/val/flight/visible/3_mask.png"

_SAMPLES = [("train", 0), ("train", 1), ("train", 2), ("val", 3), ("val", 4)]


def open_layout(name, root):
    """Index a data set from its config file alone, which is faster than composing a configuration."""
    settings = yaml.safe_load((files("uavseg.conf") / f"dataset/{name}.yaml").read_bytes())
    return build_dataset_index(parse_settings(DatasetSettings, settings | {"root": str(root)}))


def list_sample_names(index, split):
    return [sample.name for sample in index.splits[split]]


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def make_palette_image(indices, colors):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(colors).tobytes())
    return image


class DatasetWriter:
    """Writes random 32×24 samples. Each ``write_LAYOUT`` writes three train and two val samples.

    Attributes:
        expected_labels: The class ids of each mask that was written, by its path.
    """

    def __init__(self):
        self.expected_labels = {}

    def write_sample(self, image_path, mask_path, class_count, colors=None):
        generator = np.random.default_rng(derive_seed(len(self.expected_labels)))
        labels = generator.integers(0, class_count, (6, 8), np.uint8).repeat(4, 0).repeat(4, 1)
        save_image(image_path, generator.integers(0, 256, (24, 32, 3), np.uint8))
        save_image(mask_path, labels if colors is None else np.uint8(colors)[labels])
        self.expected_labels[mask_path] = labels

    def write_folder(self, root):
        for split, index in _SAMPLES:
            image_path = root / split / f"images/{index}.png"
            self.write_sample(image_path, root / split / f"masks/{index}.png", 3, CLASS_TABLE_COLORS)
        (root / "classes.csv").write_text(CLASS_TABLE)
        return root

    def write_uavid(self, root):
        for split, index in _SAMPLES:
            sequence = root / f"uavid_{split}/seq{index}"
            self.write_sample(sequence / "Images/000000.png", sequence / "Labels/000000.png", 8, UAVID_COLORS)
        save_image(root / "uavid_test/seq21/Images/000000.png", np.zeros((24, 32, 3), np.uint8))
        return root

    def write_udd6(self, root, class_count=6):
        for split, index in _SAMPLES:
            image_path = root / split / f"src/DJI_{index}.JPG"
            self.write_sample(image_path, root / split / f"gt/DJI_{index}.png", class_count)
        return root

    def write_udd5(self, root):
        return self.write_udd6(root, 5)

    def write_vdd(self, root):
        return self.write_udd6(root, 7)

    def write_drones(self, root):
        for split, index in _SAMPLES:
            modality = "visible" if index % 2 else "infrared"
            stem = f"{split}/flight/{modality}/{index}"
            self.write_sample(root / f"input/{stem}.jpg", root / f"labels/{stem}_mask.png", 2)
        return root

    def write_aeroscapes(self, root):
        (root / "ImageSets").mkdir(parents=True)
        for split, index in _SAMPLES:
            stem = f"00200{index}_001"
            self.write_sample(root / f"JPEGImages/{stem}.jpg", root / f"SegmentationClass/{stem}.png", 12)
            list_name = "trn.txt" if split == "train" else "val.txt"
            with (root / "ImageSets" / list_name).open("ab") as file:
                file.write(f"{stem}\r\n".encode())
        return root
