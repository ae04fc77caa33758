import pytest


@pytest.fixture
def root(tmp_path):
    """An empty directory for maps."""
    directory = tmp_path / "vol (1), données"
    directory.mkdir()
    return directory
