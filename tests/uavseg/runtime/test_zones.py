"""Zones in which detections are ignored."""

import numpy as np
import pytest

from uavseg.errors import UserError
from uavseg.runtime.detections import Detections
from uavseg.runtime.zones import IgnoredZones


@pytest.mark.parametrize("text", ["10,20,30,40", " 10, 20 ,30 40", "10;20;30;40", "10,20 40,20 40,60 10,60"])
def test_zones_parse_rectangle(text):
    assert IgnoredZones.parse_options([text]).polygons == (((10, 20), (40, 20), (40, 60), (10, 60)),)


@pytest.mark.parametrize(
    "text",
    ["", "1,2,3", "1,2,3,4,5", "1,,2,3,4", "0,0,0.5,0.5", "9,9,-3,-3", "0,0,5,0", "0,0,1,1,2,2", "a.txt"],
)
def test_zones_reject_invalid_text(text):
    with pytest.raises(UserError, match=r"--ignore is .*X,Y,WIDTH,HEIGHT"):
        IgnoredZones.parse_options([text])


def test_zones_remove_boxes_by_center_with_their_probabilities_and_pixels():
    zones = IgnoredZones.parse_options(["0,0,20,0,0,20"])
    boxes = [[4, 4, 8, 8, 0.9], [10, 10, 4, 4, 0.8]]
    mask = np.zeros((20, 20), np.uint8)
    mask[4:12, 4] = mask[10:14, 10:14] = 1
    detections = zones.filter_detections(Detections(boxes, np.eye(2)), mask)
    assert (detections.boxes, detections.class_probabilities.tolist()) == (boxes[1:], [[0, 1]])
    assert mask.sum() == mask[10:14, 10:14].sum() == 16
