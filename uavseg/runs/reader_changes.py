"""Detecting files that decode differently than in releases up to 0.2.0, which makes their runs stale."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, ImageOps

from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.index import DataIndex, Sample
from uavseg.data.labels import decode_labels
from uavseg.data.store import ArrayStore, EntryMetadata
from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.io.discovery import is_video
from uavseg.io.masks import read_mask_with_pillow
from uavseg.io.raster import is_deep_color, is_tiff, open_image, read_image
from uavseg.io.reader_hash import hash_reader_source
from uavseg.utils.concurrency import map_threads
from uavseg.utils.console import show_progress
from uavseg.utils.hashing import hash_json
from uavseg.utils.source import hash_modules

_JPEG_SUFFIXES = (".jpg", ".jpeg")
_TIFF_SUFFIXES = (".tif", ".tiff")

type _ArrayReader = Callable[[], tuple[np.ndarray, ...]]


def has_sample_decoding_changed(index: DataIndex, cache_dir: Path) -> bool:
    """Return whether any labeled sample now decodes to different pixels or labels.

    Args:
        index: The dataset.
        cache_dir: Where the result is cached by the dataset's content.
    """

    def compare_samples() -> tuple[np.ndarray, EntryMetadata]:
        samples = (sample for split in index.splits.values() for sample in split)
        candidates = [
            sample
            for sample in samples
            if sample.label_source is None
            and (sample.image.suffix.lower() not in _JPEG_SUFFIXES or _has_tiff_suffix(sample.mask))
        ]
        differences = map_threads(lambda sample: _is_sample_different(index, sample), candidates)
        is_different = any(show_progress(differences, "Comparing readers", len(candidates)))
        return np.empty(0, np.uint8), {"is_different": is_different}

    key = hash_json(
        "reader", compute_fingerprint(index, cache_dir), hash_reader_source(), hash_modules(__name__)
    )
    return ArrayStore(cache_dir).get_or_compute(key, compare_samples)[1]["is_different"]


def has_media_decoding_changed(paths: Iterable[Path]) -> bool:
    """Return whether any of these image or video files now decodes to different pixels."""
    return any(_is_video_different(path) if is_video(path) else _is_image_different(path) for path in paths)


def _is_sample_different(index: DataIndex, sample: Sample) -> bool:
    def read_released_sample() -> tuple[np.ndarray, ...]:
        labels = decode_labels(sample.mask, read_mask_with_pillow(sample.mask), index.coding)
        return _read_released_image(sample.image), labels

    if not _has_tiff_suffix(sample.mask) and _is_plain_image(sample.image):
        return False
    return _are_results_different(read_released_sample, lambda: index.read_sample(sample))


def _is_image_different(path: Path) -> bool:
    return not _is_plain_image(path) and _are_results_different(
        lambda: (_read_released_image(path),), lambda: (read_image(path),)
    )


def _is_video_different(path: Path) -> bool:
    """Return whether a different stream is selected, or a different color matrix converts its frames."""
    import av

    from uavseg.io.video import select_color_matrix, select_video_stream

    try:
        with av.open(str(path.absolute())) as container:
            stream = select_video_stream(container)
            if stream is None or stream.index != container.streams.video[0].index:
                return True
            frame = next(container.decode(stream), None)
            return frame is not None and select_color_matrix(frame, stream.codec_context.name) is not None
    except av.FFmpegError:
        return False


def _has_tiff_suffix(path: Path) -> bool:
    return path.suffix.lower() in _TIFF_SUFFIXES


def _is_plain_image(path: Path) -> bool:
    """Return whether the suffix or header alone proves that an image decodes as before, without no-data."""
    if path.suffix.lower() in _JPEG_SUFFIXES:
        return True
    try:
        if not is_tiff(path):
            with open_image(path) as image:
                return not image.has_transparency_data
        from uavseg.io.tiff import TiffReader

        with TiffReader(path) as reader, open_image(path) as image:
            return (
                (image.mode, reader.bands.color) in (("RGB", [1, 2, 3]), ("L", [1]))
                and reader.dtype == np.uint8
                and reader.dataset.count == len(reader.bands.color)
                and not (reader.may_have_nodata or reader.lossy_compression)
                and reader.palette is None
                and image.getexif().get(ExifTags.Base.Orientation, 1) == (reader.orientation or 1)
            )
    except UserError:
        return False


def _are_results_different(read_released: _ArrayReader, read_current: _ArrayReader) -> bool:
    """Compare the arrays of two readers. If both reject the file, their results are equal."""
    released = _try_read(read_released)
    current = _try_read(read_current)
    return len(released) != len(current) or not all(map(np.array_equal, released, current, strict=True))


def _try_read(read: _ArrayReader) -> tuple[np.ndarray, ...]:
    try:
        return read()
    except UserError:
        return ()


def _read_released_image(path: Path) -> np.ndarray:
    """Read an image like releases up to 0.2.0: with Pillow, or OpenCV for 16-bit color, ignoring no-data."""
    with open_image(path) as image:
        is_deep_tiff = 16 in getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
        if is_deep_color(image) or (is_deep_tiff and len(image.getbands()) > 1):
            pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            if pixels is None:
                raise ValueError("it is truncated or damaged")
            return convert_to_rgb8(pixels[..., ::-1])
        ImageOps.exif_transpose(image, in_place=True)
        is_native = image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I")
        return convert_to_rgb8(np.array(image if is_native else image.convert("RGBA")))
