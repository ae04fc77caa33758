"""The windows in which a map is predicted."""

from types import SimpleNamespace

import pytest

from uavseg.runtime.panels import list_panels


@pytest.mark.parametrize(
    ("scale", "tile_size", "window_width", "panel_width"),
    [(1, 1024, 8192, 8192), (1, 2048, 8192, 16384), (4, 1024, 2048, 2048), (0.25, 1024, 8192, 32768)],
)
def test_panel_width_follows_ground_size_of_tiles(scale, tile_size, window_width, panel_width):
    reader = SimpleNamespace(size=(600, 70_000), is_striped=False)
    panels = list_panels(reader, scale, tile_size)
    assert panels[0][0] == (slice(0, 512), slice(0, window_width))
    assert panels[1][0][1].start == panel_width
    assert panels[-1][-1][1].stop == 70_000
