"""Making the user's own modules importable, in this process and in those that it starts."""

import json
import os
import sys
from pathlib import Path

from uavseg.utils.source import find_source_file

# PYTHONPATH would put the directories before the standard library and site-packages.
IMPORT_DIRECTORIES_VARIABLE = "UAVSEG_IMPORT_DIRECTORIES"


def add_import_directories(*directories: Path) -> None:
    """Let ``_target_`` name modules in these directories. They come last, so they shadow no library."""
    paths = list(dict.fromkeys([*_read_environment(), *(str(path.absolute()) for path in directories)]))
    sys.path.extend(path for path in paths if path not in sys.path)
    os.environ[IMPORT_DIRECTORIES_VARIABLE] = json.dumps(paths)


def inherit_import_directories() -> None:
    """Add the directories that a parent process passed to :func:`add_import_directories`."""
    sys.path.extend(path for path in _read_environment() if path not in sys.path)


def split_import_path(path: str) -> tuple[str, str]:
    """Split a path such as ``package.module.Class.create`` after its module, without importing anything."""
    module, *attributes = path.split(".")
    while len(attributes) > 1 and find_source_file(f"{module}.{attributes[0]}"):
        module = f"{module}.{attributes.pop(0)}"
    return module, ".".join(attributes)


def _read_environment() -> list[str]:
    return json.loads(os.environ.get(IMPORT_DIRECTORIES_VARIABLE, "[]"))
