"""Reuse, invalidation and repair of cached frames."""

import errno
import os
import pickle
import shutil

import numpy as np
import psutil
import pytest

from tests.datasets import open_layout, save_image
from uavseg.data.statistics import compute_split_statistics
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX


def test_frame_cache_skips_decoding_on_reuse(prepare_scenes, monkeypatch):
    first = prepare_scenes()
    for name in (
        "read_raster",
        "DataIndex.read_labels",
        "count_component_areas",
        "compute_small_object_mask",
    ):
        monkeypatch.setattr(f"uavseg.data.frame_cache.{name}", lambda *_: pytest.fail("Cache miss"))
    second = prepare_scenes()
    assert (second.splits, second.fingerprint) == (first.splits, first.fingerprint)


def test_frame_cache_follows_edits(prepare_scenes, scene_root):
    fingerprints = {prepare_scenes().fingerprint}
    save_image(scene_root / "train/images/0.png", np.full((24, 32, 3), 77, np.uint8))
    assert (prepare_scenes().splits["train"][0].image == 77).all()
    fingerprints.add(prepare_scenes().fingerprint)

    save_image(scene_root / "train/masks/0.png", np.full((24, 32, 3), 9, np.uint8))
    assert (prepare_scenes().splits["train"][0].labels == IGNORE_INDEX).all()
    fingerprints.add(prepare_scenes().fingerprint)

    table = scene_root / "classes.csv"
    table.write_text(table.read_text().replace("ignore", "roof"))
    assert (prepare_scenes().splits["train"][0].labels == 1).all()
    fingerprints.add(prepare_scenes().fingerprint)

    for subdirectory in ("images", "masks"):
        (scene_root / "train" / subdirectory / "2.png").rename(scene_root / "val" / subdirectory / "2.png")
    fingerprints.add(prepare_scenes().fingerprint)
    assert len(fingerprints) == 5


def test_frame_cache_repairs_incomplete_entries(prepare_scenes, cache_dir):
    frames = prepare_scenes().splits["train"]
    expected = [frame.image.copy() for frame in frames]
    paths = [frame.stored_image.path for frame in frames]
    paths[0].rename(paths[0].with_name(".partial-0.u8"))
    paths[1].write_bytes(b"short")
    paths[2].with_name("record.json").unlink()
    assert np.array_equal([frame.image for frame in prepare_scenes().splits["train"]], expected)
    assert not list(cache_dir.rglob(".partial*"))


def test_frame_cache_reports_full_disk(prepare_scenes, cache_dir, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space left.*cache_dir=DIR"):
        patch.setattr(os, "fsync", raise_disk_full)
        prepare_scenes()
    assert not list(cache_dir.rglob(".partial*"))
    assert len(prepare_scenes().splits["train"]) == 3


def test_cached_frame_holds_no_pixels_or_open_files(prepare_scenes):
    frame = prepare_scenes().splits["train"][0]
    open_file_count = len(psutil.Process().open_files())
    for _ in range(50):
        assert not frame.image.flags.writeable
    assert len(psutil.Process().open_files()) <= open_file_count
    assert frame.image.tobytes() not in pickle.dumps(frame)
    assert np.array_equal(pickle.loads(pickle.dumps(frame)).small, frame.small)


def test_frame_cache_recomputes_corrupt_entries(prepare_scenes, cache_dir):
    def read_arrays():
        return [
            np.dstack([frame.image, frame.labels, frame.small]) for frame in prepare_scenes().splits["train"]
        ]

    expected = read_arrays()
    for path in cache_dir.rglob("pixels.u8"):
        path.write_bytes(bytes(path.stat().st_size))
    assert np.array_equal(read_arrays(), expected)


def test_frame_cache_follows_reader_edits(prepare_scenes, monkeypatch):
    before = prepare_scenes().splits["train"][0]
    monkeypatch.setattr("uavseg.data.frame_cache.hash_reader_source", lambda: "edited")
    after = prepare_scenes().splits["train"][0]
    for name in ("stored_image", "stored_labels", "stored_small"):
        assert getattr(before, name).key != getattr(after, name).key


def test_frame_cache_ignores_nodata_pixels(prepare_scenes, scene_root, dataset_writer, cache_dir):
    pixels = np.random.default_rng(0).integers(1, 256, (24, 32, 4), np.uint8)
    pixels[:10, :, 3] = 0
    save_image(scene_root / "train/images/0.png", pixels)
    # The mask is shared with an image that has data everywhere.
    shutil.copy(scene_root / "train/masks/0.png", scene_root / "train/masks/1.png")
    stored_labels = dataset_writer.expected_labels[scene_root / "train/masks/0.png"]
    expected = np.where(pixels[..., 3], stored_labels, IGNORE_INDEX)
    data = prepare_scenes()
    index = open_layout("folder", scene_root)
    assert np.array_equal(data.splits["train"][0].labels, expected)
    assert np.array_equal(data.splits["train"][1].labels, stored_labels)
    assert np.array_equal(index.read_sample(index.splits["train"][0])[1], expected)
    assert data.class_pixels.sum() == (3 * 24 - 10) * 32
    assert np.array_equal(compute_split_statistics(index, "train", cache_dir).class_pixels, data.class_pixels)
