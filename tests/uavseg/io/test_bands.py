import pytest

from uavseg.io.bands import select_bands


@pytest.mark.parametrize(
    ("descriptions", "interpretations", "color", "alpha"),
    [
        (["Blue", "Green", "Red edge", "Red", "NIR"], None, [4, 2, 1], []),
        (["B", "G", "R"], ["red", "green", "blue"], [3, 2, 1], []),
        (["RedEdge", "blue (475 nm)", "green_560", "B4 Red 668nm"], None, [4, 3, 2], []),
        (["Blue-444", "Blue", "Green", "Red"], None, [4, 3, 2], []),
        (["B1", "G", "R", "B"], None, [3, 2, 4], []),
        (["Green", "Red", "Red edge", "NIR"], ["red", "green", "blue", "alpha"], [1, 2, 3], []),
        (["NIR", "Red", "Green", "Blue"], ["red", "green", "blue", "alpha"], [2, 3, 4], []),
        ([None] * 5, ["alpha", "undefined", "blue", "green", "red"], [5, 4, 3], [1]),
        (["Alpha", None, None, None], None, [2, 3, 4], [1]),
        ([None] * 3, ["gray", "undefined", "alpha"], [1], [3]),
        ([None], ["alpha"], [1], []),
    ],
)
def test_select_bands_prefers_descriptions(descriptions, interpretations, color, alpha):
    assert select_bands(descriptions, interpretations or ["undefined"] * len(descriptions)) == (color, alpha)
