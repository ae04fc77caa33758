"""Fingerprints of source files, by which a rerun detects that a source has changed."""

import hashlib
import os
from pathlib import Path

MAX_FULL_HASH_BYTES = 2**26
"""A larger source is hashed by evenly spaced samples, and is predicted again if its timestamps change."""
DAMAGED_CONTENT = "damaged"
"""Replaces the hash of a video that lost frames, so that an intact copy replaces its results."""

_SAMPLE_COUNT = 64
_SAMPLE_BYTES = 2**16
# "{}" stands for the suffix of the TIFF.
_TIFF_SIDECAR_SUFFIXES = (".tfw", ".TFW", ".tifw", ".wld", ".prj", "{}.aux.xml", "{}.msk")


def hash_source(path: Path) -> str:
    """Return the SHA-256 of a file, or an empty string if it is unreadable, which its job then reports."""
    try:
        with path.open("rb") as file:
            file_size = os.fstat(file.fileno()).st_size
            if file_size <= MAX_FULL_HASH_BYTES:
                return hashlib.file_digest(file, "sha256").hexdigest()
            digest = hashlib.sha256(str(file_size).encode())
            for index in range(_SAMPLE_COUNT):
                file.seek(index * (file_size - _SAMPLE_BYTES) // (_SAMPLE_COUNT - 1))
                digest.update(file.read(_SAMPLE_BYTES))
            return digest.hexdigest()
    except OSError:
        return ""


def hash_sidecars(path: Path) -> list[str]:
    """Return the hashes of the sidecar files that can give a TIFF a georeference or a no-data mask."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return []
    sidecars = [path.with_suffix(suffix.format(path.suffix)) for suffix in _TIFF_SIDECAR_SUFFIXES]
    return [hash_source(sidecar) for sidecar in sidecars if sidecar.is_file()]


def read_source_state(path: Path) -> tuple[str, int]:
    """Return a string of a file's size and timestamps, which any write changes, and the size in bytes."""
    try:
        status = path.stat()
    except OSError:
        return "unreadable", 0
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}", status.st_size
