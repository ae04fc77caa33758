"""Writing overlay videos."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
from av.container import OutputContainer

_MIN_TICKS_PER_SECOND = 10_000
_BT601 = 6
# Without look-ahead, the encoder buffers a few frames instead of dozens.
_H264_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}


class VideoWriter:
    """A variable-frame-rate H.264 encoder. The video has the first frame's size, padded to even numbers.

    Args:
        container: The open output container.
        rate: The nominal frames per second.
        aspect_ratio: A pixel's width over its height.

    Attributes:
        frame_count: The number of frames written.
    """

    def __init__(self, container: OutputContainer, rate: Fraction, aspect_ratio: Fraction) -> None:
        self.frame_count = 0
        self._container = container
        self._aspect_ratio = aspect_ratio
        self._frame_rate = rate.limit_denominator(1001)
        # With a multiple of the numerator, the nominal frame duration is a whole number of ticks.
        numerator = self._frame_rate.numerator
        self._time_base = Fraction(1, math.ceil(_MIN_TICKS_PER_SECOND / numerator) * numerator)
        self._stream: av.VideoStream | None = None
        self._last_pts = -1

    def write_frame(self, image: np.ndarray, seconds: float) -> None:
        """Encode a frame.

        Args:
            image: H×W×3 uint8 RGB.
            seconds: Its presentation time. It is delayed if necessary to follow the previous frame.
        """
        height, width = image.shape[:2]
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._stream is None:
            self._stream = self._add_stream(*image.shape[:2])
        self._last_pts = max(self._last_pts + 1, round(seconds / self._time_base))
        frame = av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), format="rgb24")
        frame.pts = self._last_pts
        frame.time_base = self._time_base
        self._encode_frame(frame)
        self.frame_count += 1

    def flush(self) -> None:
        """Write the frames that the encoder has buffered. No frame may be written afterwards."""
        self._encode_frame(None)

    def _add_stream(self, height: int, width: int) -> av.VideoStream:
        stream = self._container.add_stream("h264", self._frame_rate, _H264_OPTIONS)
        codec = stream.codec_context
        codec.height = height
        codec.width = width
        codec.sample_aspect_ratio = self._aspect_ratio
        codec.pix_fmt = "yuv420p"
        codec.colorspace = _BT601
        codec.time_base = self._time_base
        return stream

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        if self._stream is None:
            return
        for packet in self._stream.encode(frame):
            packet.duration = round(1 / (self._frame_rate * self._time_base))
            self._container.mux(packet)


@contextmanager
def write_video(path: Path, rate: Fraction, aspect_ratio: Fraction = Fraction(1)) -> Iterator[VideoWriter]:
    """Yield a writer of an MP4 file, and verify afterwards that all frames read back.

    Args:
        path: The file to create.
        rate: The nominal frames per second.
        aspect_ratio: A pixel's width over its height.

    Raises:
        OSError: If the file has fewer frames than were written.
    """
    with av.open(str(path.absolute()), "w") as container:
        writer = VideoWriter(container, rate, aspect_ratio)
        yield writer
        writer.flush()
    _check_frame_count(path, writer.frame_count)


@contextmanager
def stream_video(
    write: Callable[[bytes], None], rate: Fraction, aspect_ratio: Fraction
) -> Iterator[VideoWriter]:
    """Yield a writer of a fragmented MP4, whose output is a playable video after every frame.

    Args:
        write: Receives the encoded bytes, in order.
        rate: The nominal frames per second.
        aspect_ratio: A pixel's width over its height.
    """
    options = {"movflags": "empty_moov+frag_every_frame", "flush_packets": "1"}
    with av.open(SimpleNamespace(write=write), "w", format="mp4", options=options) as container:
        writer = VideoWriter(container, rate, aspect_ratio)
        try:
            yield writer
        finally:
            writer.flush()


def defragment_video(source: Path, target: Path) -> None:
    """Remux a fragmented MP4 as an unfragmented one, in which every player can seek.

    Args:
        source: The output of :func:`stream_video`.
        target: The file to create.

    Raises:
        OSError: If ``target`` has fewer frames than were copied.
    """
    frame_count = 0
    with av.open(str(source.absolute())) as fragmented, av.open(str(target.absolute()), "w") as container:
        stream = container.add_stream_from_template(fragmented.streams.video[0])
        for packet in fragmented.demux():
            if packet.size:
                packet.stream = stream
                container.mux(packet)
                frame_count += 1
    _check_frame_count(target, frame_count)


def _check_frame_count(path: Path, expected_count: int) -> None:
    actual_count = 0
    with suppress(av.FFmpegError), av.open(str(path.absolute())) as container:
        actual_count = sum(1 for packet in container.demux() if packet.size and not packet.is_corrupt)
    if actual_count != expected_count:
        raise OSError(errno.EIO, f"Only {actual_count} of its {expected_count} frames read back", str(path))
