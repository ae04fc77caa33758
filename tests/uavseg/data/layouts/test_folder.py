"""The class table and the splits of custom data sets."""

import numpy as np
import pytest

from tests.datasets import list_sample_names, open_layout
from uavseg.errors import UserError


def test_folder_layout_reports_missing_class_table(scene_root):
    (scene_root / "classes.csv").unlink()
    with pytest.raises(UserError, match=r"classes\.csv is missing.*name,r,g,b"):
        open_layout("folder", scene_root)


@pytest.mark.parametrize(("stem", "method"), [("{}_{}", "by image"), ("flight{}/{}", "by subdirectory")])
def test_folder_layout_splits_deterministically(dataset_writer, tmp_path, stem, method):
    (tmp_path / "classes.csv").write_text("name,id\na,0\nb,1\n")
    for sample_index in range(10):
        name = stem.format(*divmod(sample_index, 2))
        dataset_writer.write_sample(tmp_path / f"images/{name}.jpg", tmp_path / f"masks/{name}.png", 2)
    index = open_layout("folder", tmp_path)
    assert (len(index.splits["train"]), len(index.splits["val"])) == (8, 2)
    assert index.splits == open_layout("folder", tmp_path).splits
    assert method in index.notes[0]
    if method == "by subdirectory":
        assert len({sample.image.parent for sample in index.splits["val"]}) == 1


def test_folder_layout_keeps_splits_below_images(dataset_writer, tmp_path):
    (tmp_path / "classes.csv").write_text("name,id\na,0\nb,1\n")
    for name in ("train/a", "train/b/c", "Valid/d", "test/e"):
        dataset_writer.write_sample(tmp_path / f"images/{name}.jpg", tmp_path / f"masks/{name}.png", 2)
    index = open_layout("folder", tmp_path)
    names_by_split = {split: list_sample_names(index, split) for split in index.splits}
    assert names_by_split == {"train": ["train/a", "train/b/c"], "val": ["Valid/d"], "test": ["test/e"]}


def test_folder_layout_reads_real_data(real_data_directory):
    index = open_layout("folder", real_data_directory / "dubai")
    assert (len(index.splits["train"]), len(index.splits["val"]), index.notes) == (45, 18, [])
    class_ids = set().union(*(np.unique(index.read_sample(sample)[1]) for sample in index.splits["val"][::6]))
    assert class_ids == {0, 1, 2, 3, 4, 255}
