import numpy as np
import pytest
import shapely
from rasterio.transform import Affine

from tests.uavseg.data.geo.geo_helpers import (
    CRS,
    FEATURES,
    SIZE,
    TRANSFORM,
    assemble_map,
    draw_expected_names,
    open_maps,
    write_features,
    write_raster,
    write_site,
)
from uavseg.data.geo import polygons
from uavseg.errors import UserError

BOWTIE = shapely.Polygon([(10, 10), (30, 30), (30, 10), (10, 30)])


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("site.gpkg", CRS),
        ("site.geojson", "EPSG:4326"),
        ("SITE.shp", "EPSG:3857"),
        ("site_labels.gpkg", "EPSG:31287"),
    ],
)
def test_polygon_labels_match_pixel_centers_in_any_format_and_crs(root, name, crs):
    write_raster(root / "site.tif")
    write_features(root / name, crs=crs)
    assert np.array_equal(assemble_map(open_maps(root))[1], draw_expected_names())


def test_polygon_labels_follow_a_rotated_map(root):
    write_site(root, transform=TRANSFORM @ Affine.rotation(30))
    assert np.array_equal(assemble_map(open_maps(root))[1], draw_expected_names())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("background", [None, "ground"])
def test_polygon_labels_resolve_overlaps_holes_and_parts(root, order, background):
    field = shapely.box(2, 2, 80, 80) - shapely.box(50, 50, 70, 70)
    # Together the parts are larger than the pond, but each counts alone.
    roofs = shapely.MultiPolygon([shapely.box(10, 10, 30, 30), shapely.box(74, 20, 94, 40)])
    pond = shapely.GeometryCollection(
        [shapely.MultiPolygon([shapely.box(20, 20, 45, 45)]), shapely.Point(1, 1)]
    )
    shadow = shapely.box(12, 12, 16, 16)
    features = [(field, "field"), (pond, "pond"), (roofs, "roof"), (shadow, "Ignore")]
    write_site(root, features[::order])
    expected = draw_expected_names([*features[:3], (shadow, "")], background=background or "")
    assert np.array_equal(assemble_map(open_maps(root, background=background))[1], expected)


def test_polygon_labels_prefer_the_later_of_equal_polygons(root):
    write_site(root, [*FEATURES, (FEATURES[0][0], "crop")])
    assert assemble_map(open_maps(root))[1][10, 10] == "crop"


def test_polygon_labels_subdivide_a_detailed_polygon_without_seams(root, monkeypatch):
    monkeypatch.setattr(polygons, "_MAX_PIECE_SIZE", 16)
    monkeypatch.setattr(polygons, "_MAX_PIECE_VERTICES", 32)
    ring = shapely.Point(48.1, 47.8).buffer(60, 200) - shapely.Point(40.3, 50.2).buffer(20, 200)
    pieces = list(polygons._subdivide_polygon(ring, shapely.box(0, 0, SIZE, SIZE)))
    assert shapely.get_num_coordinates(pieces).max() < 200
    write_site(root, [(ring, "forest"), *FEATURES])
    assert np.array_equal(
        assemble_map(open_maps(root))[1], draw_expected_names([(ring, "forest"), *FEATURES])
    )


def test_polygon_labels_reject_a_self_intersection(root):
    write_raster(root / "site.tif")
    write_features(root / "site.gpkg", [*FEATURES, (BOWTIE, "roof"), (BOWTIE, "roof")], layer="drawn")
    expected = (
        r"site.gpkg, layer 'drawn', feature 3 \(roof\) is an invalid polygon: "
        r"Self-intersection\[500010 5199990\]. So are 1 more, such as feature 4.*Fix geometries"
    )
    with pytest.raises(UserError, match=expected):
        open_maps(root)


def test_polygon_labels_accept_a_ring_that_touches_itself(root):
    ring = shapely.Polygon([(4, 4), (40, 4), (30, 20), (50, 20), (40, 4), (90, 4), (90, 40), (4, 40)])
    assert not ring.is_valid
    write_site(root, [(ring, "field"), FEATURES[1]])
    names = assemble_map(open_maps(root))[1]
    assert (names[15, 40], names[30, 40]) == ("", "field")


def test_polygon_labels_report_unused_features(root):
    distant_bowtie = shapely.transform(BOWTIE, lambda points: points + 500)
    write_site(root, [*FEATURES, (None, "roof"), (shapely.Point(5, 5), "mast"), (distant_bowtie, "lake")])
    index = open_maps(root)
    assert index.classes.names == ("field", "roof")
    assert "2 of 5 features are not polygons" in index.notes[0]
    assert "1 of 5 features lie outside" in index.notes[1]
    assert "site.geojson, feature 4 (lake)" in index.notes[1]


@pytest.mark.parametrize(
    ("transform", "advice"),
    [
        (TRANSFORM @ Affine.translation(900, 0), "belong to this map"),
        (Affine.permutation() @ TRANSFORM, "swapped"),
    ],
)
def test_polygon_labels_reject_labels_that_miss_the_map(root, transform, advice):
    write_raster(root / "site.tif")
    write_features(root / "site.geojson", transform=transform)
    expected = rf"site.tif.*site.geojson, feature 0 \(field\) is at .*x=500000 to 500048.*{advice}"
    with pytest.raises(UserError, match=expected):
        open_maps(root)


@pytest.mark.parametrize("values", [("field", None), ("field", " "), (1, np.nan)])
def test_polygon_labels_reject_a_feature_without_a_class(root, values):
    write_site(root, [(geometry, value) for (geometry, _), value in zip(FEATURES, values, strict=True)])
    with pytest.raises(UserError, match=r"site\.geojson, feature 1 has no value in the field 'class'"):
        open_maps(root)


def test_polygon_labels_reject_a_field_of_identifiers(root):
    write_site(root, [(FEATURES[0][0], number) for number in range(300)])
    with pytest.raises(UserError, match=r"300 different values.*dataset\.class_field"):
        open_maps(root)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", [".shp", ".geojson", ".gpkg"])
def test_polygon_labels_without_a_crs_use_that_of_the_map(root, suffix):
    write_raster(root / "site.tif")
    write_features(root / f"site{suffix}", crs=None)
    index = open_maps(root)
    assert "has no usable coordinate system" in index.notes[0]
    assert np.array_equal(assemble_map(index)[1], draw_expected_names())


@pytest.mark.parametrize("y_sign", [1, -1])
def test_polygon_labels_on_a_plain_tiff_are_in_pixels(root, y_sign):
    write_raster(root / "site.tif", crs=None, transform=None)
    write_features(root / "site.geojson", transform=Affine.scale(1, y_sign))
    index = open_maps(root)
    assert index.gsd is None
    assert np.array_equal(assemble_map(index)[1], draw_expected_names())
    with pytest.raises(UserError, match=r"dataset\.gsd=0\.1 cannot be applied to .*site\.tif"):
        open_maps(root, gsd=0.1)
