import numpy as np
import pyogrio.raw
import rasterio
import shapely

from uavseg.data.synthetic import maps


def test_write_map_paints_each_polygon_in_its_class_color(tmp_path):
    image_path, label_path = maps.write_map(tmp_path / "new" / "site.tif", 1100, object_count=150, gsd=0.05)

    _, _, geometries, (names,) = pyogrio.raw.read(label_path)
    polygons = shapely.from_wkb(geometries)
    with rasterio.open(image_path) as dataset:
        assert dataset.shape == (1100, 1100)
        assert dataset.res == (0.05, 0.05)
        colors = np.array(list(dataset.sample(shapely.get_coordinates(shapely.centroid(polygons)))))
    assert len(polygons) == 150
    assert shapely.is_valid(polygons).all()
    assert len(shapely.union_all(polygons).geoms) == 150
    # Buildings are red, trees green and ponds blue.
    assert [maps.CLASS_NAMES[channel] for channel in colors.argmax(axis=1)] == list(names)
