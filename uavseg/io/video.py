"""Reading video files frame by frame, as upright 8-bit RGB."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorRange, VideoReformatter

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.io.video_frame import VideoFrame

DEFAULT_FRAME_RATE = Fraction(25)
"""The frames per second assumed for a source that declares none."""
_END_TOLERANCE_FRAMES = 3
_THUMBNAIL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
# Matrix coefficients, numbered as in ITU-T H.273.
_BT709 = 1
_UNSPECIFIED = 2
_RESERVED = 3
_BT601 = 6
_YCGCO = 8
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)


class VideoReader:
    """A video file. The constructor reads only the header, and raises ``UserError`` if it is unreadable.

    Args:
        path: The file. It is opened again for each pass over its frames.

    Attributes:
        frame_rate: Frames per second; the average if the frame rate is variable.
        frame_count: The number of frames in the header, or an estimate from the duration, or None.
        error_message: An error message if the latest complete pass lost frames, otherwise None.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self.error_message: str | None = None
        with self.open_stream() as (container, stream):
            self.frame_rate = get_frame_rate(stream)
            self._duration = (container.duration or 0) / av.time_base
            self.frame_count = stream.frames or round(self._duration * self.frame_rate) or None

    @cached_property
    def sample_aspect_ratio(self) -> Fraction:
        """A pixel's width over its height in the upright frames. Decodes the first frame for its rotation."""
        with self.open_stream() as (container, stream):
            frame = next(filter(None, self._decode_frames(container, stream)), None)
            return get_sample_aspect_ratio(stream, frame)

    def read_frames(self, frame_numbers: Container[int] | None = None) -> Iterator[VideoFrame]:
        """Yield frames in display order. A corrupt or truncated file yields its decodable frames.

        Args:
            frame_numbers: The frames to yield, such as a set or a range, or None for all. The others are
                decoded, because later frames depend on them, but are not converted to RGB.

        Raises:
            UserError: If no frame can be decoded.
        """
        self.error_message = None
        start_time = None
        elapsed_seconds = 0.0
        with self.open_stream() as (container, stream):
            converter = FrameConverter(stream, str(self.path))
            # AVI stores no presentation timestamps, and those that FFmpeg infers are out of order.
            has_timestamps = container.format.name != "avi"
            for number, frame in enumerate(self._decode_frames(container, stream)):
                if frame is None:
                    continue
                if has_timestamps and frame.time is not None:
                    timestamp = frame.time
                else:
                    timestamp = float(number / self.frame_rate)
                if start_time is None:
                    start_time = timestamp
                if timestamp - start_time < elapsed_seconds:  # Timestamps restart in concatenated recordings.
                    start_time = timestamp - elapsed_seconds - 1 / self.frame_rate
                elapsed_seconds = timestamp - start_time
                if frame_numbers is None or number in frame_numbers:
                    yield VideoFrame(number, elapsed_seconds, converter.convert_frame(frame))
        if start_time is None:
            raise UserError(f"{self.path} holds no frame that can be decoded. Copy it again.")

    def _decode_frames(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame | None]:
        """Yield each frame, or None for one that fails to decode, so that later ones keep their numbers."""
        stream.codec_context.thread_type = "AUTO"
        end_time = 0.0
        is_corrupt = False
        try:
            # All streams are demuxed, because the header's duration includes audio and telemetry subtitles.
            for packet in container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if packet.size and timestamp is not None:
                    end_time = max(end_time, (timestamp + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream_index != stream.index:
                    continue
                is_corrupt |= packet.is_corrupt
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError:
                    is_corrupt = True
                    yield None
        except av.FFmpegError:
            is_corrupt = True
        if end_time and self._duration - end_time > _END_TOLERANCE_FRAMES / self.frame_rate:
            self.error_message = (
                f"{self.path} is truncated at {end_time:.1f} s of {self._duration:.1f} s. Copy it again."
            )
        elif is_corrupt:
            self.error_message = f"{self.path} has damaged frames, which were skipped. Copy it again."

    @contextmanager
    def open_stream(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        """Open the file, and yield it with the stream of :func:`select_video_stream`."""
        try:
            # FFmpeg would parse a relative path that contains a colon as a URL.
            container = av.open(str(self.path.absolute()))
        except av.FFmpegError as error:
            raise UserError(
                f"{self.path} is not a readable video ({error.strerror}). Copy it again; an MP4 or MOV "
                "whose recording was interrupted lacks its index, and needs a repair tool."
            ) from error
        with container:
            stream = select_video_stream(container)
            if stream is None:
                raise UserError(f"{self.path} has no video track that can be decoded. Convert it to H.264.")
            yield container, stream


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the first decodable video stream that is not a thumbnail, or None."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & _THUMBNAIL_DISPOSITIONS
    ]
    return min(streams, key=_is_still_image, default=None)


def _is_still_image(stream: av.VideoStream) -> bool:
    """Return whether a stream has a single frame, which identifies a thumbnail that is not flagged."""
    if stream.frames:
        return stream.frames == 1
    # Matroska stores no frame count, but tags each stream with its duration as HH:MM:SS.
    duration = re.fullmatch(r"00:00:([0-9]+\.[0-9]+)", stream.metadata.get("DURATION", ""))
    return duration is not None and float(duration[1]) * get_frame_rate(stream) < 1.5


def get_frame_rate(stream: av.VideoStream) -> Fraction:
    """Return a stream's average frames per second, or else FFmpeg's estimate, or else the default."""
    rate = stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE
    return Fraction(rate.numerator, rate.denominator)


def get_sample_aspect_ratio(stream: av.VideoStream, frame: av.VideoFrame | None) -> Fraction:
    """Return a pixel's width over its height after rotation, or 1 if the stream declares none.

    Args:
        stream: The stream that declares the ratio.
        frame: Any of its frames, for the display rotation. None means no rotation.
    """
    stored_ratio = stream.sample_aspect_ratio
    ratio = Fraction(stored_ratio.numerator, stored_ratio.denominator) if stored_ratio else Fraction(1)
    is_transposed = frame is not None and round(frame.rotation / 90) % 2 == 1
    return 1 / ratio if is_transposed else ratio


def select_color_matrix(frame: av.VideoFrame, codec_name: str) -> int | None:
    """Select the YUV-to-RGB matrix of a frame that FFmpeg would convert incorrectly or not at all.

    FFmpeg assumes BT.601 for an untagged frame. Players assume BT.709 from 720p on, except in JPEG.

    Args:
        frame: The decoded frame.
        codec_name: FFmpeg's name of the stream's codec.

    Returns:
        The matrix's number in ITU-T H.273, or None if FFmpeg's default is correct.
    """
    if frame.format.is_rgb or len(frame.format.components) < 3:
        return None
    if frame.colorspace not in (_UNSPECIFIED, _RESERVED):
        return _YCGCO if frame.colorspace == _YCGCO else None
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) >= 720
    if is_hd and "jpeg" not in codec_name:
        return _BT709
    return _BT601 if frame.colorspace == _RESERVED else None


def _is_mirrored(frame: av.VideoFrame) -> bool:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False
    display_matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(display_matrix[:2, :2]) < 0)


class FrameConverter:
    """Converts the frames of one stream to RGB, with one scaling context.

    Args:
        stream: The stream that the frames are decoded from.
        source_name: The file or address to name in errors.
    """

    def __init__(self, stream: av.VideoStream, source_name: str) -> None:
        self._codec_name = stream.codec_context.name
        self._source_name = source_name
        self._reformatter = VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return H×W×3 uint8, rotated as in a player. Grayscale above 8 bits is contrast-stretched.

        Raises:
            UserError: If FFmpeg does not support the frame's pixel format or matrix.
        """
        try:
            pixels = self._convert_colors(frame)
        except (av.FFmpegError, OSError) as error:
            raise UserError(
                f"{self._source_name} has {frame.format.name} frames with matrix_coefficients="
                f"{frame.colorspace}, which cannot be converted to RGB ({error.strerror}). "
                "Export it as H.264 with BT.709 colors."
            ) from error
        if _is_mirrored(frame):
            # For a mirroring display matrix, FFmpeg reports the rotation that follows a vertical flip.
            pixels = pixels[::-1]
        return convert_to_rgb8(np.rot90(pixels, round(frame.rotation / 90)))

    def _convert_colors(self, frame: av.VideoFrame) -> np.ndarray:
        matrix = select_color_matrix(frame, self._codec_name)
        if matrix == _YCGCO:
            return self._convert_ycgco(frame)
        if matrix is not None:
            frame.colorspace = matrix
        pixel_format = "gray16le" if frame.format.name.startswith("gray1") else "rgb24"
        return self._reformatter.reformat(frame, format=pixel_format).to_ndarray()

    def _convert_ycgco(self, frame: av.VideoFrame) -> np.ndarray:
        """Apply the YCgCo matrix, which FFmpeg lacks. FFmpeg upsamples the planes and expands the range."""
        frame.colorspace = _UNSPECIFIED
        planes = self._reformatter.reformat(
            frame, format="yuv444p", src_color_range=frame.color_range, dst_color_range=ColorRange.JPEG
        ).to_ndarray()
        centered = planes.transpose(1, 2, 0) - np.array([0, 128, 128], np.float32)
        return (centered @ _YCGCO_TO_RGB.T).clip(0, 255).astype(np.uint8)
