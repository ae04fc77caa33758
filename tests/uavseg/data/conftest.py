"""Tiny data sets on disk, and a cache for them."""

import os

import pytest

from tests.datasets import DatasetWriter, open_layout
from uavseg.data.preparation import prepare_dataset


@pytest.fixture
def dataset_writer():
    return DatasetWriter()


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def scene_root(dataset_writer, tmp_path):
    """A data set in the ``folder`` layout."""
    return dataset_writer.write_folder(tmp_path / "data")


@pytest.fixture
def prepare_scenes(scene_root, cache_dir):
    """A function that indexes and prepares the current content of ``scene_root``."""
    return lambda: prepare_dataset(open_layout("folder", scene_root), cache_dir)


@pytest.fixture
def drone_root(dataset_writer, tmp_path):
    """A data set in the ``drones`` layout, with old timestamps so that its file digests are cached."""
    root = dataset_writer.write_drones(tmp_path / "data")
    for path in root.rglob("*.*"):
        os.utime(path, (1e9, 1e9))
    return root
