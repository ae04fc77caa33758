"""Reading the latest frame of a camera or network stream, with automatic reconnection."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import av
import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.io.tls import diagnose_certificate, get_tls_options
from uavseg.io.urls import parse_camera_index, redact_url
from uavseg.io.video import (
    DEFAULT_FRAME_RATE,
    FrameConverter,
    get_frame_rate,
    get_sample_aspect_ratio,
    select_video_stream,
)
from uavseg.io.video_frame import VideoFrame

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = 1.0

type _LazyImage = Callable[[], np.ndarray]
"""Converts a frame to RGB when called, so that dropped frames are never converted."""


class _PendingFrame(NamedTuple):
    number: int
    seconds: float
    get_image: _LazyImage


class LiveSource:
    """A camera or network stream, read by a background thread that retains only the latest frame.

    Args:
        address: ``camera:N``, ``/dev/videoN`` or a stream URL.
        reconnect_timeout: Seconds to retry after a disconnection. A failure before the first frame is
            not retried.

    Attributes:
        name: The address without credentials, for messages and output names.
        frame_rate: Frames per second, as the source declares them. Valid after the first frame.
        sample_aspect_ratio: A pixel's width over its height. Valid after the first frame.
        received_count: The number of frames received, including dropped ones.
    """

    def __init__(self, address: str, reconnect_timeout: float) -> None:
        self.name = redact_url(address)
        self.reconnect_timeout = reconnect_timeout
        self.frame_rate = DEFAULT_FRAME_RATE
        self.sample_aspect_ratio = Fraction(1)
        self.received_count = 0
        self._address = address
        self._camera_index = parse_camera_index(address)
        self._first_frame_time = 0.0
        self._last_frame_time = 0.0
        self._latest_frame: _PendingFrame | None = None
        self._error: Exception | None = None
        self._condition = threading.Condition()
        self._stop_event = threading.Event()

    def read_frames(self) -> Generator[VideoFrame]:
        """Yield the latest frame on each iteration. Frames are numbered and timed on arrival.

        Raises:
            UserError: If the source cannot be opened, or does not reconnect within ``reconnect_timeout``.
        """
        reader_thread = threading.Thread(target=self._run_reader, daemon=True)
        reader_thread.start()
        try:
            while True:
                frame = self._wait_for_frame()
                yield VideoFrame(frame.number, frame.seconds, frame.get_image())
        finally:
            self._stop_event.set()
            reader_thread.join(TIMEOUT_SECONDS)

    def _wait_for_frame(self) -> _PendingFrame:
        with self._condition:
            while self._latest_frame is None:
                if self._error is not None:
                    raise self._error
                # On Windows, Ctrl-C does not interrupt a wait without a timeout.
                self._condition.wait(timeout=0.5)
            frame = self._latest_frame
            self._latest_frame = None
        return frame

    def _run_reader(self) -> None:
        try:
            self._read_with_retries()
        except Exception as error:
            with self._condition:
                self._error = error
                self._condition.notify()

    def _read_with_retries(self) -> None:
        while not self._stop_event.is_set():
            previous_count = self.received_count
            cause = self._read_connection()
            if self._stop_event.is_set():
                return
            if not self.received_count:
                raise self._make_connection_error(cause)
            if time.monotonic() - self._last_frame_time >= self.reconnect_timeout:
                raise UserError(
                    f"Stream {self.name} disconnected ({cause}) and did not reconnect within "
                    f"--reconnect={self.reconnect_timeout:g} seconds."
                )
            if self.received_count > previous_count:
                logger.info(
                    f"{self.name} was interrupted ({cause}). Retrying for {self.reconnect_timeout:g} seconds."
                )
            self._stop_event.wait(RETRY_SECONDS)

    def _read_connection(self) -> str:
        """Connect and publish frames until the connection ends, and return the cause."""
        images = self._read_stream() if self._camera_index is None else self._read_camera(self._camera_index)
        try:
            with closing(images):
                for get_image in images:
                    self._publish_frame(get_image)
                    if self._stop_event.is_set():
                        break
        except av.ExitError:
            return f"no data for {TIMEOUT_SECONDS:g} seconds"
        except av.FFmpegError as error:
            # str(error) would include the address, with its credentials.
            return error.strerror or type(error).__name__
        return "end of stream" if self.received_count else "no frames received"

    def _publish_frame(self, get_image: _LazyImage) -> None:
        self._last_frame_time = time.monotonic()
        if not self.received_count:
            self._first_frame_time = self._last_frame_time
        seconds = self._last_frame_time - self._first_frame_time
        with self._condition:
            self._latest_frame = _PendingFrame(self.received_count, seconds, get_image)
            self.received_count += 1
            self._condition.notify()

    def _read_stream(self) -> Generator[_LazyImage]:
        # RTSP over UDP loses packets, which corrupts the following frames.
        options = {"rtsp_transport": "tcp", **get_tls_options(self._address)}
        with av.open(self._address, options=options, timeout=TIMEOUT_SECONDS) as container:
            if container.duration and self._address.startswith("http"):
                raise UserError(f"{self.name} serves a recording, not a live stream. Download it first.")
            stream = select_video_stream(container)
            if stream is None:
                return
            self.frame_rate = get_frame_rate(stream)
            converter = FrameConverter(stream, self.name)
            for packet in container.demux(stream):
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    continue
                for frame in frames:
                    if not self.received_count:
                        self.sample_aspect_ratio = get_sample_aspect_ratio(stream, frame)
                    yield partial(converter.convert_frame, frame)

    def _read_camera(self, index: int) -> Generator[_LazyImage]:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        camera = cv2.VideoCapture(index)
        try:
            frame_rate = camera.get(cv2.CAP_PROP_FPS)
            if frame_rate > 0:
                self.frame_rate = Fraction(frame_rate)
            while (image := camera.read()[1]) is not None:
                yield partial(cv2.cvtColor, image, cv2.COLOR_BGR2RGB)
        finally:
            camera.release()

    def _make_connection_error(self, cause: str) -> UserError:
        """Create the error for a source that never delivered a frame."""
        if certificate_problem := diagnose_certificate(self._address, TIMEOUT_SECONDS):
            return UserError(f"{self.name} {certificate_problem}")
        if self._camera_index is None:
            next_step = "Check the address and the password, in which / ? # and @ must be percent-encoded."
        else:
            next_step = "Check that it is plugged in, that no other program is using it, and its permissions."
        return UserError(f"Cannot read video from {self.name} ({cause}). {next_step}")
