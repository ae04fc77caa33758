"""The rows of ``tracks.csv`` that the report page shows, and their totals."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from uavseg.io.manifest import OutputManifest, SourceResult
from uavseg.predict.records import TRACKS_FILE, parse_rows
from uavseg.structures import DRONE_CLASS_NAME

MAX_LISTED_TRACKS = 100


class TrackRow(NamedTuple):
    """The first columns of ``tracks.csv``, with the source's label unescaped."""

    source: str
    id: int
    class_name: str
    score: float
    first_seconds: float
    last_seconds: float
    frame_count: int
    drone_frame_count: int


class TrackTable(NamedTuple):
    """The tracks of several sources.

    Attributes:
        track_count: The number of tracks.
        drone_track_count: The number of those that were reported as a drone in any frame.
        rows: Up to ``MAX_LISTED_TRACKS`` tracks: drones first, and then by descending score.
    """

    track_count: int
    drone_track_count: int
    rows: list[TrackRow]


def summarize_tracks(manifest: OutputManifest, results: Iterable[SourceResult]) -> TrackTable:
    """Read the committed tracks of some sources, in bounded memory.

    Args:
        manifest: The manifest of the output directory.
        results: The sources.
    """
    track_count = 0
    drone_track_count = 0
    top_rows: list[TrackRow] = []
    for result in results if manifest.is_listed(TRACKS_FILE) else ():
        for chunk in manifest.read_records(TRACKS_FILE, result):
            rows = [_parse_row(result.label, cells) for cells in parse_rows(chunk)]
            track_count += len(rows)
            drone_track_count += sum(row.drone_frame_count > 0 for row in rows)
            top_rows = heapq.nlargest(MAX_LISTED_TRACKS, top_rows + rows, key=_get_priority)
    return TrackTable(track_count, drone_track_count, top_rows)


def _parse_row(label: str, cells: list[str]) -> TrackRow:
    _, track_id, class_name, score, first_time, last_time, frames, drone_frames, *_ = cells
    times = float(first_time), float(last_time)
    return TrackRow(label, int(track_id), class_name, float(score), *times, int(frames), int(drone_frames))


def _get_priority(row: TrackRow) -> tuple[bool, bool, float]:
    return row.class_name == DRONE_CLASS_NAME, row.drone_frame_count > 0, row.score
