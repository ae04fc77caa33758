import numpy as np
import pytest
import rasterio.warp
from rasterio.transform import Affine

from tests.uavseg.data.geo.geo_helpers import (
    CRS,
    SIZE,
    TRANSFORM,
    assemble_map,
    open_maps,
    write_raster,
)
from uavseg.data.geo import label_raster
from uavseg.errors import UserError

NAMES = np.array(["", "field", "roof"])


@pytest.fixture(autouse=True)
def write_image_and_table(root):
    write_raster(root / "site.tif")
    (root / "classes.csv").write_text("name,id\nfield,1\nroof,2\n")


def make_ids(size, dtype=np.uint8):
    return np.random.default_rng(0).integers(3, size=(1, size, size)).astype(dtype)


def test_raster_labels_without_georeference_have_the_grid_of_the_map(root):
    ids = make_ids(SIZE)
    write_raster(root / "site_mask.tif", ids, crs=None, transform=None, nodata=0)
    assert np.array_equal(assemble_map(open_maps(root))[1], NAMES[ids[0]])
    write_raster(root / "site_mask.tif", make_ids(40), crs=None, transform=None)
    with pytest.raises(UserError, match=r"site_mask\.tif has no georeference, and its size 40×40"):
        open_maps(root)


@pytest.mark.parametrize("background", [None, "soil"])
def test_raster_labels_are_resampled_from_a_coarser_partial_grid(root, background):
    ids = make_ids(20, np.float32)
    transform = TRANSFORM @ Affine.translation(10, 30) @ Affine.scale(3)
    write_raster(root / "site_labels.tif", ids, transform=transform, nodata=0)
    expected = np.full((SIZE, SIZE), "", "U8")
    expected[30:90, 10:70] = NAMES[ids[0].astype(int)].repeat(3, axis=0).repeat(3, axis=1)
    expected[expected == ""] = background or ""
    assert np.array_equal(assemble_map(open_maps(root, background=background))[1], expected)


def test_raster_labels_are_reprojected_from_a_finer_grid_in_strips(root, monkeypatch):
    monkeypatch.setattr(label_raster, "_MAX_SOURCE_PIXELS", 4000)
    ids = make_ids(400)
    (left,), (top,) = rasterio.warp.transform(CRS, "EPSG:4326", [499_998], [5_200_002])
    transform = Affine(2e-6, 0, left, 0, -1.5e-6, top)
    write_raster(root / "site_labels.tif", ids, crs="EPSG:4326", transform=transform, nodata=0)
    ys, xs = (np.mgrid[:SIZE, :SIZE] + 0.5).reshape(2, -1)
    columns, rows = ~transform @ np.array(rasterio.warp.transform(CRS, "EPSG:4326", *TRANSFORM @ (xs, ys)))
    expected = NAMES[ids[0, rows.astype(int), columns.astype(int)]].reshape(SIZE, SIZE)
    assert (assemble_map(open_maps(root))[1] == expected).mean() > 0.999


def test_raster_labels_keep_a_nodata_value_that_is_a_class(root):
    (root / "classes.csv").write_text("name,id\nsoil,0\nfield,1\nroof,2\n")
    ids = make_ids(SIZE)
    write_raster(root / "site_labels.tif", ids, nodata=0)
    assert np.array_equal(assemble_map(open_maps(root))[1], np.array(["soil", "field", "roof"])[ids[0]])


def test_raster_labels_may_be_colors(root):
    (root / "classes.csv").write_text("name,r,g,b\nignore,0,0,0\nfield,0,200,0\nroof,200,0,0\n")
    ids = make_ids(SIZE)[0]
    colors = np.array([(0, 0, 0), (0, 200, 0), (200, 0, 0)], np.uint8)
    write_raster(root / "site_labels.tif", colors[ids].transpose(2, 0, 1))
    assert np.array_equal(assemble_map(open_maps(root))[1], NAMES[ids])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, r"site_labels\.tif has the unknown id 0 .*classes\.csv"),
        ({"compress": "jpeg"}, "JPEG compression blends labels"),
        ({"transform": TRANSFORM @ Affine.translation(200, 0)}, r"does not overlap .*site\.tif"),
    ],
)
def test_raster_labels_reject_an_unusable_file(root, options, expected):
    write_raster(root / "site_labels.tif", make_ids(SIZE), **options)
    with pytest.raises(UserError, match=expected):
        open_maps(root)


def test_raster_labels_need_a_class_table_and_no_class_field(root):
    write_raster(root / "site_labels.tif", make_ids(SIZE), nodata=0)
    with pytest.raises(UserError, match=r"dataset\.class_field=kind is for polygons"):
        open_maps(root, class_field="kind")
    (root / "classes.csv").unlink()
    with pytest.raises(UserError, match=r"needs a classes\.csv"):
        open_maps(root)
