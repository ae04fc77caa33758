"""Reading the values that a mask file stores, before they are interpreted as classes."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uavseg.errors import UserError
from uavseg.io.raster import (
    apply_orientation,
    check_pixel_count,
    get_orientation,
    is_deep_color,
    is_tiff,
    open_image,
)
from uavseg.structures import Window

if TYPE_CHECKING:
    from uavseg.io.tiff import TiffReader


class StoredMask(NamedTuple):
    """A decoded, upright mask.

    Attributes:
        values: H×W ids, gray levels or palette indexes, or H×W×{3,4} uint8 colors.
        palette: The red, green and blue of each palette entry, flattened.
        has_alpha_shapes: Whether some pixels, but not all, are fully transparent.
        nodata: The no-data value of a TIFF.
    """

    values: np.ndarray
    palette: list[int] | None
    has_alpha_shapes: bool
    nodata: float | None = None


def read_mask(path: Path) -> StoredMask:
    """Read a mask file.

    Raises:
        UserError: If the file cannot be read, has lossy compression, or has several 16-bit channels.
    """
    return _read_tiff_mask(path) if is_tiff(path) else read_mask_with_pillow(path)


def read_mask_with_pillow(path: Path) -> StoredMask:
    """Read a mask like :func:`read_mask`, but with Pillow even if it is a TIFF."""
    with open_image(path) as mask:
        if is_deep_color(mask):
            raise _make_depth_error(path, 16)
        if mask.format in ("JPEG", "MPO"):
            raise _make_compression_error(path, "JPEG")
        if mask.format == "WEBP" and b"VP8L" not in path.read_bytes():
            raise _make_compression_error(path, "lossy WebP")
        palette = mask.getpalette() if mask.mode == "P" else None
        has_alpha_shapes = False
        if "A" in mask.getbands():
            min_alpha, max_alpha = mask.getchannel("A").getextrema()
            has_alpha_shapes = min_alpha == 0 and max_alpha != 0
        if mask.mode in ("P", "L", "RGB", "RGBA", "F") or mask.mode.startswith("I"):
            values = np.asarray(mask)
        else:
            values = np.asarray(mask.convert("L" if mask.mode in ("1", "LA") else "RGB"))
        values = apply_orientation(values, get_orientation(mask))
    return StoredMask(values, palette, has_alpha_shapes)


def check_tiff_mask(reader: TiffReader) -> None:
    """Raise ``UserError`` if a TIFF has lossy compression, or several channels of more than 8 bits."""
    if len(reader.bands.color) > 1 and reader.dtype != np.uint8:
        raise _make_depth_error(reader.path, 8 * reader.dtype.itemsize)
    if reader.lossy_compression:
        raise _make_compression_error(reader.path, reader.lossy_compression)


def read_tiff_window(reader: TiffReader, window: Window) -> StoredMask:
    """Read a part of a TIFF mask as it is stored, without applying an EXIF orientation.

    Args:
        reader: An open file that has passed :func:`check_tiff_mask`.
        window: The rows and columns to read.
    """
    values = reader.read_values(window)
    if values.shape[2] == 1:
        values = values[..., 0]
    has_alpha_shapes = False
    if reader.bands.alpha:
        alpha = reader.read_bands(reader.bands.alpha[:1], window)
        has_alpha_shapes = bool(alpha.min() == 0 and alpha.max() != 0)
    palette = None
    # The color table of a 16-bit file is only for display: its values are class ids.
    if reader.palette is not None and reader.dtype == np.uint8:
        palette = reader.palette.ravel().tolist()
    return StoredMask(values, palette, has_alpha_shapes, reader.dataset.nodata)


def _read_tiff_mask(path: Path) -> StoredMask:
    from uavseg.io.tiff import TiffReader

    with TiffReader(path) as reader:
        check_pixel_count(path, reader.size)
        check_tiff_mask(reader)
        mask = read_tiff_window(reader, reader.extent)
        return mask._replace(values=apply_orientation(mask.values, reader.orientation))


def _make_depth_error(path: Path, bit_depth: int) -> UserError:
    return UserError(f"{path} has several {bit_depth}-bit channels. Save it as 8-bit RGB, or as one channel.")


def _make_compression_error(path: Path, compression: str) -> UserError:
    return UserError(f"{path}: {compression} compression blends labels. Export the masks again as PNG.")
