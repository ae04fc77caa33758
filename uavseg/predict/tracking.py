"""Tracking one sequence, and writing its MOTChallenge file and its rows of ``tracks.csv``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from uavseg.io.manifest import OutputManifest
from uavseg.io.video_frame import VideoFrame
from uavseg.predict.jobs import PredictionJob
from uavseg.predict.records import RecordWriter
from uavseg.runtime.detections import Detections
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.sequence import create_tracker
from uavseg.runtime.tracks import TrackedBox, select_drone_tracks

type FrameTracker = Callable[[VideoFrame, Detections], list[TrackedBox]]
"""Tracks and records the detections of the next frame, and returns its tracks."""


@contextmanager
def open_tracker(
    manifest: OutputManifest,
    records: RecordWriter,
    job: PredictionJob,
    info: ModelInfo,
) -> Iterator[FrameTracker]:
    """Yield the tracker of a sequence. A track gets its row when it ends, or when the block is left.

    Args:
        manifest: The manifest of the output directory.
        records: The writer of ``tracks.csv``.
        job: The sequence's job, whose result has been begun.
        info: The model.
    """
    tracker = create_tracker(info)
    with _open_mot_file(manifest, job) as write_mot_lines:

        def track_frame(frame: VideoFrame, detections: Detections) -> list[TrackedBox]:
            boxes, class_probabilities = detections
            tracks = tracker.update(boxes, frame.seconds, frame.image.shape, class_probabilities)
            records.add_tracks(job.result, tracker.ended_tracks)
            if lines := format_mot_lines(frame.number, tracks):
                write_mot_lines(lines)
            return tracks

        try:
            yield track_frame
        finally:
            records.add_tracks(job.result, tracker.active_tracks)


def format_mot_lines(frame_index: int, tracks: list[TrackedBox]) -> bytes:
    """Format a frame's drone tracks as MOTChallenge results, whose frames and pixels count from 1.

    Args:
        frame_index: The zero-based index of the frame.
        tracks: Its tracks. The format has no class, so those of other classes are omitted.
    """
    lines = []
    for track in select_drone_tracks(tracks):
        x, y, width, height = track["box"][:4]
        values = (frame_index + 1, track["id"], x + 1, y + 1, width, height, track["score"], -1, -1, -1)
        lines.append(",".join(f"{value:.10g}" for value in values) + "\n")
    return "".join(lines).encode()


@contextmanager
def _open_mot_file(manifest: OutputManifest, job: PredictionJob) -> Iterator[Callable[[bytes], object]]:
    """Extend a first file at each commit, and stage one that replaces another. It may remain empty."""
    assert job.mot_path is not None
    if job.previous_result is None:
        manifest.append_to_file(job.result, job.mot_path, b"")
        yield partial(manifest.append_to_file, job.result, job.mot_path)
    else:
        with manifest.stage_file(job.result, job.mot_path) as staged_path, staged_path.open("wb") as file:
            yield file.write
