import numpy as np
import pytest
import shapely

from tests.uavseg.data.geo.geo_helpers import (
    FEATURES,
    SIZE,
    assemble_map,
    draw_expected_names,
    open_maps,
    write_site,
)
from uavseg.errors import UserError


def write_classes(root, *values):
    write_site(
        root, [(shapely.box(0, 20 * row, SIZE, 20 * row + 10), value) for row, value in enumerate(values)]
    )


def test_build_classes_sorts_numbers_and_merges_spellings(root):
    write_classes(root, 10.0, 2.0, 2.5)
    assert open_maps(root).classes.names == ("2", "2.5", "10")
    write_classes(root, "Tree", "roof", "tree ")
    assert open_maps(root, background="soil").classes.names == ("soil", "roof", "tree")
    assert open_maps(root, background="TREE").classes.names == ("roof", "tree")


def test_class_table_names_numeric_values(root):
    write_classes(root, 20, 10, 99)
    (root / "classes.csv").write_text("name,id,color\nwater,10,#0000ff\nroof,20,#ff0000\nignore,99,\n")
    index = open_maps(root, background="soil")
    assert index.classes.names == ("soil", "water", "roof")
    assert index.classes.colors[1:] == ((0, 0, 255), (255, 0, 0))
    assert assemble_map(index)[1][[0, 15, 20, 40], 0].tolist() == ["roof", "soil", "water", ""]


def test_class_table_rejects_an_unlisted_value(root):
    write_classes(root, "water", "rof")
    (root / "classes.csv").write_text("name,id\nwater,10\nroof,20\n")
    with pytest.raises(UserError, match=r"feature 1 \(rof\) has the class 'rof'.*classes\.csv"):
        open_maps(root)


def test_class_ids_agree_between_maps_with_different_classes(root):
    other_features = [(FEATURES[0][0], "roof"), (FEATURES[1][0], "bush")]
    write_site(root)
    write_site(root, other_features, name="other")
    index = open_maps(root)
    assert np.array_equal(assemble_map(index)[1], draw_expected_names())
    assert np.array_equal(assemble_map(index, name="other")[1], draw_expected_names(other_features))
