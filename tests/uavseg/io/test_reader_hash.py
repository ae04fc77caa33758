import pytest

from uavseg.io.reader_hash import READER_MODULES
from uavseg.utils.source import read_module


@pytest.mark.parametrize("module", READER_MODULES)
def test_reader_module_exists(module):
    """``hash_modules`` skips a missing module, so a moved one would silently stop invalidating caches."""
    assert read_module(module) is not None


@pytest.mark.parametrize("module", READER_MODULES)
def test_reader_modules_include_their_imports(module):
    """A module that is split from a reader module must be listed too."""
    imported_modules = {
        name
        for name in read_module(module).imports
        if name.startswith(("uavseg.io.", "uavseg.data.")) and read_module(name) is not None
    }
    assert imported_modules <= set(READER_MODULES)
