"""Reading TIFF files with rasterio, whole or by window."""

import math
import os
import struct
import warnings
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import rasterio
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from uavseg.errors import UserError
from uavseg.io.bands import BandSelection, select_bands
from uavseg.io.contrast import ContrastStretch, convert_to_rgb8
from uavseg.io.raster import MAX_PIXELS, Raster, make_read_error
from uavseg.structures import Window

MAX_DIMENSION = 1_000_000
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
_CHUNK_PIXELS = 2**21
# Values of the PhotometricInterpretation and ExtraSamples tags.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_PALETTE = 3
_CMYK = 5
_YCBCR_AND_LAB = (6, 8)
_PREMULTIPLIED_ALPHA = 1

# Most TIFFs are not georeferenced. catch_warnings() is not thread-safe, and files are opened in threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class TiffReader:
    """A windowed TIFF reader, and a context manager that closes the file. It is not thread-safe.

    Every failure to read raises ``UserError``.

    Args:
        path: The file to open. Only its header is read.

    Attributes:
        dataset: The rasterio dataset.
        size: Height and width, as stored.
        extent: The window of the whole file.
        dtype: The type of the stored samples.
        bands: The color and alpha bands.
        palette: N×3 uint8 colors if the file holds palette indexes, otherwise None.
        is_georeferenced: Whether the file has a CRS, a geotransform, ground control points or RPCs.
        orientation: The EXIF orientation, which windows do not apply. None for a georeferenced file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._wrap_errors(), ExitStack() as stack:
            self._tags = _read_tags(path)
            self._photometric = self._tags.get(Tag.PhotometricInterpretation)
            self.dataset = stack.enter_context(_open_dataset(path, raw=self._photometric == _CMYK))
            self.size: tuple[int, int] = self.dataset.shape
            self.extent: Window = tuple(slice(0, length) for length in self.size)
            self._check_limits()
            self.dtype = np.dtype(self.dataset.dtypes[0])
            self.bands = self._select_bands()
            band_structure = self.dataset.tags(1, ns="IMAGE_STRUCTURE")
            self._bit_depth = int(band_structure.get("NBITS", 8 * self.dtype.itemsize))
            self.palette = self._read_palette()
            self.is_georeferenced = _is_georeferenced(self.dataset)
            self.orientation: Hashable = None if self.is_georeferenced else self._tags.get(Tag.Orientation)
            self._has_mask = _has_mask_band(self.dataset, self.bands.color[0])
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dataset.close()

    @property
    def may_have_nodata(self) -> bool:
        """Whether the header allows pixels without data."""
        has_nodata = self.dataset.nodata is not None or self.dtype.kind == "f"
        return has_nodata or self._has_mask or bool(self.bands.alpha)

    @property
    def lossy_compression(self) -> str | None:
        """The name of the compression, if it changes pixel values."""
        structure = self.dataset.tags(ns="IMAGE_STRUCTURE")
        if "JPEG" in structure.get("COMPRESSION", ""):
            return "JPEG"
        is_lossy = structure.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSY")
        return f"lossy {structure['COMPRESSION']}" if is_lossy else None

    @property
    def needs_pillow(self) -> bool:
        """Whether this is a Lab or non-JPEG YCbCr photograph, whose blocks GDAL mirrors if rotated."""
        is_converted = self._photometric in _YCBCR_AND_LAB and self.lossy_compression != "JPEG"
        return is_converted and not self.is_georeferenced

    @property
    def is_striped(self) -> bool:
        """Whether a block spans the width, so that reading any pixel decodes its whole row."""
        return self.dataset.block_shapes[0][1] >= self.size[1]

    def read_window(self, window: Window) -> Raster:
        """Read a window as 8-bit RGB. One stretch applies to the whole file, so windows have no seams."""
        samples, valid = self._read_samples(window)
        colors = self._convert_colors(samples, window)
        if self.palette is not None:
            colors = self.palette[colors[..., 0]]
        elif self.dtype != np.uint8:
            colors = self._contrast_stretch.map_pixels(colors, valid)
        return Raster(convert_to_rgb8(colors), valid)

    def read_values(self, window: Window) -> np.ndarray:
        """Read a window's color bands as H×W×{1,3}, without applying the palette or a stretch."""
        return self._convert_colors(self.read_bands(self.bands.color, window), window)

    def read_bands(self, bands: list[int], window: Window) -> np.ndarray:
        """Read stored values as H×W×C, without any conversion.

        Args:
            bands: One-based band indexes.
            window: The rows and columns to read.
        """
        height, width = (span.stop - span.start for span in window)
        samples = np.empty((height, width, len(bands)), self.dtype)
        with self._wrap_errors():
            self.dataset.read(bands, window=convert_to_ranges(window), out=samples.transpose(2, 0, 1))
        return samples

    def split_window(self, window: Window) -> Iterator[Window]:
        """Divide a window that starts at row 0 into chunks of rows, such that no block is in two chunks."""
        rows, columns = window
        block_height = self.dataset.block_shapes[0][0]
        block_row_pixels = block_height * (columns.stop - columns.start)
        step = block_height * max(1, _CHUNK_PIXELS // block_row_pixels)
        return ((slice(top, min(top + step, rows.stop)), columns) for top in range(0, rows.stop, step))

    def _select_bands(self) -> BandSelection:
        interpretations = [interpretation.name for interpretation in self.dataset.colorinterp]
        bands = select_bands(self.dataset.descriptions, interpretations)
        if self._photometric == _CMYK and self.dataset.count >= 4:
            return BandSelection([1, 2, 3, 4], [band for band in bands.alpha if band > 4])
        return bands

    def _read_palette(self) -> np.ndarray | None:
        """Return the color table, padded with black to one entry for each possible index, or None."""
        # A file whose color table was added after its pixels is still tagged as grayscale.
        is_gray8 = self._photometric == _BLACK_IS_ZERO and self._bit_depth == 8
        has_added_palette = is_gray8 and self.dataset.colorinterp[0].name == "palette"
        if self._photometric != _PALETTE and not has_added_palette:
            return None
        palette = np.array(list(self.dataset.colormap(1).values()), np.uint8)[:, :3]
        missing_count = 2**self._bit_depth - len(palette)
        return np.pad(palette, ((0, missing_count), (0, 0))) if missing_count > 0 else palette

    def _read_samples(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the color bands as H×W×C, and the validity mask unless all pixels have data."""
        samples = self.read_bands(self.bands.color + self.bands.alpha, window)
        color_count = len(self.bands.color)
        planes = samples.transpose(2, 0, 1)
        masks = [plane > 0 for plane in planes[color_count:]]
        if self.dtype.kind == "f":
            masks += [np.isfinite(plane) for plane in planes[:color_count]]
        nodata = self.dataset.nodata
        if nodata is not None:
            masks.append(np.logical_or.reduce([plane != nodata for plane in planes[:color_count]]))
        if self._has_mask:
            with self._wrap_errors():
                masks.append(
                    self.dataset.read_masks(self.bands.color, window=convert_to_ranges(window)).any(axis=0)
                )
        valid = np.logical_and.reduce(masks)
        return samples[..., :color_count], None if valid.all() else valid

    def _convert_colors(self, samples: np.ndarray, window: Window) -> np.ndarray:
        """Convert CMYK, premultiplied, inverted and low-bit samples to plain RGB or gray."""
        if self.palette is not None:
            return samples
        if samples.shape[2] == 4:
            maximum = np.iinfo(self.dtype).max if self.dtype.kind == "u" else 1
            inverse = maximum - samples.astype(np.float32)
            colors = inverse[..., :3] * inverse[..., 3:] / maximum
            return (colors.round() if self.dtype.kind == "u" else colors).astype(self.dtype)
        if self.dtype != np.uint8:
            return samples
        if self._bit_depth < 8:
            samples = (samples * np.uint16(255) // (2**self._bit_depth - 1)).astype(np.uint8)
        if self.bands.alpha and self._tags.get(Tag.ExtraSamples, ())[:1] == (_PREMULTIPLIED_ALPHA,):
            alpha = self.read_bands(self.bands.alpha[:1], window)
            samples = np.minimum(samples * np.uint16(255) // np.maximum(alpha, 1), 255).astype(np.uint8)
        return ~samples if self._photometric == _WHITE_IS_ZERO else samples

    @cached_property
    def _contrast_stretch(self) -> ContrastStretch:
        return ContrastStretch(self._read_valid_values, self.dtype)

    def _read_valid_values(self) -> Iterator[np.ndarray]:
        width = self.size[1]
        block_height, block_width = self.dataset.block_shapes[0]
        step = block_width * max(1, _CHUNK_PIXELS // (block_height * block_width))
        for left in range(0, width, step):
            for window in self.split_window((self.extent[0], slice(left, min(left + step, width)))):
                samples, valid = self._read_samples(window)
                colors = self._convert_colors(samples, window)
                values = colors if valid is None else colors[valid]
                # A pixel with data may still have the no-data value in some of its bands.
                yield values if self.dataset.nodata is None else values[values != self.dataset.nodata]

    def _check_limits(self) -> None:
        if max(self.size) > MAX_DIMENSION:
            raise UserError(
                f"{self.path} has a width or height of {max(self.size):,}, which exceeds the limit of "
                f"{MAX_DIMENSION:,} pixels. Split it into smaller files."
            )
        if math.prod(self.dataset.block_shapes[0]) * self.dataset.count > 4 * MAX_PIXELS:
            raise UserError(
                f"{self.path} is stored in blocks too large to be read by window. "
                "Save it in tiles: gdal_translate -co TILED=YES."
            )
        if self.dataset.dtypes[0].startswith("complex"):
            raise UserError(f"{self.path} holds {self.dataset.dtypes[0]} values. Export their amplitude.")

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            # Listing the directory for sidecar files would cost more than reading a small tile.
            with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True):
                yield
        except (*GDAL_ERRORS, OSError, ValueError, OverflowError, SyntaxError, struct.error) as error:
            raise make_read_error(self.path, error.__cause__ or error) from error


def convert_to_ranges(window: Window) -> tuple[tuple[int, int], ...]:
    """Convert a window to rasterio's pairs of start and stop."""
    return tuple((span.start, span.stop) for span in window)


def _is_georeferenced(dataset: Any) -> bool:
    return bool(dataset.crs or not dataset.transform.is_identity or dataset.gcps[0] or dataset.tags(ns="RPC"))


def _has_mask_band(dataset: Any, band: int) -> bool:
    """Return whether ``band`` has a stored mask, as opposed to one derived from alpha or no-data.

    GDAL derives its mask from only one of those two, so ``TiffReader`` evaluates both itself.
    """
    flags = dataset.mask_flag_enums[band - 1]
    return flags != [MaskFlags.nodata] and {MaskFlags.all_valid, MaskFlags.alpha}.isdisjoint(flags)


def _read_tags(path: Path) -> dict[int, Any]:
    """Read the tags of the first directory that GDAL does not report."""
    with path.open("rb") as file:
        header = file.read(16)
        # Pillow recognizes only the little-endian BigTIFF signature, but takes the byte order separately.
        signature = b"II+\0" + header[4:] if b"+" in header[2:4] else header[:8]
        tags = ImageFileDirectory_v2(signature, prefix=header[:2])
        file.seek(tags.next)
        tags.load(file)
        # Pillow reads long values lazily, so the file must still be open.
        selected_tags = (Tag.Orientation, Tag.PhotometricInterpretation, Tag.ExtraSamples)
        return {tag: tags[tag] for tag in selected_tags if tag in tags}


def _open_dataset(path: Path, *, raw: bool) -> Any:
    """Open a file with GDAL. With ``raw``, it does not convert the color space."""
    name = os.fsencode(path.absolute())
    prefix = "GTIFF_RAW:" if raw else ""
    try:
        return rasterio.open(prefix + name.decode(), driver="GTiff")
    except UnicodeDecodeError:
        return rasterio.open(name.decode("latin-1"), driver="GTiff", opener=_open_latin1_name)


def _open_latin1_name(name: str, mode: str = "rb") -> IO[bytes]:
    """Open a file for GDAL, which accepts only UTF-8 names. ``name`` has one character for each byte."""
    return Path(os.fsdecode(name.encode("latin-1"))).open(mode)
