"""The image reader of training, evaluation and prediction: 8-bit RGB pixels and a validity mask."""

import math
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8

MAX_PIXELS = 160_000_000
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODES: dict[Hashable, int] = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""The ``cv2.flip`` code of each EXIF orientation, applied after any transposition."""

# MAX_PIXELS replaces Pillow's warning, whose threshold is below the resolution of survey cameras.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Many cameras write malformed EXIF tags, and these warnings name no file. Corrupt pixel data still raises.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class Raster(NamedTuple):
    """A decoded image.

    Attributes:
        pixels: H×W×3 uint8 RGB.
        valid: H×W bool, False on pixels without data. None if all pixels have data.
    """

    pixels: np.ndarray
    valid: np.ndarray | None


def read_raster(path: Path) -> Raster:
    """Read an image file, upright by its EXIF orientation unless it is a georeferenced TIFF.

    Raises:
        UserError: If the file cannot be read, or has more than ``MAX_PIXELS`` pixels.
    """
    pixels, valid, orientation = _decode_file(Path(path))
    return orient_raster(Raster(pixels, None if valid is None or valid.all() else valid), orientation)


def orient_raster(raster: Raster, orientation: Hashable) -> Raster:
    """Apply :func:`apply_orientation` to the pixels and to the validity mask."""
    pixels, valid = raster
    if valid is not None:
        valid = apply_orientation(valid.view(np.uint8), orientation).view(bool)
    return Raster(apply_orientation(pixels, orientation), valid)


def read_image(path: Path) -> np.ndarray:
    """Return the H×W×3 uint8 RGB pixels of :func:`read_raster`."""
    return read_raster(path).pixels


def read_pixel_count(path: Path) -> int:
    """Return an image's width times its height, from its header."""
    if is_tiff(path):
        from uavseg.io.tiff import TiffReader

        with TiffReader(path) as reader:
            return math.prod(reader.size)
    with open_image(path) as image:
        return image.width * image.height


def is_tiff(path: Path) -> bool:
    """Return whether a file starts with a TIFF or BigTIFF signature, whatever its suffix."""
    try:
        with path.open("rb") as file:
            return file.read(4) in _TIFF_SIGNATURES
    except OSError as error:
        raise make_read_error(path, error) from error


def is_windowed_tiff(path: Path) -> bool:
    """Return whether a file is a readable TIFF that is georeferenced, or too large to be read at once."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    from uavseg.io.tiff import TiffReader

    try:
        with TiffReader(path) as reader:
            return reader.is_georeferenced or math.prod(reader.size) > MAX_PIXELS
    except UserError:
        return False


def check_pixel_count(path: Path, size: tuple[int, int]) -> None:
    """Raise ``UserError`` if an image has more than ``MAX_PIXELS`` pixels.

    Args:
        path: The file to name in the error.
        size: Its height and width, in either order.
    """
    if math.prod(size) > MAX_PIXELS:
        raise _make_size_error(path)


def make_read_error(path: Path, error: BaseException) -> UserError:
    """Create the error for a file that cannot be read or decoded.

    Args:
        path: The file to name in the error.
        error: The exception of the operating system or the decoder.
    """
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    return UserError(f"Cannot read {path}: {cause}. Check the file, or copy it again.")


def _make_size_error(path: Path) -> UserError:
    return UserError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Split it into tiles.")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open a file with Pillow without decoding it. A failure here or in the block raises ``UserError``."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            check_pixel_count(path, image.size)
            yield image
    except UserError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise _make_size_error(path) from error
    except UnidentifiedImageError as error:
        raise UserError(
            f"{path} is not a readable image. Copy it again, or save it as PNG, JPEG or TIFF."
        ) from error
    except Exception as error:  # Pillow's parsers raise many built-in exception types on malformed files.
        raise make_read_error(path, error) from error


def get_orientation(image: Image.Image) -> Hashable:
    """Return the EXIF orientation. ``ImageOps.exif_transpose`` rewrites all tags, and fails on a bad one."""
    return image.getexif().get(ExifTags.Base.Orientation)


def apply_orientation(array: np.ndarray, orientation: Hashable) -> np.ndarray:
    """Transpose and flip an array so that it is upright.

    Args:
        array: H×W or H×W×C, as stored.
        orientation: The value of the EXIF tag. A value other than 2 to 8 leaves the array unchanged.
    """
    if orientation in _TRANSPOSED_ORIENTATIONS:
        array = cv2.transpose(array)
    return cv2.flip(array, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else array


def is_deep_color(image: Image.Image) -> bool:
    """Return whether a PNG has several 16-bit channels, of which Pillow would keep only the high bytes."""
    is_16_bit_png = image.format == "PNG" and ";16" in str(image.tile)  # type: ignore[attr-defined]
    return is_16_bit_png and len(image.getbands()) > 1


def _decode_file(path: Path) -> tuple[np.ndarray, np.ndarray | None, Hashable]:
    """Return the 8-bit RGB pixels, their validity mask, and the orientation that remains to be applied."""
    if is_tiff(path):
        from uavseg.io.tiff import TiffReader

        with TiffReader(path) as reader:
            check_pixel_count(path, reader.size)
            if not reader.needs_pillow:
                return *reader.read_window(reader.extent), reader.orientation
    with open_image(path) as image:
        pixels, valid, orientation = _decode_image(path, image)
    return convert_to_rgb8(pixels, valid), valid, orientation


def _decode_image(path: Path, image: Image.Image) -> tuple[np.ndarray, np.ndarray | None, Hashable]:
    """Return what :func:`_decode_file` does, but with the stored channels and bit depth."""
    has_alpha = image.has_transparency_data
    if is_deep_color(image):
        # OpenCV applies the orientation itself, except with IMREAD_UNCHANGED.
        flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if pixels is None:
            raise ValueError("it is truncated or damaged")
        if not has_alpha:
            return pixels[..., ::-1], None, None
        return pixels[..., 2::-1], pixels[..., 3] > 0, get_orientation(image)
    if image.mode.startswith(("I", "F")):
        pixels = np.array(image)
        if pixels.itemsize > 2:
            raise ValueError(f"{pixels.dtype} pixels are supported in TIFF files only")
        valid = pixels != image.info["transparency"] if has_alpha else None
    else:
        is_native = image.mode == "RGBA" or (image.mode in ("RGB", "L") and not has_alpha)
        pixels = np.array(image if is_native else image.convert("RGBA"))
        valid = pixels[..., 3] > 0 if has_alpha else None
    return pixels, valid, get_orientation(image)
