"""Decodes the frames of a source, and encodes the images and masks of the output."""

import io
import logging
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.errors import UserError
from uavseg.io.raster import open_image, read_image
from uavseg.io.video import VideoReader
from uavseg.utils.concurrency import submit_ahead

logger = logging.getLogger(__name__)

UNREADABLE_REASON = "it cannot be read"
_OUTPUT_SUFFIX_BY_COPIED_SUFFIX = {".jpg": ".jpg", ".jpeg": ".jpg", ".png": ".png"}
_JPEG_QUALITY = 95
_PNG_COMPRESS_LEVEL = 3


def decode_frames(
    frames: dict[str, FrameAnnotation], report: AnnotationReport
) -> Iterator[tuple[str, np.ndarray | None]]:
    """Decode frames, with one pass over each video.

    Args:
        frames: The frames by name. Those of one video are consecutive.
        report: Receives the frames that cannot be decoded.

    Yields:
        Each name with its (H, W, 3) uint8 RGB image, or with None if it cannot be decoded.
    """

    def get_video_path(name: str) -> Path | None:
        return None if frames[name].frame_index is None else frames[name].source

    for video_path, names in groupby(frames, get_video_path):
        if video_path:
            yield from _decode_video(video_path, {frames[name].position: name for name in names}, report)
            continue
        for name, future in submit_ahead(lambda name: read_image(frames[name].source), list(names)):
            try:
                yield name, future.result()
            except UserError as error:
                logger.info(str(error))
                report.add_skipped(frames[name], UNREADABLE_REASON)
                yield name, None


def _decode_video(
    path: Path, pending_names: dict[int, str], report: AnnotationReport
) -> Iterator[tuple[str, np.ndarray | None]]:
    """Yield the frames at the indices in ``pending_names``, and then None for each that the video lacks."""
    try:
        video = VideoReader(path)
        for video_frame in video.read_frames(pending_names):
            yield pending_names.pop(video_frame.number), video_frame.image
            if not pending_names:
                return
        error_message = video.error_message
    except UserError as error:
        error_message = str(error)
    if error_message:
        logger.info(error_message)
    reason = UNREADABLE_REASON if error_message else "the video ends before it"
    for index, name in pending_names.items():
        report.add_skipped(f"{path}, frame {index}", reason)
        yield name, None


def encode_image(frame: FrameAnnotation, image: np.ndarray) -> tuple[str, bytes]:
    """Encode a frame for the output directory.

    A JPEG or PNG file without EXIF rotation is copied. Other files become PNG, and video frames JPEG.

    Args:
        frame: The frame's annotation.
        image: Its decoded (H, W, 3) uint8 RGB image.

    Returns:
        The file suffix and the content.
    """
    if suffix := _OUTPUT_SUFFIX_BY_COPIED_SUFFIX.get(frame.source.suffix.lower()):
        with open_image(frame.source) as file:
            is_upright = file.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if is_upright:
            return suffix, frame.source.read_bytes()
    suffix, image_format = (".png", "PNG") if frame.frame_index is None else (".jpg", "JPEG")
    buffer = io.BytesIO()
    Image.fromarray(image).save(
        buffer, image_format, quality=_JPEG_QUALITY, compress_level=_PNG_COMPRESS_LEVEL
    )
    return suffix, buffer.getvalue()


def encode_mask(mask: np.ndarray) -> bytes:
    """Encode an (H, W) uint8 mask as a PNG file whose comment states that a model generated it."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", "Model-labelled: made from boxes by SAM2, with uavseg label")
    buffer = io.BytesIO()
    Image.fromarray(mask).save(buffer, "PNG", pnginfo=metadata, compress_level=_PNG_COMPRESS_LEVEL)
    return buffer.getvalue()
