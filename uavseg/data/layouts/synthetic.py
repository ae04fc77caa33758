"""Generated scenes, stored on disk in the ``folder`` or the ``drones`` layout."""

import shutil
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from filelock import FileLock
from PIL import Image

from uavseg.data.index import MODALITIES, Sample
from uavseg.data.layouts.base import Layout
from uavseg.data.layouts.drones import Drones
from uavseg.data.layouts.folder import Folder
from uavseg.data.synthetic import aerial, drones
from uavseg.errors import UserError
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.seed import derive_seed

_VALID_SIZES = range(32, 4097)


class _GeneratedLayout(Layout):
    """A layout that generates its scenes on first use, in a subdirectory of ``root`` named by the options.

    Args:
        name: The name of the data set.
        root: The parent directory of the generated data sets.
        train_scenes: The number of scenes in the train split.
        val_scenes: The number of scenes in the val split, and in the test split if there is one.
        size: The height and width of a scene, in pixels.
        seed: The seed of the scenes. It is separate from the run's seed, so that all runs see the same data.
        **class_sets: ``unscored``, ``small`` and ``rare``; see :class:`Layout`.
    """

    directory_prefix: ClassVar[str]
    evaluation_splits: ClassVar[tuple[str, ...]]
    has_independent_images = True

    def __init__(
        self,
        *,
        name: str,
        root: str | Path,
        train_scenes: int = 48,
        val_scenes: int = 12,
        size: int = 384,
        seed: int = 0,
        **class_sets: Sequence[str],
    ) -> None:
        super().__init__(name=name, root=root, **class_sets)
        if min(train_scenes, val_scenes) < 1:
            raise UserError(
                f"dataset.train_scenes={train_scenes} and dataset.val_scenes={val_scenes} must be at least 1."
            )
        if size not in _VALID_SIZES:
            raise UserError(
                f"dataset.size is {size}. Give an integer from {_VALID_SIZES[0]} to {_VALID_SIZES[-1]}."
            )
        self.scene_counts = {"train": train_scenes, **dict.fromkeys(self.evaluation_splits, val_scenes)}
        self.size = size
        self.seed = seed

    @abstractmethod
    def render_sample(self, split: str, scene_index: int, seed: int) -> dict[str, Image.Image]:
        """Return the image and the mask of a scene, by their paths relative to the data set root."""

    def write_metadata(self, directory: Path) -> None:
        """Write the files that the layout needs besides images and masks."""
        return

    @override
    def get_group(self, sample: Sample) -> str | None:
        return None

    @override
    def find_dataset_root(self) -> Path:
        if self.root.is_dir() and self.is_dataset_root(self.root):
            return self.root
        counts = f"{self.scene_counts['train']}+{self.scene_counts['val']}"
        dataset_root = self.root / f"{self.directory_prefix}-{counts}-{self.size}px-seed{self.seed}"
        if not dataset_root.is_dir():
            try:
                self._generate_atomically(dataset_root)
            except OSError as error:
                raise UserError(
                    f"Cannot write scenes to {self.root}: {error.strerror or error}. "
                    "Free some space there, or choose another directory with dataset.root=DIR."
                ) from error
        return dataset_root

    def _generate_atomically(self, dataset_root: Path) -> None:
        """Generate the data set under a lock, unless another process has done so in the meantime."""
        temporary_directory = dataset_root.with_name(f".partial-{dataset_root.name}")
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(dataset_root.with_name(f".{dataset_root.name}.lock")):
            if dataset_root.is_dir():
                return
            try:
                self._write_scenes(temporary_directory)
                self.write_metadata(temporary_directory)
                temporary_directory.rename(dataset_root)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)

    def _write_scenes(self, directory: Path) -> None:
        def write_scene(scene: tuple[str, int]) -> None:
            split, scene_index = scene
            seed = derive_seed("scene", self.seed, split, scene_index)
            for relative_path, image in self.render_sample(split, scene_index, seed).items():
                path = directory / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                image.save(path, compress_level=1)

        scenes = [(split, index) for split, count in self.scene_counts.items() for index in range(count)]
        list(show_progress(map_threads(write_scene, scenes), "Generating scenes", len(scenes)))


class AerialScenes(_GeneratedLayout, Folder):
    """Generated aerial scenes with seven classes, in train and val splits."""

    directory_prefix = f"v{aerial.VERSION}"
    evaluation_splits = ("val",)

    def __init__(self, **options: Any) -> None:
        default_class_sets: dict[str, Any] = {"small": aerial.CLASSES.small, "rare": aerial.CLASSES.rare}
        super().__init__(**default_class_sets | options)

    @override
    def render_sample(self, split: str, scene_index: int, seed: int) -> dict[str, Image.Image]:
        image, labels = aerial.draw_scene(self.size, seed)
        mask = Image.fromarray(labels)
        mask.putpalette(np.array(aerial.CLASSES.colors, np.uint8).tobytes())
        name = f"{split}_{scene_index:04d}.png"
        return {f"{split}/images/{name}": Image.fromarray(image), f"{split}/masks/{name}": mask}

    @override
    def write_metadata(self, directory: Path) -> None:
        classes = zip(aerial.CLASSES.names, aerial.CLASSES.colors, strict=True)
        rows = [f"{name},{red},{green},{blue}\n" for name, (red, green, blue) in classes]
        (directory / "classes.csv").write_text("name,r,g,b\n" + "".join(rows), encoding="utf-8")


class DroneScenes(_GeneratedLayout, Drones):
    """Generated sky scenes with drones, alternately infrared and visible, in train, val and test splits."""

    directory_prefix = f"drones-v{drones.VERSION}"
    evaluation_splits = ("val", "test")

    @override
    def render_sample(self, split: str, scene_index: int, seed: int) -> dict[str, Image.Image]:
        modality = MODALITIES[scene_index % len(MODALITIES)]
        image, labels = drones.draw_drone_scene(self.size, seed, thermal=modality == "infrared")
        stem = f"{split}/scenes/{modality}/{scene_index:04d}"
        return {
            f"input/{stem}.png": Image.fromarray(image),
            f"labels/{stem}_mask.png": Image.fromarray(255 * labels),
        }


# conf/dataset/synthetic.yaml names this function, so its name is part of the configuration.
def synthetic(*, kind: str = "aerial", **options: Any) -> Layout:
    """Build a layout of generated scenes.

    Args:
        kind: ``aerial`` for :class:`AerialScenes`, or ``drones`` for :class:`DroneScenes`.
        **options: ``name``, ``root``, ``train_scenes``, ``val_scenes``, ``size``, ``seed`` and class sets.
    """
    layout_classes: dict[str, Any] = {"aerial": AerialScenes, "drones": DroneScenes}
    if kind not in layout_classes:
        raise UserError(f"dataset.kind is '{kind}'. Choose from: {', '.join(layout_classes)}.")
    return layout_classes[kind](**options)
