import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.transform import Affine

from tests.uavseg.data.geo.geo_helpers import (
    FEATURES,
    SIZE,
    TRANSFORM,
    assemble_map,
    draw_expected_names,
    make_pixels,
    open_maps,
    write_features,
    write_raster,
    write_site,
)
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.geo import extraction
from uavseg.errors import UserError
from uavseg.io.raster import read_image
from uavseg.io.resolution import read_gsd


def compute_site_fingerprint(root, **options):
    return compute_fingerprint(open_maps(root, **options), root.parent / "cache")


def test_blocks_have_the_bands_and_contrast_of_the_whole_map(root):
    planes = make_pixels(count=5, dtype=np.uint16) // np.arange(1, SIZE + 1, dtype=np.uint16)
    write_site(root, planes=planes)
    with rasterio.open(root / "site.tif", "r+") as dataset:
        dataset.descriptions = ("Blue", "Green", "Red", "NIR", "Red edge")
    image, _ = assemble_map(open_maps(root, background="ground"))
    assert np.array_equal(image, read_image(root / "site.tif"))


def test_blocks_ignore_pixels_without_data(root):
    planes = make_pixels()
    planes[:, :, :40] = 0
    write_site(root, planes=planes, nodata=0)
    index = open_maps(root, background="ground")
    expected = draw_expected_names(background="ground")
    expected[:, :40] = ""
    assert np.array_equal(assemble_map(index)[1], expected)
    assert sum(map(len, index.splits.values())) == 6


def test_labels_only_on_pixels_without_data_are_rejected(root):
    write_site(root, planes=0 * make_pixels(), nodata=0)
    with pytest.raises(
        UserError, match=r"No label of .*site\.geojson covers a pixel of .*site\.tif that has data"
    ):
        open_maps(root)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_gsd_resamples_the_image_and_the_labels(root, monkeypatch, factor):
    monkeypatch.setattr(extraction, "_MAX_SOURCE_PIXELS", 2000)
    write_site(root)
    index = open_maps(root, gsd=0.5 / factor, background="ground")
    size = int(SIZE * factor)
    image, names = assemble_map(index, size)
    expected_image = Image.fromarray(read_image(root / "site.tif")).resize(
        (size, size), Image.Resampling.BILINEAR
    )
    features = [
        (shapely.transform(geometry, lambda points: points * factor), name) for geometry, name in FEATURES
    ]
    assert index.gsd == read_gsd(index.splits["val"][0].image) == 0.5 / factor
    assert np.abs(image.astype(int) - expected_image).max() <= 1
    assert np.array_equal(names, draw_expected_names(features, size, "ground"))


def test_gsd_defaults_to_the_median_of_the_maps(root):
    for name, scale in (("fine", 0.5), ("site", 1), ("similar", 1.05)):
        write_site(
            root, name=name, transform=Affine.translation(5000 * scale, 0) @ TRANSFORM @ Affine.scale(scale)
        )
    index = open_maps(root, background="ground")
    assert index.gsd == pytest.approx(0.5)
    assert "1 map(s), such as" in index.notes[0]
    assert (assemble_map(index, name="fine")[1] != "").sum() == 48**2
    assert (assemble_map(index, name="similar")[1] != "").all()
    with pytest.raises(UserError, match=r"fine\.tif .* cannot be resampled to 0\.01 m"):
        open_maps(root, gsd=0.01)


def test_block_cache_is_reused_and_repaired(root, monkeypatch):
    write_site(root)
    index = open_maps(root)
    expected_image, _ = assemble_map(index)
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "PolygonLabels", lambda *_: pytest.fail("Cache miss"))
        assert open_maps(root) == index
    index.splits["train"][0].image.write_bytes(b"II")
    index.splits["val"][0].label_source.label_path.unlink()
    assert np.array_equal(assemble_map(open_maps(root))[0], expected_image)
    assert sorted(path.name for path in root.iterdir()) == ["site.geojson", "site.tif"]


def test_fingerprint_follows_the_content_but_not_the_format(root):
    write_site(root)
    original = compute_site_fingerprint(root)
    (root / "site.geojson").unlink()
    write_features(root / "site.shp", FEATURES[::-1], crs="EPSG:4326")
    write_raster(root / "site.tif", compress="deflate")
    assert compute_site_fingerprint(root) == original

    fingerprints = [
        original,
        compute_site_fingerprint(root, gap=4),
        compute_site_fingerprint(root, background="roof"),
    ]
    attributes = root / "site.dbf"
    attributes.write_bytes(attributes.read_bytes().replace(b"roof", b"road"))
    fingerprints.append(compute_site_fingerprint(root))
    write_features(root / "site.shp", [(shapely.box(4, 4, 90, 41), "field"), FEATURES[1]])
    fingerprints.append(compute_site_fingerprint(root))
    write_raster(root / "site.tif", make_pixels(seed=1))
    fingerprints.append(compute_site_fingerprint(root))
    assert len(set(fingerprints)) == len(fingerprints)


def test_block_cache_sees_edits_in_the_log_of_a_geopackage(root, tmp_path):
    write_raster(root / "site.tif")
    path = write_features(tmp_path / "site.gpkg", layer_options={"SPATIAL_INDEX": "NO"})
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        shutil.copy(path, root)
        assert open_maps(root).classes.names == ("field", "roof")
        connection.execute("UPDATE site SET class = 'barn' WHERE class = 'roof'")
        shutil.copy(tmp_path / "site.gpkg-wal", root)
    assert open_maps(root).classes.names == ("barn", "field")
