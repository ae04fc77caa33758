import os

import cv2
import numpy as np
import pytest

from tests.datasets import CLASS_TABLE, CLASS_TABLE_COLORS, save_image
from uavseg.config.schemas import DatasetSettings
from uavseg.data.clips import ClipSamples
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.layouts.aeroscapes import AeroScapes
from uavseg.data.layouts.drones import Drones
from uavseg.data.layouts.folder import Folder
from uavseg.data.layouts.folds import select_fold
from uavseg.data.overlap import find_overlap
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError


@pytest.fixture
def write_scenes(dataset_writer, tmp_path):
    def write(*names):
        root = tmp_path / "scenes"
        for name in names:
            split, _, stem = name.partition("/")
            paths = (root / split / f"{kind}/{stem}.png" for kind in ("images", "masks"))
            dataset_writer.write_sample(*paths, 3, CLASS_TABLE_COLORS)
        (root / "classes.csv").write_text(CLASS_TABLE)
        return Folder(name="scenes", root=root)

    return write


@pytest.fixture
def list_folds(cache_dir):
    def list_indices(layout, fold_count):
        index = layout.build_index()
        return [
            select_fold(index, layout, fold_count=fold_count, fold=fold, cache_dir=cache_dir)
            for fold in range(fold_count)
        ]

    return list_indices


def list_images(index, *splits):
    return sorted(sample.image for split in splits for sample in index.splits[split])


def assert_partition(layout, folds):
    pool = list_images(layout.build_index(), "train", "val")
    assert sorted(image for fold in folds for image in list_images(fold, "val")) == pool
    for fold in folds:
        assert list_images(fold, "train", "val") == pool
        assert len({sample.name for sample in fold.splits["train"]}) == len(fold.splits["train"])


def test_folds_partition_pool_by_subdirectory(write_scenes, list_folds, cache_dir):
    sizes = {"train/a": 3, "val/a": 1, "train/b": 2, "train/c": 2, "val/d": 3, "val/e": 1, "test/f": 1}
    layout = write_scenes(*(f"{group}/{index}" for group, size in sizes.items() for index in range(size)))
    folds = list_folds(layout, 3)
    assert_partition(layout, folds)
    groups = {"".join(sorted(image.parent.name for image in list_images(fold, "val"))) for fold in folds}
    assert groups == {"aaaa", "ddde", "bbcc"}
    assert len({compute_fingerprint(fold, cache_dir) for fold in folds}) == 3
    for fold in folds:
        assert fold.splits["test"] == layout.build_index().splits["test"]
        assert "5 groups by subdirectory" in fold.notes[-1]
        assert fold.is_partial
        assert not fold.overlaps


def test_folds_keep_near_identical_images_together(write_scenes, list_folds, cache_dir):
    layout = write_scenes(*(f"{split}/{index}" for split in ("train", "val") for index in range(4)))
    scene = cv2.resize(np.random.default_rng(0).integers(0, 200, (6, 8, 3), np.uint8), (32, 24))
    duplicates = [
        layout.root / name for name in ("train/images/0.png", "train/images/2.png", "val/images/1.png")
    ]
    for offset, path in enumerate(duplicates):
        save_image(path, scene + 3 * offset)
    folds = list_folds(layout, 3)
    assert_partition(layout, folds)
    assert duplicates in [list_images(fold, "val") for fold in folds]
    for fold in folds:
        assert not find_overlap(fold, cache_dir).summarize_findings()
        assert "by image" in fold.overlaps[0]
    with pytest.raises(UserError, match=r"dataset.folds=7 .* form 6 by image, with near-identical"):
        list_folds(layout, 7)


def test_folds_share_cached_pixels(write_scenes, list_folds, cache_dir):
    layout = write_scenes("train/0", "train/1", "val/0", "val/1")
    prepared_folds = [prepare_dataset(fold, cache_dir) for fold in list_folds(layout, 2)]
    frames = [frame for data in prepared_folds for split in data.splits.values() for frame in split]
    assert len({frame.stored_image.path for frame in frames}) == 4


def test_folds_group_clips_by_recording(dataset_writer, tmp_path, list_folds, monkeypatch):
    root = tmp_path / "drones"
    for sequence in ("train/20190925_213001_1_2", "val/20190925_213001_1_3", "train/park", "val/lake"):
        for modality in ("infrared", "visible"):
            stem = f"{sequence}/{modality}/0"
            dataset_writer.write_sample(root / f"input/{stem}.png", root / f"labels/{stem}_mask.png", 2)
    layout = Drones(name="drones", root=root)
    with monkeypatch.context() as patch:
        patch.delattr(ClipSamples, "build_item")
        folds = list_folds(layout, 3)
    assert_partition(layout, folds)
    assert [len(fold.splits["val"].clips) for fold in folds] == [4, 2, 2]
    with pytest.raises(UserError, match=r"form 3 by recording. Set dataset.folds to at most 3"):
        list_folds(layout, 4)


def test_folds_divide_clip_without_sequence(dataset_writer, tmp_path, list_folds, cache_dir):
    root = tmp_path / "drones"
    for stem in ("train/0", "train/1", "train/2", "train/3", "val/images/0", "val/images/1"):
        dataset_writer.write_sample(root / f"input/{stem}.png", root / f"labels/{stem}_mask.png", 2)
    for path in root.rglob("*.png"):
        os.utime(path, (1e9, 1e9))  # Only the digests of old files are cached.
    layout = Drones(name="drones", root=root)
    folds = list_folds(layout, 3)
    assert_partition(layout, folds)
    assert "6 groups by image" in folds[0].notes[-1]
    assert len({compute_fingerprint(fold, cache_dir) for fold in folds}) == 3


def test_aeroscapes_groups_frames_by_sequence(dataset_writer, tmp_path):
    layout = AeroScapes(name="aeroscapes", root=dataset_writer.write_aeroscapes(tmp_path))
    assert layout.get_group(layout.build_index().splits["train"][0]) == "002000"


def test_folds_ignore_seed_and_title(make_tiny_run):
    run = make_tiny_run("dataset.folds=3", "dataset.fold=1")
    assert [len(samples) for samples in run.dataset.index.splits.values()] == [5, 2]
    other_run = make_tiny_run("dataset.folds=3", "dataset.fold=1", "seed=1", "dataset.title=Other")
    assert other_run.settings == run.settings | {"seed": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 3, "fold": 3}, "from 0 to 2"), ({"folds": 3}, "needs dataset.fold,"), ({"fold": 0}, "folds")],
)
def test_dataset_settings_reject_invalid_fold(options, message):
    with pytest.raises(UserError, match=message):
        DatasetSettings(name="scenes", **options)
