"""Rendering of tracks."""

import numpy as np
import pytest

from uavseg.runtime.track_drawing import TRAIL_SECONDS, TrackRenderer, get_track_color


def make_track(track_id, x, y):
    return {"id": track_id, "box": [x, y, 10, 10, 0.9], "class": "drone", "score": 0.9}


def test_renderer_draws_expiring_trail_in_color_of_each_id():
    image = np.full((256, 320, 3), 200, np.uint8)
    renderer = TrackRenderer()
    for index in range(10):
        tracks = [make_track(1, 20 + 10 * index, 60), make_track(2, 20 + 10 * index, 160)]
        canvas = renderer.draw_frame(image, index / 10, [], tracks)
    assert get_track_color(1) != get_track_color(2)
    assert [tuple(canvas[y, 50]) for y in (65, 165)] == [get_track_color(1), get_track_color(2)]
    assert (canvas[60:70, 110:120] == 200).all()
    assert (image == 200).all()
    assert (renderer.draw_frame(image, 1 + TRAIL_SECONDS, [], tracks)[65, 50] == 200).all()


@pytest.mark.parametrize("corner", [(0, 0), (310, 0), (310, 246)])
def test_renderer_keeps_caption_inside_frame(corner):
    def count_colored_pixels(x, y):
        canvas = TrackRenderer().draw_frame(np.zeros((256, 320, 3), np.uint8), 0, [], [make_track(1, x, y)])
        return (canvas == get_track_color(1)).all(axis=2).sum()

    assert count_colored_pixels(*corner) > 0.8 * count_colored_pixels(100, 100)
