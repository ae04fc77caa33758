import numpy as np
import pytest
from rasterio.transform import Affine

from tests.datasets import open_layout
from tests.uavseg.data.geo.geo_helpers import TRANSFORM, write_raster
from uavseg.data.ground_resolution import find_dataset_gsd


@pytest.mark.parametrize(
    ("scales", "expected"), [((1, 1.02, 0.99), 0.5), ((1, 1, 1.5), None), ((1, 1, None), None)]
)
def test_find_dataset_gsd_needs_tiles_that_agree(tmp_path, scales, expected):
    (tmp_path / "classes.csv").write_text("name,id\nfield,0\nroof,1\n")
    for index, scale in enumerate(scales):
        georeference = {"transform": TRANSFORM @ Affine.scale(scale)} if scale else {"crs": None}
        write_raster(tmp_path / f"train/images/{index}.tif", **georeference)
        write_raster(tmp_path / f"train/masks/{index}.tif", np.zeros((1, 96, 96), np.uint8))
    assert find_dataset_gsd(open_layout("folder", tmp_path)) == expected
