"""Parsing of ``classes.csv``."""

import numpy as np
import pytest

from tests.datasets import save_image
from tests.uavseg.data.class_tables import COLOR_AND_ID_TABLE, COLOR_TABLE, ID_TABLE
from uavseg.data.class_table import read_class_table
from uavseg.data.labels import read_labels
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX


@pytest.fixture
def parse_table(tmp_path):
    def parse_text(table_text):
        (tmp_path / "classes.csv").write_bytes(table_text.encode())
        return read_class_table(tmp_path / "classes.csv")

    return parse_text


@pytest.mark.parametrize(
    "table_text",
    [
        "\ufeff" + COLOR_TABLE.replace("\n", "\r\n"),
        COLOR_TABLE.replace(",", ";"),
        COLOR_TABLE.replace(",", "\t"),
        COLOR_TABLE.replace(",", " , "),
        COLOR_TABLE.replace("\n", "\n,,,\n\n"),
        COLOR_TABLE.replace("name,r,g,b", "Name,Red,Green,Blue"),
        COLOR_TABLE.replace("200", "2.0e+02").replace("30", "30.0"),
        COLOR_TABLE.replace("soil", "soil\0").replace("roof", "\x1broof"),
        "Classes of the survey, May\n\n" + COLOR_TABLE,
    ],
)
def test_read_class_table_accepts_spreadsheet_dialects(parse_table, table_text):
    assert parse_table(table_text) == parse_table(COLOR_TABLE)


def test_read_class_table_merges_rows_with_same_name(parse_table, tmp_path):
    table_text = COLOR_TABLE + "Ｒoof,1,1,1\nUnlabeled.,2,2,2\n"
    assert parse_table(table_text)[0] == parse_table(COLOR_TABLE)[0]
    save_image(tmp_path / "mask.png", np.uint8([[(1, 1, 1), (2, 2, 2)]]))
    _, coding = parse_table(table_text)
    assert read_labels(tmp_path / "mask.png", coding).tolist() == [[1, IGNORE_INDEX]]


@pytest.mark.parametrize(
    ("table_text", "message"),
    [
        ("", "header row"),
        ("name,r,g\na,1,2", "header row"),
        ("name,id,id\na,1,2", "'id' twice"),
        ("name,id\na,0\nignore,1", "names 1 classes"),
        ("name,id\n" + "".join(f"c{number},{number}\n" for number in range(255)), "from 2 to 254"),
        (COLOR_TABLE + "tree,0,300,0", "line 5: g is '300'"),
        (COLOR_TABLE + "tree,0,0,200", "line 5: 'tree' has the color .* like 'car'"),
        (COLOR_TABLE + "tree,1,0,0,200", "line 5: more cells"),
        (ID_TABLE + "tree,1.000", "id is '1.000'"),
        (ID_TABLE + "\n" * 4_000_000, "4,000,000 bytes"),
        (ID_TABLE + ",3", "line 5: the name is empty"),
        (ID_TABLE + "tree", "no color and no id"),
        (COLOR_AND_ID_TABLE + "tree,green,3", "color is 'green'"),
    ],
    ids=lambda value: value[-20:],
)
def test_read_class_table_rejects_malformed_content(parse_table, table_text, message):
    with pytest.raises(UserError, match=message):
        parse_table(table_text)
