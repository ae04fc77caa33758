"""Encoding masks, confidence and overlays as image files."""

import io
import zlib

import numpy as np
from PIL import Image

from uavseg.runtime.drawing import build_palette
from uavseg.structures import Classes


def encode_mask(mask: np.ndarray, classes: Classes) -> bytes:
    """Return a mask as a palette PNG.

    Args:
        mask: H×W uint8 class ids, which become the palette indices.
        classes: Their colors become the palette.
    """
    image = Image.fromarray(mask)
    image.putpalette(build_palette(classes).tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3, compress_type=zlib.Z_RLE)
    return buffer.getvalue()


def encode_confidence(confidence: np.ndarray) -> bytes:
    """Return an H×W uint8 array as a grayscale PNG."""
    buffer = io.BytesIO()
    Image.fromarray(confidence).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_overlay(image: np.ndarray, quality: int = 90) -> bytes:
    """Return an image as a JPEG.

    Args:
        image: H×W×3 uint8 RGB.
        quality: From 0 to 100.
    """
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
