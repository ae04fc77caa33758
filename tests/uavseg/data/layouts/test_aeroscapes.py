"""The split lists of AeroScapes."""

import pytest

from tests.datasets import open_layout
from uavseg.errors import UserError


def test_aeroscapes_names_missing_listed_frame(dataset_writer, tmp_path):
    (dataset_writer.write_aeroscapes(tmp_path) / "JPEGImages/002003_001.jpg").unlink()
    with pytest.raises(UserError, match=r"val\.txt.*002003_001"):
        open_layout("aeroscapes", tmp_path)
