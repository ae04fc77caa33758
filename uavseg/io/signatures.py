"""Recognizing outputs of ``predict`` up to release 0.2, which embedded a signature in each file."""

import os
from pathlib import Path

from PIL import ExifTags, TiffImagePlugin

SIGNATURE = "uavseg predict"
_SEARCHED_BYTES = 4096
_BIGTIFF_VERSION = 43


def has_legacy_signature(path: Path) -> bool:
    """Return whether ``SIGNATURE`` is in a TIFF's Software tag, or near either end of any other file."""
    try:
        with path.open("rb") as file:
            head = file.read(_SEARCHED_BYTES)
            if path.suffix == ".tif" and head.startswith(b"II"):
                header_size = 16 if head[2] == _BIGTIFF_VERSION else 8
                tags = TiffImagePlugin.ImageFileDirectory_v2(head[:header_size])
                file.seek(tags.next)
                tags.load(file)
                return tags.get(ExifTags.Base.Software) == SIGNATURE
            file_size = file.seek(0, os.SEEK_END)
            file.seek(max(0, file_size - _SEARCHED_BYTES))
            return SIGNATURE.encode() in head + file.read()
    except Exception:  # Pillow raises many exception types on a malformed TIFF header.
        return False
