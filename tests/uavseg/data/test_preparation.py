"""The class statistics of ``prepare_dataset``, and what it caches for clips."""

import shutil

import pytest

from tests.datasets import open_layout
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError


def test_prepare_dataset_reuses_clip_statistics_without_caching_pixels(drone_root, cache_dir, monkeypatch):
    first = prepare_dataset(open_layout("drones", drone_root), cache_dir)
    assert sum(path.stat().st_size for path in cache_dir.rglob("*.u8")) < 24 * 32
    monkeypatch.setattr("uavseg.data.clips.hash_file", None)
    monkeypatch.setattr("uavseg.data.index.read_raster", None)
    monkeypatch.setattr("uavseg.data.perceptual_hash.read_thumbnail", None)
    second = prepare_dataset(open_layout("drones", drone_root), cache_dir)
    assert (second.fingerprint, list(second.class_pixels)) == (first.fingerprint, list(first.class_pixels))


def test_prepare_dataset_requires_val_split(prepare_scenes, scene_root):
    shutil.rmtree(scene_root / "val/masks")
    with pytest.raises(UserError, match="no labelled 'val' split"):
        prepare_scenes()
