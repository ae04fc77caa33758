"""The detection, splits and fingerprints of exports."""

import json
import pickle

import numpy as np
import pytest

from tests.datasets import list_sample_names, open_layout, save_image
from tests.uavseg.data.annotations.export_helpers import (
    ROAD,
    ROOF,
    draw_expected_labels,
    encode_polygon,
    list_samples,
    write_coco,
    write_scene,
)
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.frame_cache import FrameCache
from uavseg.data.layouts.folder import Folder
from uavseg.data.layouts.folds import select_fold
from uavseg.errors import UserError


def write_split(source, directory, file_names):
    for name in file_names:
        source.write_image(f"{directory}/{name}")
    write_coco(
        source, encode_polygon(ROAD), name=f"{directory}/_annotations.coco.json", file_names=file_names
    )


def list_sources(index, split):
    return {sample.name.partition("_")[0] for sample in index.splits[split]}


def test_format_setting_resolves_ambiguous_export(source):
    source.write_image("a.jpg")
    write_scene(source, "coco")
    write_scene(source, "labelme")
    with pytest.raises(UserError, match=r"instances.json.*a.json.*format=coco or dataset.format=labelme"):
        open_layout("folder", source.root)
    index = Folder(name="folder", root=source.root, format="labelme").build_index()
    assert list_samples(index)[0].mask.name == "a.json"
    for format_name, message in (("cvat", "has no CVAT XML"), ("kitti", "unknown. Choose from: voc")):
        with pytest.raises(UserError, match=message):
            Folder(name="folder", root=source.root, format=format_name).build_index()


def test_folder_layout_prefers_its_own_structure(source):
    source.write_image("images/a.jpg")
    save_image(source.root / "masks/a.png", draw_expected_labels())
    source.write_text("classes.csv", "name,id\na,0\nb,1\nc,2\n")
    write_scene(source, "coco")
    assert open_layout("folder", source.root).classes.names == ("a", "b", "c")


def test_export_without_images_names_missing_image(source):
    write_scene(source, "cvat")
    with pytest.raises(UserError, match=r"no labeled image.*a.jpg in .*annotations.xml.*with the images"):
        open_layout("folder", source.root)


def test_folder_layout_rejects_archive(source):
    source.write_text("export.zip", "")
    with pytest.raises(UserError, match=r"export.zip is a file.*Extract"):
        open_layout("folder", source.root / "export.zip")


def test_export_applies_class_sets(source):
    source.write_image("a.jpg")
    write_scene(source, "coco")
    assert Folder(name="folder", root=source.root, rare=["roof"]).build_index().classes.rare == ("roof",)


def test_export_keeps_declared_splits_and_reports_shared_source(source):
    write_split(source, "train", ["a_jpg.rf.1.jpg", "b_jpg.rf.2.jpg"])
    write_split(source, "valid", ["a_jpg.rf.3.jpg"])
    index = open_layout("folder", source.root)
    assert list_sample_names(index, "val") == ["a_jpg.rf.3"]
    assert index.overlaps == ["Several splits have Roboflow copies of an image named a."]


def test_export_keeps_augmented_copies_in_one_split(source, tmp_path):
    write_split(source, "train", [f"{stem}_jpg.rf.{stem}{copy}.jpg" for stem in "abcde" for copy in range(3)])
    write_split(source, "test", ["f.jpg"])
    layout = Folder(name="folder", root=source.root)
    index = layout.build_index()
    assert {split: len(samples) for split, samples in index.splits.items()} == {
        "train": 12,
        "val": 3,
        "test": 1,
    }
    assert list_sources(index, "train").isdisjoint(list_sources(index, "val"))
    assert "split by image" in index.overlaps[0]

    random = np.random.default_rng(0)
    for sample in list_samples(index):
        save_image(sample.image, random.integers(256, size=(60, 80), dtype=np.uint8))
    fold = select_fold(index, layout, fold_count=2, fold=0, cache_dir=tmp_path / "cache")
    assert list_sources(fold, "train").isdisjoint(list_sources(fold, "val"))


def test_export_split_is_by_subdirectory_and_independent_of_root(source):
    for flight in range(5):
        write_split(source, f"flight{flight}", ["a.jpg", "b.jpg"])
    index = open_layout("folder", source.root)
    assert len({sample.image.parent for sample in index.splits["val"]}) == 1
    assert not index.overlaps
    assert list_sample_names(open_layout("folder", source.root.parent), "val") == list_sample_names(
        index, "val"
    )


def test_fingerprint_and_cache_follow_edits_but_not_formatting(source, tmp_path):
    def load_export():
        index = open_layout("folder", source.root)
        frame, _ = FrameCache(index, tmp_path / "cache").load_frame(list_samples(index)[0])
        return compute_fingerprint(index, tmp_path / "cache"), frame.labels.tobytes()

    source.write_image("a.jpg")
    write_coco(source, encode_polygon(ROAD))
    results = [load_export()]
    content = json.loads((source.root / "instances.json").read_text())
    source.write_text("instances.json", json.dumps(content, indent=2, sort_keys=True))
    assert load_export() == results[0]
    for annotation in (encode_polygon(ROOF), encode_polygon(ROAD, category_id=7)):
        write_coco(source, annotation)
        results.append(load_export())
    assert [len(set(values)) for values in zip(*results, strict=True)] == [3, 3]


def test_pickled_index_needs_no_annotation_file(source):
    source.write_image("a.jpg")
    write_scene(source, "coco")
    index = pickle.loads(pickle.dumps(open_layout("folder", source.root)))
    (source.root / "instances.json").unlink()
    assert np.array_equal(index.read_sample(list_samples(index)[0])[1], draw_expected_labels())
