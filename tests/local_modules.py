"""A working directory with a user's own modules."""

import importlib
import sys

import pytest

from uavseg.runs import components, provenance
from uavseg.utils import source
from uavseg.utils.local_code import IMPORT_DIRECTORIES_VARIABLE

NETWORK_SOURCE = """
from torch import nn

def build(num_classes, width=4, block=None):
    network = nn.Sequential(nn.Conv2d(3, width, 4, 4), nn.ReLU(), nn.Conv2d(width, num_classes, 3, padding=1))
    network.block = block
    return network
"""


def clear_source_caches():
    importlib.invalidate_caches()
    for module in (source, components, provenance):
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a module to the working directory, which is not on ``sys.path``. Forget it after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.setenv(IMPORT_DIRECTORIES_VARIABLE, "[]")
    names = []

    def write(name, text=NETWORK_SOURCE):
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        source.find_source_file.cache_clear()
        if name in names:
            clear_source_caches()
        names.append(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)
    source.find_source_file.cache_clear()
    if len(set(names)) < len(names):  # Parsing the project again is slow, so only an edit clears all caches.
        clear_source_caches()
