import numpy as np

from uavseg.labeling.geometry import round_boxes_outward


def test_round_boxes_outward_tolerates_rounding_errors():
    corners = np.array([[1.5, 2.999, 4.2, 6.001], [79.98, 0, 80, 0.01]])
    assert round_boxes_outward(corners).tolist() == [[1, 3, 5, 6], [79, 0, 80, 1]]
