"""Describing a loaded model, so that a rerun can tell whether it would produce the same outputs."""

import hashlib
import sys
from pathlib import Path
from typing import Any

from uavseg.runtime.formats import find_model_file, list_model_files
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.trust import is_import_path
from uavseg.utils.hashing import SHORT_DIGEST_LENGTH
from uavseg.utils.local_code import split_import_path

# The code that can affect an output, apart from the network's layers. The paths are relative to the package.
_SOURCE_PATTERNS = (
    "io/**/*.py",
    "ops/**/*.py",
    "predict/**/*.py",
    "runtime/**/*.py",
    "structures.py",
    "utils/**/*.py",
)


def describe_model(path: Path, segmenter: Segmenter) -> dict[str, Any]:
    """Return the hashes of the model's files and of the code that runs them, and the segmenter's protocol.

    Args:
        path: A model file or a run directory.
        segmenter: The model that was loaded from ``path``.
    """
    return {
        "files": _hash_files(list_model_files(find_model_file(path))),
        "code": _hash_files(list_source_files(segmenter)),
        **segmenter.protocol,
    }


def list_source_files(segmenter: Segmenter) -> list[Path]:
    """Return the sorted source files of the prediction code, and of the layers of a PyTorch network."""
    package_directory = Path(__file__).parents[1]
    source_files = {path for pattern in _SOURCE_PATTERNS for path in package_directory.glob(pattern)}
    network = getattr(segmenter.engine, "network", None)
    if network is not None:
        modules = {sys.modules[type(layer).__module__] for layer in network.modules()}
        if is_import_path(segmenter.info.architecture):  # A function may build it from library layers alone.
            module_name, _ = split_import_path(segmenter.info.architecture)
            modules.add(sys.modules[module_name])
        source_files.update(Path(module.__file__) for module in modules if module.__file__)
    return sorted(source_files)


def _hash_files(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:SHORT_DIGEST_LENGTH]
