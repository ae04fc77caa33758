"""The files that a run trains on without labels, from ``dataset.unlabeled`` and ``dataset.labeled_share``."""

import copy
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import DatasetSettings
from uavseg.data.clips import ClipSamples
from uavseg.data.fingerprint import get_file_digest
from uavseg.data.image_set import ImageSet
from uavseg.data.index import DataIndex
from uavseg.data.labeled_subset import select_labeled_subset
from uavseg.data.layouts import build_dataset_index
from uavseg.errors import UserError
from uavseg.io.discovery import is_video
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json


@dataclass(frozen=True)
class UnlabeledData:
    """Unlabeled images and videos, deduplicated by content.

    Attributes:
        files: The paths, by the SHA-256 of their content.
        val_image_count: The number of val images among ``files``; 0 unless ``dataset.unlabeled=val``.
        excluded_count: The number of images excluded as near-identical to ``evaluation_images``.
        evaluation_images: The images of the val and test splits.
    """

    files: dict[str, Path]
    val_image_count: int
    excluded_count: int
    evaluation_images: ImageSet

    @property
    def fingerprint(self) -> str:
        """A hash of the content and order of the files. It is part of run names."""
        return hash_json(list(self.files))


def find_unlabeled_data(settings: DatasetSettings, cache_dir: Path) -> UnlabeledData:
    """Collect the train images whose labels are withheld, and the files in ``dataset.unlabeled``.

    The data set's masks and labeled train images are skipped, at any path. So are copies and near-identical
    frames of val and test images, except the val split with ``dataset.unlabeled=val``. The result is cached
    for the lifetime of the process.

    Args:
        settings: The ``dataset`` config group.
        cache_dir: The root directory of the cache.

    Raises:
        UserError: The data set consists of clips, or ``dataset.unlabeled`` adds no usable file.
    """
    return _find_unlabeled_data(json.dumps(vars(settings)), cache_dir)


@cache
def _find_unlabeled_data(dataset_json: str, cache_dir: Path) -> UnlabeledData:
    settings = parse_settings(DatasetSettings, json.loads(dataset_json), "dataset")
    source = settings.unlabeled
    full_settings = copy.copy(settings)
    full_settings.labeled_share = 1
    index = build_dataset_index(full_settings, cache_dir)
    train_samples = index.get_split("train")
    if isinstance(train_samples, ClipSamples):
        raise UserError(
            f"This recipe is for scene data sets, but {index.root} contains clips of drones. "
            "Choose another recipe or data set."
        )
    labeled_samples = select_labeled_subset(index, settings.labeled_share).get_split("train")
    mask_paths = [sample.mask for samples in index.splits.values() for sample in samples]
    labeled_files = _index_by_digest([*mask_paths, *(sample.image for sample in labeled_samples)], cache_dir)
    train_files = _index_by_digest([sample.image for sample in train_samples], cache_dir)
    withheld_files = _exclude_files(train_files, labeled_files)
    evaluation_paths = [
        sample.image for split, samples in index.splits.items() if split != "train" for sample in samples
    ]
    evaluation_images = ImageSet.from_paths(evaluation_paths, cache_dir)

    source_files: dict[str, Path] = {}
    if source is not None:
        source_files = _index_by_digest(_list_source_files(source, index), cache_dir)
        source_files = _exclude_files(source_files, labeled_files)
        if not source_files:
            raise UserError(
                f"dataset.unlabeled={source} contains only the data set's masks and labeled train images. "
                "Give a directory of other images or videos."
            )

    if index.has_map_blocks and source != "val":
        from uavseg.data.geo.leakage import check_unscored_ground

        check_unscored_ground(source_files.values(), evaluation_paths)

    files = withheld_files | source_files
    val_files = source_files if source == "val" else {}
    duplicates = _find_duplicates(_exclude_files(files, val_files), evaluation_images)
    if source_files and not _exclude_files(source_files, duplicates):
        raise UserError(
            f"dataset.unlabeled={source} contains nothing new besides val or test images and near-identical "
            f"frames, such as {next(iter(source_files.values()))}. Training on them would inflate the "
            "scores. Give other images or videos, or adapt to the val split with dataset.unlabeled=val."
        )
    return UnlabeledData(
        _exclude_files(files, duplicates), len(val_files), len(duplicates), evaluation_images
    )


def _index_by_digest(paths: list[Path], cache_dir: Path) -> dict[str, Path]:
    return {
        get_file_digest(path, cache_dir): path
        for path in show_progress(list(dict.fromkeys(paths)), "Hashing")
    }


def _exclude_files(files: dict[str, Path], excluded_files: dict[str, Path]) -> dict[str, Path]:
    return {digest: path for digest, path in files.items() if digest not in excluded_files}


def _find_duplicates(files: dict[str, Path], evaluation_images: ImageSet) -> dict[str, Path]:
    """Return those of ``files`` that are copies or near-identical frames of ``evaluation_images``."""
    digests = [digest for digest, path in files.items() if not is_video(path)]
    if not digests:
        return {}
    images = ImageSet.from_paths([files[digest] for digest in digests], evaluation_images.cache_dir)
    duplicate_digests = [digests[match.image_index] for match in images.find_matches(evaluation_images)]
    return {digest: files[digest] for digest in duplicate_digests}


def _list_source_files(source: str, index: DataIndex) -> list[Path]:
    """List the files of ``dataset.unlabeled``: the word ``val``, a path or a glob pattern."""
    from uavseg.io.sources import find_inputs

    if source == "val":
        return [sample.image for sample in index.get_split("val")]
    if Path(source).exists() or "*" in source:
        return [input_file.path for input_file in find_inputs([source])]
    raise UserError(f"dataset.unlabeled={source} does not exist. Check the path.")
