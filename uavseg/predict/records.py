"""The record files ``areas.csv``, ``detections.jsonl`` and ``tracks.csv``, to which all sources add lines."""

import csv
import io
import json
from collections.abc import Iterable, Iterator

import numpy as np

from uavseg.io.gps import GpsPosition
from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tracks import TrackedBox, TrackSummary
from uavseg.structures import Box, TaskType
from uavseg.utils.files import escape_csv_formula

AREAS_FILE = "areas.csv"
AREAS_HEADER = b"source,frame,class,pixels,fraction,square_metres,latitude,longitude\n"
LEGACY_AREAS_HEADER = b"source,frame,class,pixels,fraction,square_metres\n"
DETECTIONS_FILE = "detections.jsonl"
TRACKS_FILE = "tracks.csv"
TRACKS_HEADER = b"source,id,class,score,first_time,last_time,frames,drone_frames,x,y,width,height\n"
_TIME_DECIMALS = 3


class RecordWriter:
    """Appends the class areas and the detections of each frame to the record files.

    Args:
        manifest: The manifest of the output directory.
        info: The model's metadata. Only a detection model writes ``detections.jsonl``.
    """

    def __init__(self, manifest: OutputManifest, info: ModelInfo) -> None:
        self._manifest = manifest
        self._has_detections = info.task is TaskType.DETECTION
        self._class_names = [escape_csv_formula(name) for name in info.classes.names]

    def open_files(self, *, has_tracks: bool = False) -> None:
        """Create, repair or upgrade the record files. Call this before anything is predicted.

        Args:
            has_tracks: Whether a source is to be tracked.

        Raises:
            UserError: A record file was edited, or was not written by uavseg.
        """
        self._manifest.open_records(AREAS_FILE, AREAS_HEADER)
        if LEGACY_AREAS_HEADER in self._manifest.read_records(AREAS_FILE, None):
            self._manifest.convert_records(AREAS_FILE, _add_position_columns)
        if self._has_detections or self._manifest.is_listed(DETECTIONS_FILE):
            self._manifest.open_records(DETECTIONS_FILE)
        if has_tracks or self._manifest.is_listed(TRACKS_FILE):
            self._manifest.open_records(TRACKS_FILE, TRACKS_HEADER)

    def add_frame(
        self,
        result: SourceResult,
        frame_index: int,
        pixel_counts: np.ndarray,
        boxes: list[Box],
        pixel_area: float | None = None,
        tracks: list[TrackedBox] | None = None,
        position: GpsPosition | None = None,
        seconds: float = 0.0,
    ) -> None:
        """Append the records of one frame.

        Args:
            result: The manifest entry of the frame's source.
            frame_index: The index in the source; 0 for an image.
            pixel_counts: The histogram of the mask. Fractions are of the pixels that have a class.
            boxes: The detections.
            pixel_area: The ground area of a pixel in square meters, if it is known.
            tracks: The tracks, for a frame of a sequence.
            position: The camera's position, if it is known.
            seconds: The time since the source's first frame.
        """
        class_counts = pixel_counts[: len(self._class_names)].tolist()
        total_count = max(sum(class_counts), 1)
        label = escape_csv_formula(result.label)
        coordinates = [f"{degrees:.8f}" for degrees in position] if position else ["", ""]
        rows = []
        for name, count in zip(self._class_names, class_counts, strict=True):
            area = "" if pixel_area is None else f"{count * pixel_area:.10g}"
            rows.append([label, frame_index, name, count, f"{count / total_count:.6g}", area, *coordinates])
        self._manifest.add_record(result, AREAS_FILE, _format_rows(rows))
        if self._has_detections:
            time = round(seconds, _TIME_DECIMALS)
            record = {"source": result.label, "frame": frame_index, "time": time, "boxes": boxes}
            if tracks is not None:
                record["tracks"] = tracks
            self._manifest.add_record(result, DETECTIONS_FILE, f"{json.dumps(record)}\n".encode())

    def add_tracks(self, result: SourceResult, tracks: list[TrackSummary]) -> None:
        """Append a row to ``tracks.csv`` for each track.

        Args:
            result: The manifest entry of the tracks' source.
            tracks: The tracks that have ended.
        """
        rows = [
            [
                escape_csv_formula(result.label),
                track.id,
                escape_csv_formula(track.class_name),
                track.score,
                round(track.first_seconds, _TIME_DECIMALS),
                round(track.last_seconds, _TIME_DECIMALS),
                track.frame_count,
                track.drone_frame_count,
                *track.box[:4],
            ]
            for track in tracks
        ]
        if rows:
            self._manifest.add_record(result, TRACKS_FILE, _format_rows(rows))


def parse_rows(lines: bytes) -> Iterator[list[str]]:
    """Iterate over the rows of complete lines of a CSV record file."""
    return csv.reader(io.StringIO(lines.decode(errors="surrogateescape"), newline=""))


def _format_rows(rows: Iterable[Iterable[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode(errors="surrogateescape")


def _add_position_columns(lines: bytes) -> bytes:
    if lines == LEGACY_AREAS_HEADER:
        return AREAS_HEADER
    return _format_rows([*row, "", ""] for row in parse_rows(lines))
