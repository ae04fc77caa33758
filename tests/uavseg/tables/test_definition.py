"""Reading a table's YAML file."""

import pytest

from uavseg.errors import UserError
from uavseg.tables.definition import read_definition


def test_read_definition_preserves_names_and_rejects_duplicate_keys(tmp_path):
    file = tmp_path / "custom.yaml"
    text = (
        "title: 2024-05-01\nper_class: yes\nreference: 0.10\n"
        "columns: [{name: 010, key: val.oa, scale: 1e-6, digits: 1}]\n"
        "rows:\n- {name: 0.10, published: {uavid: [7]}}\n- {name: no, published: {uavid: [null]}}\n"
    )
    file.write_text(text)
    table = read_definition(file)
    assert (table.title, table.per_class, table.reference) == ("2024-05-01", True, "0.10")
    assert [(column.name, column.scale, column.digits) for column in table.columns] == [("010", 1e-6, 1)]
    assert [(row.name, row.published["uavid"]) for row in table.rows] == [("0.10", [7]), ("no", [None])]
    file.write_text(text + "rows: []\n")
    with pytest.raises(UserError, match="Line 8 repeats the key 'rows'"):
        read_definition(file)
