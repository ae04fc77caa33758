"""Infers from names which clips belong to one recording, and which recordings occur in several splits."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from uavseg.data.annotations.structures import FrameAnnotation

_CLIP_NUMBER = re.compile(r"_(\d+)(-\d+)?$")
_ANTI_UAV_NAME = re.compile(r"(.*?\d{8}_\d{6}_\d+)_\d+")
_SEGMENT_SUFFIX = re.compile(r".[_-](clip|part|seg|segment|split)$", re.IGNORECASE)
_SHORT_NUMBER = re.compile(r"[1-9]?\d")
_GENERIC_NAME = re.compile(
    r"(clip|day|dji|dsc|flight|frame|image|img|rec|recording|run|scene|seq|sequence|take|vid|video)?",
    re.IGNORECASE,
)
"""Names after which a number counts recordings or frames, not the clips of one recording."""


def strip_clip_number(clip: str) -> str:
    """Return a clip name without a trailing ``_N`` or ``_FIRST-LAST``."""
    return _CLIP_NUMBER.sub("", clip)


def parse_anti_uav_recording(clip: str) -> str | None:
    """Return 20190925_213001_1 for 20190925_213001_1_2, and None for names of another form."""
    match = _ANTI_UAV_NAME.match(clip)
    return match[1] if match else None


def infer_recordings(clips: Iterable[str], *, merge_short_numbers: bool = True) -> dict[str, str]:
    """Map each clip name to its recording. A serial number, as in V_BIRD_157, denotes a whole recording.

    Args:
        clips: All clip names of the source.
        merge_short_numbers: Whether flightA_1 and flightA_2 count as one recording.
    """
    recordings = {}
    matches_by_prefix: dict[str, list[re.Match[str]]] = defaultdict(list)
    for clip in set(clips):
        recordings[clip] = parse_anti_uav_recording(clip) or clip
        match = _CLIP_NUMBER.search(clip)
        if match and recordings[clip] == clip:
            matches_by_prefix[strip_clip_number(clip)].append(match)
    for name, matches in matches_by_prefix.items():
        is_segmented = _SEGMENT_SUFFIX.search(name) or all(match[2] for match in matches)
        is_short = all(_SHORT_NUMBER.fullmatch(match[1]) for match in matches)
        if is_segmented or (merge_short_numbers and is_short and not _GENERIC_NAME.fullmatch(name)):
            recordings |= {match.string: name for match in matches}
    return recordings


def _group_shared_frames(
    frames: list[FrameAnnotation], recordings: dict[str, str]
) -> dict[str, list[FrameAnnotation]]:
    """Return the frames of each recording that occurs in several splits, sorted by recording."""
    groups: dict[str, list[FrameAnnotation]] = defaultdict(list)
    for frame in frames:
        groups[recordings[frame.clip]].append(frame)
    return {name: groups[name] for name in sorted(groups) if len({frame.split for frame in groups[name]}) > 1}


def find_certain_overlaps(frames: list[FrameAnnotation]) -> dict[str, list[FrameAnnotation]]:
    """Return the shared recordings whose names are reliable enough to override the source's splits."""
    clips = {frame.clip for frame in frames}
    recordings = infer_recordings(clips)
    if len(set(recordings.values())) == 1:
        recordings = infer_recordings(clips, merge_short_numbers=False)
    shared = _group_shared_frames(frames, recordings)
    # Directories of still images that all recur across splits, such as day and night, are categories.
    has_categories = len(_group_shared_frames(frames, {clip: clip for clip in clips})) == len(clips)
    return {
        name: members
        for name, members in shared.items()
        if all(frame.clip_origin == "sequence" for frame in members)
        or parse_anti_uav_recording(members[0].clip)
        or (not has_categories and _are_whole_directories(members))
    }


def _are_whole_directories(frames: list[FrameAnnotation]) -> bool:
    """Return whether directories name the clips, and no split list divides one of them."""
    splits: dict[Path, str | None] = {}
    return all(
        frame.clip_origin == "directory"
        and splits.setdefault(frame.source.parent, frame.split) == frame.split
        for frame in frames
    )


def find_possible_overlaps(frames: list[FrameAnnotation]) -> list[str]:
    """Return the names of all recordings that may occur in several splits."""
    shared = _group_shared_frames(frames, infer_recordings(frame.clip for frame in frames))
    return [
        name or "numbered images"
        for name, members in shared.items()
        if not (_GENERIC_NAME.fullmatch(name) and _has_restarted_numbers(members))
    ]


def _has_restarted_numbers(frames: list[FrameAnnotation]) -> bool:
    """Return whether images of different splits share a stem, as when each split is numbered from 1."""
    splits: dict[str, str | None] = {}
    return any(
        frame.clip_origin == "prefix" and splits.setdefault(frame.stem, frame.split) != frame.split
        for frame in frames
    )
