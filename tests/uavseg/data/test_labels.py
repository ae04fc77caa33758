"""Decoding of color, palette, id and GeoTIFF masks."""

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.datasets import make_palette_image
from tests.uavseg.data.class_tables import COLOR_AND_ID_TABLE, COLOR_TABLE, ID_TABLE
from uavseg.data.class_table import read_class_table
from uavseg.data.labels import read_labels
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

COLORS = np.uint8([(10, 20, 30), (200, 0, 0), (0, 0, 200)])
LABELS = np.random.default_rng(0).integers(0, 3, (4, 5), np.uint8).repeat(5, 0).repeat(5, 1)
COLOR_MASKS = {
    "rgb": COLORS[LABELS],
    "rgba": np.dstack([COLORS[LABELS], LABELS * 100]),
    "palette in another order": make_palette_image(2 - LABELS, COLORS[::-1]),
}
ID_MASKS = {
    "gray": LABELS,
    "16 bits": LABELS.astype(np.uint16),
    "gray with alpha": np.dstack([LABELS, LABELS]),
    "gray as rgb": np.dstack([LABELS] * 3),
    "foreign palette": make_palette_image(LABELS, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]),
    "optimized gray palette": make_palette_image(2 - LABELS, [(2, 2, 2), (1, 1, 1), (0, 0, 0)]),
}


def read_coding(directory, table_text):
    (directory / "classes.csv").write_bytes(table_text.encode())
    return read_class_table(directory / "classes.csv")[1]


@pytest.fixture
def decode_mask(tmp_path):
    def save_and_read(table_text, mask, name="mask.png"):
        image = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
        image.save(tmp_path / name)
        return read_labels(tmp_path / name, read_coding(tmp_path, table_text))

    return save_and_read


@pytest.fixture
def decode_tiff(tmp_path):
    def save_and_read(table_text, values, colors=None, **options):
        planes = np.atleast_3d(values).transpose(2, 0, 1)
        path = tmp_path / "mask.tif"
        with rasterio.open(path, "w", "GTiff", *planes.shape[::-1], dtype=values.dtype, **options) as file:
            file.write(planes)
            if colors is not None:
                file.write_colormap(1, dict(enumerate(map(tuple, colors))))
        return read_labels(path, read_coding(tmp_path, table_text))

    return save_and_read


@pytest.mark.parametrize("kind", COLOR_MASKS)
@pytest.mark.parametrize("table_text", [COLOR_TABLE, COLOR_AND_ID_TABLE], ids=["colors", "both"])
def test_read_labels_decodes_color_masks(decode_mask, table_text, kind):
    assert np.array_equal(decode_mask(table_text, COLOR_MASKS[kind]), LABELS)


@pytest.mark.parametrize("kind", ID_MASKS)
@pytest.mark.parametrize("table_text", [ID_TABLE, COLOR_AND_ID_TABLE], ids=["ids", "both"])
def test_read_labels_decodes_id_masks(decode_mask, table_text, kind):
    assert np.array_equal(decode_mask(table_text, ID_MASKS[kind]), LABELS)


def test_read_labels_accepts_large_unordered_ids(decode_mask):
    stored_ids = np.uint16([1000, 7, 255])[LABELS]
    assert np.array_equal(decode_mask("name,id\na,1000\nb,7\nc,255", stored_ids), LABELS)


@pytest.mark.parametrize(
    "table_text", ["name,id\nsky,0\ndrone,255", "name,color\nsky,#000000\ndrone,#ffffff"]
)
@pytest.mark.parametrize("mode", ["1", "L", "RGB", "P"])
def test_read_labels_decodes_black_and_white_masks(decode_mask, table_text, mode):
    assert np.array_equal(decode_mask(table_text, Image.fromarray(LABELS == 1).convert(mode)), LABELS == 1)


def test_read_labels_ignores_255_unless_binary(decode_mask):
    mask = np.uint8([[0, 255]])
    assert decode_mask(ID_TABLE, mask).tolist() == [[0, IGNORE_INDEX]]
    assert decode_mask("name,id\na,0\nb,1\nIgnore,255", mask).tolist() == [[0, IGNORE_INDEX]]
    with pytest.raises(UserError, match="unknown id 255"):
        decode_mask("name,id\na,0\nb,1", mask)


def test_read_labels_keeps_white_palette_class(decode_mask):
    table_text = "name,color,id\nsoil,#000000,0\nsnow,#ffffff,1\ncar,#ff0000,2"
    assert decode_mask(
        table_text, make_palette_image(np.uint8([[0, 1]]), [(0, 0, 0), (255, 255, 255)])
    ).tolist() == [[0, 1]]


def test_read_labels_locates_unknown_color(decode_mask):
    mask = COLORS[LABELS]
    mask[7, 3:5] = (1, 2, 3)
    with pytest.raises(UserError, match=r"mask\.png.*\(1, 2, 3\) at x=3, y=7 \(2 pixels\).*classes\.csv"):
        decode_mask(COLOR_TABLE, mask)


@pytest.mark.parametrize(
    ("table_text", "mask", "name", "message"),
    [
        (COLOR_TABLE, COLORS[LABELS], "mask.jpg", "JPEG compression"),
        (ID_TABLE, LABELS, "mask.webp", "lossy WebP"),
        (COLOR_TABLE, np.dstack([COLORS[0 * LABELS], LABELS * 100]), "mask.png", "only in its alpha channel"),
        (COLOR_TABLE, cv2.resize(COLORS[LABELS], (61, 47)), "mask.png", "nearest neighbor"),
        (COLOR_TABLE, LABELS, "mask.png", "by color only"),
        (ID_TABLE, COLORS[LABELS], "mask.png", "by id only"),
        (ID_TABLE, np.uint16([[256]]), "mask.png", "unknown id 256"),
        (ID_TABLE, np.float32([[0.5]]), "mask.tif", "unknown id 0.5"),
        (ID_TABLE, np.float32([[np.nan]]), "mask.tif", "unknown id nan"),
        (
            COLOR_AND_ID_TABLE,
            make_palette_image(LABELS, [COLORS[1], COLORS[0], (1, 2, 3)]),
            "mask.png",
            r"\(1, 2, 3\)",
        ),
    ],
    ids=["jpeg", "webp", "alpha", "resized", "ids", "colors", "large", "fraction", "nan", "contradiction"],
)
def test_read_labels_names_cause_of_rejection(decode_mask, table_text, mask, name, message):
    with pytest.raises(UserError, match=message):
        decode_mask(table_text, mask, name)


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 99), ("i2", -1), ("u4", 70_000), ("f4", np.nan)])
def test_read_labels_ignores_nodata_id(decode_tiff, dtype, nodata):
    values = LABELS.astype(dtype)
    values[:3] = nodata
    labels = decode_tiff(ID_TABLE, values, nodata=nodata, bigtiff="yes", endianness="big")
    assert (labels[:3] == IGNORE_INDEX).all()
    assert np.array_equal(labels[3:], LABELS[3:])


@pytest.mark.parametrize("table_text", [COLOR_TABLE, COLOR_AND_ID_TABLE])
@pytest.mark.parametrize("has_palette", [False, True])
def test_read_labels_ignores_nodata_color(decode_tiff, table_text, has_palette):
    values = LABELS.copy() if has_palette else COLORS[LABELS]
    values[:3] = 77
    labels = decode_tiff(table_text, values, COLORS if has_palette else None, nodata=77, interleave="band")
    assert (labels[:3] == IGNORE_INDEX).all()
    assert np.array_equal(labels[3:], LABELS[3:])


def test_read_labels_keeps_nodata_value_of_class(decode_tiff):
    assert np.array_equal(decode_tiff(ID_TABLE, LABELS, nodata=0), LABELS)
    assert np.array_equal(decode_tiff(COLOR_TABLE, LABELS, COLORS, nodata=0), LABELS)


def test_read_labels_rejects_lossy_and_deep_tiffs(decode_tiff):
    with pytest.raises(UserError, match="JPEG compression"):
        decode_tiff(ID_TABLE, LABELS, compress="jpeg")
    with pytest.raises(UserError, match="several 16-bit channels"):
        decode_tiff(COLOR_TABLE, COLORS[LABELS].astype(np.uint16))
