"""The variants of UAVid that are distributed."""

import shutil

import numpy as np
import pytest

from tests.datasets import list_sample_names, open_layout, save_image
from uavseg.errors import UserError


def test_uavid_accepts_nested_splits_and_skips_augmented_copies(dataset_writer, tmp_path):
    root = dataset_writer.write_uavid(tmp_path / "official")
    train = shutil.copytree(root / "uavid_train", tmp_path / "kaggle/train/train")
    shutil.copytree(root / "uavid_val", tmp_path / "kaggle/valid/valid")
    for subdirectory in ("Images", "Labels"):
        shutil.copy(
            train / "seq0" / subdirectory / "000000.png", train / "seq0" / subdirectory / "flipped1.png"
        )
    index = open_layout("uavid", tmp_path / "kaggle")
    assert list_sample_names(index, "train") == ["seq0/000000", "seq1/000000", "seq2/000000"]
    assert "1 flipped or shifted" in index.notes[0]
    assert "has 200 images, but this copy has 3" in index.notes[1]
    assert index.is_partial


def test_uavid_test_labels_are_optional(dataset_writer, tmp_path):
    root = dataset_writer.write_uavid(tmp_path)
    assert "test split has no Labels" in open_layout("uavid", root).notes[0]
    save_image(root / "uavid_test/seq21/Labels/000000.png", np.zeros((24, 32, 3), np.uint8))
    assert list_sample_names(open_layout("uavid", root), "test") == ["seq21/000000"]


def test_uavid_rejects_id_masks(dataset_writer, tmp_path):
    index = open_layout("uavid", dataset_writer.write_uavid(tmp_path))
    sample = index.splits["val"][0]
    save_image(sample.mask, dataset_writer.expected_labels[sample.mask])
    with pytest.raises(UserError, match="original color labels"):
        index.read_sample(sample)


def test_uavid_reads_real_data(real_data_directory):
    index = open_layout("uavid", real_data_directory / "uavid")
    assert list_sample_names(index, "train") == ["seq21/000300", "seq22/000400"]
    image, labels = index.read_sample(index.splits["train"][0])
    assert image.shape == (2160, 3840, 3)
    assert np.count_nonzero(np.bincount(labels.ravel())) == 8
