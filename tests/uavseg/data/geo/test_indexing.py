import cv2
import numpy as np
import pytest
import shapely
from rasterio.transform import Affine

from tests.uavseg.data.geo.geo_helpers import (
    FEATURES,
    SIZE,
    TRANSFORM,
    assemble_map,
    make_pixels,
    open_maps,
    write_features,
    write_raster,
    write_site,
)
from uavseg.data.crops import CropDataset
from uavseg.data.geo.options import apply_stored_options
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX


def find_split_pixels(index, split, name="site"):
    return assemble_map(index, name=name, splits=[split])[1] != ""


def dilate_mask(mask, distance):
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * distance + 1,) * 2, np.uint8)).view(bool)


@pytest.mark.parametrize(("gap", "distance"), [(None, 2), (0, 0), (7, 7)])
def test_gap_is_exactly_the_pixels_near_train(root, gap, distance):
    write_site(root)
    index = open_maps(root, background="ground", gap=gap)
    assert (len(index.splits["train"]), len(index.splits["val"])) == (7, 2)
    is_near_train = dilate_mask(find_split_pixels(index, "train"), distance)
    assert np.array_equal(find_split_pixels(index, "val"), ~is_near_train)


def test_gap_that_covers_val_is_rejected(root):
    write_site(root)
    with pytest.raises(UserError, match=r"All val labels.*within 90 pixels \(45 m\).*Lower dataset\.gap"):
        open_maps(root, gap=90)


def test_overlapping_maps_share_the_split_of_the_ground(root):
    write_site(root)
    write_site(root, name="later", transform=TRANSFORM @ Affine.translation(-20, -11))
    index = open_maps(root, background="ground", gap=3)
    ground = {split: np.zeros((2, SIZE + 11, SIZE + 20), bool) for split in index.splits}
    for split, masks in ground.items():
        masks[0, :SIZE, :SIZE] = find_split_pixels(index, split, "later")
        masks[1, 11:, 20:] = find_split_pixels(index, split)
    assert not (dilate_mask(ground["train"].any(axis=0), 3) & ground["val"]).any()
    assert ground["val"].sum() > 0.1 * ground["train"].sum()


def test_split_directories_keep_whole_maps_apart(root):
    write_site(root / "train")
    write_site(root / "valid", transform=TRANSFORM @ Affine.translation(SIZE - 10, 0))
    write_site(root / "test", transform=TRANSFORM @ Affine.translation(5000, 0))
    index = open_maps(root, background="ground", gap=4)
    assert find_split_pixels(index, "train", "train/site").all()
    assert find_split_pixels(index, "test", "test/site").all()
    assert np.array_equal(find_split_pixels(index, "val", "val/site").all(axis=0), np.arange(SIZE) >= 14)

    index = open_maps(root, background="ground", gap=4, allow_overlap=True)
    assert find_split_pixels(index, "val", "val/site").all()
    assert index.overlaps == ["3 of 9 val blocks overlap or adjoin another split on the ground."]


def test_split_directories_reject_a_copy_of_a_train_map(root):
    write_site(root / "train")
    write_site(root / "val")
    with pytest.raises(UserError, match=r"All val labels.*dataset\.allow_overlap=true"):
        open_maps(root, gap=2)


def test_folds_score_each_block_once_with_a_gap(root):
    write_site(root)
    val_names = []
    for fold in range(3):
        index = open_maps(root, background="ground", gap=2, folds=3, fold=fold)
        val_names += [sample.name for sample in index.splits["val"]]
        is_near_train = dilate_mask(find_split_pixels(index, "train"), 2)
        assert np.array_equal(find_split_pixels(index, "val"), ~is_near_train)
    assert len(val_names) == len(set(val_names)) == 9
    with pytest.raises(UserError, match=r"9 block\(s\) of 32 pixels, but dataset\.folds=10 needs 10"):
        open_maps(root, background="ground", folds=10, fold=0)


def test_block_size_defaults_to_the_largest_with_enough_blocks(root):
    write_site(root, planes=np.zeros((1, 800, 800), np.uint8))
    index = open_maps(root, block_size=None, background="ground")
    assert "blocks of 256 pixels" in index.notes[-1]
    assert (assemble_map(index, 800)[1] != "").all()
    with pytest.raises(UserError, match=r"1 block\(s\) of 256 pixels.*lower dataset\.block_size"):
        open_maps(root, block_size=None)


def test_class_in_one_block_is_trained_and_reported(root):
    write_site(root, [*FEATURES, (shapely.box(70, 70, 80, 80), "pond")])
    index = open_maps(root)
    assert "pond" in assemble_map(index, splits=["train"])[1]
    assert "The val split has no pixel of: pond." in index.notes[0]


def test_sparse_labels_waste_no_block_and_no_crop(root, cache_dir):
    corners = {"field": (5, 5), "roof": (250, 120), "pond": (130, 250)}
    features = [(shapely.box(x, y, x + 4, y + 4), name) for name, (x, y) in corners.items()]
    write_site(root, features, planes=make_pixels(256))
    data = prepare_dataset(open_maps(root, block_size=128), cache_dir)
    assert sum(map(len, data.splits.values())) == 3
    assert data.gsd == 0.5
    crops = CropDataset(data.splits["train"], crop=16, batch=1, seed=0, scale=(1, 2))
    assert all((crops[index]["labels"] != IGNORE_INDEX).any() for index in range(40))


def test_crops_seldom_use_a_sliver_but_keep_a_rare_class(root, cache_dir):
    # The field reaches one pixel into a second block, and the pond is as small as that sliver.
    write_site(root / "train", [(shapely.box(0, 0, 33, 32), "field"), (shapely.box(70, 70, 74, 78), "pond")])
    write_site(root / "val", transform=TRANSFORM @ Affine.translation(5000, 0))
    data = prepare_dataset(open_maps(root), cache_dir)
    weights = [frame.sampling_weight for frame in data.splits["train"]]
    assert weights == pytest.approx([1, 32 / (33 * 32 / 3), 1])

    crops = CropDataset(data.splits["train"], crop=32, batch=1, seed=0, scale=(1, 1))
    counts = np.array([np.bincount(crops[index]["labels"].ravel(), minlength=256) for index in range(90)])
    assert (counts[:, 0] == 32).sum() < 10
    assert (counts[:, 1] == 32).sum() >= 30


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"block_size": 8}, r"dataset\.block_size=8 is invalid"),
        ({"gap": -1}, r"dataset\.gap=-1 is invalid"),
        ({"gsd": 0}, r"dataset\.gsd=0 is invalid"),
        ({"background": "ignore"}, "is a name of ignored pixels"),
        ({"background": " "}, "must be the name of a class"),
    ],
)
def test_geo_rejects_an_invalid_setting(root, options, expected):
    write_site(root)
    with pytest.raises(UserError, match=expected):
        open_maps(root, **options)


def test_find_map_files_reports_unpaired_and_ambiguous_files(root):
    write_raster(root / "dsm.tif")
    with pytest.raises(UserError, match=r"has no map with labels.*dsm\.tif.*NAME\.gpkg"):
        open_maps(root)
    write_site(root)
    assert "dsm.tif, are not used, because no label file" in open_maps(root).notes[0]
    write_features(root / "site.gpkg")
    with pytest.raises(UserError, match=r"site\.geojson and .*site\.gpkg are both labels of the same map"):
        open_maps(root)


@pytest.mark.parametrize("options", [{"root": "elsewhere"}, {"layers": {"a": 1}}, {"background": "${name}"}])
def test_apply_stored_options_accepts_only_plain_settings(options):
    with pytest.raises(UserError, match="The model's dataset_options"):
        apply_stored_options({"_target_": "uavseg.data.layouts.geo.Geo"}, options)
