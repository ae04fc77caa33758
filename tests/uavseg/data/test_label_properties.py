"""Property tests of mask decoding, for any class table and file format."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.strategies import DETERMINISTIC, generate_masks
from uavseg.data.class_table import read_class_table
from uavseg.data.labels import read_labels
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX

COLORS = st.lists(st.tuples(*[st.sampled_from([0, 1, 128, 255])] * 3), min_size=4, max_size=8, unique=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("masks")


def write_and_read_labels(directory, header, values, mask, suffix=".png"):
    """Write a class table and a mask, and decode the mask. The last of ``values`` is the ignore class."""
    names = [*(f"class {number}" for number in range(len(values) - 1)), "ignore"]
    rows = [",".join(map(str, [name, *np.ravel(value)])) for name, value in zip(names, values, strict=True)]
    (directory / "classes.csv").write_text("\n".join([header, *rows]))
    mask.save(directory / f"mask{suffix}", lossless=True)
    return read_labels(directory / f"mask{suffix}", read_class_table(directory / "classes.csv")[1])


def convert_rows_to_labels(rows, row_count):
    return np.where(rows == row_count - 1, IGNORE_INDEX, rows)


@DETERMINISTIC
@given(COLORS, st.sampled_from(["RGB", "RGBA", "P"]), st.sampled_from([".png", ".tif", ".webp"]), st.data())
def test_read_labels_decodes_colors_in_any_format(directory, colors, mode, suffix, data):
    rows = data.draw(generate_masks(range(len(colors))))
    if mode == "P":
        order = np.uint8(data.draw(st.permutations(range(len(colors)))))
        mask = Image.fromarray(order[rows])
        mask.putpalette(np.uint8(colors)[order.argsort()].tobytes())
    else:
        mask = Image.fromarray(np.uint8(colors)[rows]).convert(mode)
    assert np.array_equal(
        write_and_read_labels(directory, "name,r,g,b", colors, mask, suffix),
        convert_rows_to_labels(rows, len(colors)),
    )


@DETERMINISTIC
@given(st.sampled_from([np.uint8, np.uint16]), st.sampled_from([".png", ".tif"]), st.data())
def test_read_labels_decodes_arbitrary_ids(directory, dtype, suffix, data):
    ids = data.draw(st.lists(st.integers(0, np.iinfo(dtype).max), min_size=3, max_size=8, unique=True))
    rows = data.draw(generate_masks(range(len(ids))))
    actual = write_and_read_labels(directory, "name,id", ids, Image.fromarray(dtype(ids)[rows]), suffix)
    assert np.array_equal(actual, convert_rows_to_labels(rows, len(ids)))


@DETERMINISTIC
@given(COLORS, st.data())
def test_read_labels_locates_unknown_color(directory, colors, data):
    unknown_color, *colors = colors
    pixels = np.uint8(colors)[data.draw(generate_masks(range(len(colors))))]
    y, x = (data.draw(st.integers(0, length - 1)) for length in pixels.shape[:2])
    pixels[y, x] = unknown_color
    with pytest.raises(UserError, match=f"at x={x}, y={y} "):
        write_and_read_labels(directory, "name,r,g,b", colors, Image.fromarray(pixels))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@DETERMINISTIC
@given(generate_masks([0, 1, 2]), st.sampled_from(["png", "tiff", "bmp"]), st.floats(0, 1, exclude_max=True))
def test_read_labels_decodes_or_rejects_truncated_file(directory, labels, image_format, fraction):
    content = io.BytesIO()
    Image.fromarray(labels).save(content, image_format)
    (directory / "truncated").write_bytes(content.getvalue()[: int(fraction * content.tell())])
    (directory / "ids.csv").write_text("name,id\na,0\nb,1\nc,2")
    try:
        assert np.array_equal(
            read_labels(directory / "truncated", read_class_table(directory / "ids.csv")[1]), labels
        )
    except UserError as error:
        assert str(directory / "truncated") in str(error)
