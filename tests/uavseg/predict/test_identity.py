"""The description of a model, by which a rerun decides whether outputs are current."""

from pathlib import Path

import uavseg
from uavseg.predict.identity import list_source_files
from uavseg.utils.source import find_source_file, read_module

# These raise errors, and select the frames and the colors of a submission, which every command rebuilds.
NEUTRAL_PREFIXES = ("uavseg.errors", "uavseg.data.layouts")


def test_source_files_cover_imports_of_predict(scene_model):
    hashed_paths = set(list_source_files(uavseg.load(scene_model, device="cpu")))
    pending_modules = ["uavseg.predict.command", "uavseg.runtime.backends.pytorch"]
    imported_paths = set()
    while pending_modules:
        module = pending_modules.pop()
        if not module.startswith("uavseg.") or module.startswith(NEUTRAL_PREFIXES):
            continue
        path = find_source_file(module)
        if path is not None and path not in imported_paths:
            imported_paths.add(path)
            pending_modules += read_module(module).imports
    assert Path(uavseg.__file__).parent / "ops/convolution.py" in imported_paths
    assert {path for path in imported_paths - hashed_paths if path.name != "__init__.py"} == set()
