"""Counts the frames of a video, to pair them with the rows of its box file."""

from pathlib import Path

import av

from uavseg.errors import UserError
from uavseg.io.video import VideoReader


def count_video_frames(path: Path, expected_counts: range) -> int:
    """Return the number of frames of a video. It is decoded only if its packet count is unexpected.

    The count in the header can be an estimate from the duration, or include frames that an edit list hides.

    Args:
        path: The video file.
        expected_counts: The frame counts that fit the box file.

    Returns:
        The number of decoded frames. For a damaged video whose header states an expected count, that
        count, since its remaining frames still pair with their rows.

    Raises:
        UserError: The video does not open, or is damaged so that its length is unknown.
    """
    video = VideoReader(path)
    if (packet_count := _count_packets(video)) and packet_count in expected_counts:
        return packet_count
    frame_count = max(frame.number for frame in video.read_frames()) + 1
    if not video.error_message or frame_count >= expected_counts.start:
        return frame_count
    if video.frame_count and video.frame_count in expected_counts:
        return video.frame_count
    raise UserError(video.error_message)


def _count_packets(video: VideoReader) -> int | None:
    """Count the displayed packets, from the container's index if it is complete. Return None on an error."""
    try:
        with video.open_stream() as (container, stream):
            if 0 < stream.frames == len(stream.index_entries):
                return sum(entry.size > 0 and not entry.is_discard for entry in stream.index_entries)
            return sum(packet.size > 0 and not packet.is_discard for packet in container.demux(stream))
    except av.FFmpegError:
        return None
