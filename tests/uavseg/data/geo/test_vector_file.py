import json

import numpy as np
import pytest
import shapely

from tests.uavseg.data.geo.geo_helpers import (
    FEATURES,
    assemble_map,
    draw_expected_names,
    open_maps,
    write_features,
    write_raster,
)
from uavseg.errors import UserError


@pytest.fixture(autouse=True)
def write_image(root):
    write_raster(root / "site.tif")


def rename_classes(*names):
    return [(geometry, name) for (geometry, _), name in zip(FEATURES, names, strict=True)]


def test_class_field_selects_the_attribute(root):
    write_features(root / "site.geojson", field="Cover")
    with pytest.raises(
        UserError, match=r"site\.geojson has no field 'class'\. Its fields are: Cover\..*class_field"
    ):
        open_maps(root)
    assert open_maps(root, class_field="cover").classes.names == ("field", "roof")


def test_class_field_matches_a_name_that_a_shapefile_truncated(root):
    write_features(root / "site.shp", field="land_cover")
    assert open_maps(root, class_field="land_cover_class").classes.names == ("field", "roof")


def test_class_field_null_makes_each_layer_a_class(root):
    for geometry, name in FEATURES:
        write_features(root / "site.gpkg", [(geometry, 7)], field="height", layer=name)
    assert np.array_equal(assemble_map(open_maps(root, class_field=None))[1], draw_expected_names())


def test_class_field_null_needs_a_background_for_one_layer(root):
    write_features(root / "site.geojson")
    with pytest.raises(UserError, match=r"fewer than two classes.*dataset\.background=NAME"):
        open_maps(root, class_field=None)
    assert open_maps(root, class_field=None, background="other").classes.names == ("other", "object")


def test_layers_must_be_named_if_several_have_the_field(root):
    path = write_features(root / "site.gpkg", layer="final")
    write_features(path, [(shapely.Point(3, 3), "target")], layer="markers", geometry_type="Point")
    write_features(path, layer="boundary", field="owner")
    assert "are not used: boundary." in open_maps(root).notes[0]

    write_features(path, rename_classes("crop", "shed"), layer="draft")
    with pytest.raises(UserError, match=r"several polygon layers.*dataset\.layers=\[final,draft\]"):
        open_maps(root)
    assert open_maps(root, layers="draft").classes.names == ("crop", "shed")
    assert open_maps(root, layers=["draft", "final"]).classes.names == ("crop", "field", "roof", "shed")
    with pytest.raises(UserError, match="names 'markers', but the polygon layers of"):
        open_maps(root, layers="markers")


@pytest.mark.parametrize(
    ("encoding", "has_code_page", "names"),
    [
        ("UTF-8", False, ("Gebäude", "道路")),
        ("cp1252", False, ("Gebäude", "Œillet")),
        ("cp1251", True, ("дом", "лес")),
    ],
)
def test_shapefile_text_is_decoded(root, encoding, has_code_page, names):
    write_features(root / "site.shp", rename_classes(*names), encoding=encoding)
    if not has_code_page:
        (root / "site.cpg").unlink()
    assert open_maps(root).classes.names == names


def test_geojson_may_have_a_bom_heights_and_open_rings(root):
    path = write_features(root / "site.geojson")
    content = json.loads(path.read_text())
    for feature in content["features"]:
        (ring,) = feature["geometry"]["coordinates"]
        feature["geometry"]["coordinates"] = [[[x, y, 350] for x, y in ring[:-1]]]
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    assert np.array_equal(assemble_map(open_maps(root))[1], draw_expected_names())

    del content["features"][1]["geometry"]["coordinates"][0][1:]
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"feature 1 \(roof\) has a ring with too few points"):
        open_maps(root)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("site.gpkg", "", r"Cannot read .*site\.gpkg"),
        ("site.shp", "no shapes", r"Cannot read .*site\.shp"),
        ("site.geojson", '{"type": "FeatureCollection", "features": []}', r"site\.geojson has no polygons"),
    ],
)
def test_read_vector_layers_rejects_an_unusable_file(root, name, content, expected):
    (root / name).write_text(content)
    with pytest.raises(UserError, match=expected):
        open_maps(root)


def test_read_vector_layers_names_an_unsupported_path(root):
    write_features(root / "site.geojson")
    with pytest.raises(UserError, match=r"its path has a '!'.*Rename"):
        open_maps(root.rename(root.with_name("new!")))
