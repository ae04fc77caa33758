"""The hash of the decoding code, which invalidates cache entries when that code changes."""

from uavseg.utils.source import hash_modules

READER_MODULES = (
    "uavseg.data.annotations.geometry",
    "uavseg.data.annotations.run_length",
    "uavseg.data.annotations.shapes",
    "uavseg.data.index",
    "uavseg.data.labels",
    "uavseg.data.small_objects",
    "uavseg.io.bands",
    "uavseg.io.contrast",
    "uavseg.io.masks",
    "uavseg.io.raster",
    "uavseg.io.tiff",
    "uavseg.utils.arrays",
)
"""Every module that affects the pixels or labels decoded from an image or mask file."""


def hash_reader_source() -> str:
    """Hash the code that decodes images and masks, for the key of any cache entry computed from them."""
    return hash_modules(*READER_MODULES)
