"""Writing GeoTIFFs on a source's pixel grid."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import rasterio
import rasterio.shutil

from uavseg.errors import UserError
from uavseg.io.class_metadata import METADATA_SUFFIX, encode_class_metadata
from uavseg.io.tiff import GDAL_ERRORS, TiffReader, convert_to_ranges
from uavseg.structures import Classes, Window

BLOCK_SIZE = 512


class GeoTiffWriter:
    """A new uint8 GeoTIFF with the size and georeference of ``source``.

    GDAL does not report every failed write. So leaving the context closes the file, reads every window back
    and compares its checksum. Any failure or mismatch raises ``OSError``.

    Args:
        path: The file to create.
        source: The file whose size and georeference are copied.
        **options: rasterio's creation options, including ``count``.
    """

    def __init__(self, path: Path, source: TiffReader, **options: Any) -> None:
        self.path = path
        self._checksums: list[tuple[Window, int]] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        height, width = source.size
        with self._wrap_errors():
            self._dataset = rasterio.open(
                path.absolute(),
                "w",
                driver="GTiff",
                width=width,
                height=height,
                dtype="uint8",
                tiled=True,
                blockxsize=BLOCK_SIZE,
                blockysize=BLOCK_SIZE,
                bigtiff="if_safer",
                **_get_georeference(source.dataset),
                **{"compress": "deflate", "zlevel": 3} | options,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        with self._wrap_errors():
            self._dataset.close()
            if exception_type is None:
                self._finish_file()
                self._verify_windows()

    def write_window(self, window: Window, pixels: np.ndarray) -> None:
        """Write pixels, and record their checksum for verification.

        Args:
            window: The rows and columns to write. Windows must not overlap.
            pixels: H×W or H×W×C uint8.
        """
        planes = np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1))
        with self._wrap_errors():
            self._dataset.write(planes, window=convert_to_ranges(window))
        self._checksums.append((window, zlib.crc32(planes.data)))

    def _finish_file(self) -> None:
        """Convert the closed file, before it is verified."""

    def _verify_windows(self) -> None:
        with rasterio.open(self.path.absolute(), driver="GTiff") as dataset:
            for window, checksum in self._checksums:
                ranges = convert_to_ranges(window)
                if zlib.crc32(dataset.read(window=ranges)) != checksum:
                    raise self._make_write_error(f"rows and columns {ranges} read back differently")

    def _make_write_error(self, cause: object) -> OSError:
        message = f"The GeoTIFF was not written completely, as on a full disk ({str(cause).rstrip('.')})"
        return OSError(errno.EIO, message, str(self.path))

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            with rasterio.Env():
                yield
        except GDAL_ERRORS as error:
            raise self._make_write_error(error.__cause__ or error) from error
        except UnicodeEncodeError as error:
            raise UserError(f"GDAL cannot write {self.path}, whose name is not UTF-8. Rename it.") from error


class CloudOptimizedWriter(GeoTiffWriter):
    """A one-band cloud-optimized GeoTIFF with overviews.

    That layout cannot be written by window, so the windows go to a temporary file, which is then copied.

    Args:
        path: The file to create.
        source: The file whose size and georeference are copied.
        nodata: The value of pixels without data.
        classes: The names and colors of the values. GDAL 3.12 and later read the names from the file itself,
            and earlier versions from a ``.aux.xml`` file, which is written next to it.
        scale: The factor from a stored value to the value that a GIS displays.
    """

    def __init__(
        self, path: Path, source: TiffReader, nodata: int, classes: Classes | None = None, scale: float = 1
    ) -> None:
        photometric = "palette" if classes else "minisblack"
        super().__init__(
            path, source, count=1, nodata=nodata, photometric=photometric, compress="zstd", zstd_level=1
        )
        self._classes = classes
        with self._wrap_errors():
            if classes:
                self._dataset.write_colormap(1, dict(enumerate(classes.colors)))
            if scale != 1:
                self._dataset.scales = [scale]

    def _finish_file(self) -> None:
        with TemporaryDirectory(dir=self.path.parent) as directory:
            temporary_path = self.path.rename(Path(directory, "windows.tif"))
            self._write_class_metadata(temporary_path)
            rasterio.shutil.copy(
                temporary_path.absolute(),
                self.path.absolute(),
                driver="COG",
                blocksize=BLOCK_SIZE,
                bigtiff="if_safer",
                compress="deflate",
                level=3,
                resampling="nearest" if self._classes else "average",
                num_threads="all_cpus",
            )
        self._write_class_metadata(self.path)

    def _write_class_metadata(self, raster_path: Path) -> None:
        if self._classes:
            Path(f"{raster_path}{METADATA_SUFFIX}").write_bytes(encode_class_metadata(self._classes))


def _get_georeference(dataset: Any) -> dict[str, Any]:
    control_points, control_point_crs = dataset.gcps
    if control_points:
        georeference = {"gcps": control_points, "crs": control_point_crs or rasterio.CRS()}
    else:
        georeference = {"crs": dataset.crs}
    if not dataset.transform.is_identity:
        georeference["transform"] = dataset.transform
    return georeference | {"rpcs": dataset.rpcs}
