"""Selects the frames of a source to label, and gives each a split and a unique name."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from uavseg.data.annotations.path_names import SPLITS
from uavseg.data.annotations.readers import read_annotations
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.data.clips import hash_file
from uavseg.errors import UserError
from uavseg.labeling.splits import assign_splits


def select_frames(
    root: Path,
    box_format: str,
    report: AnnotationReport,
    *,
    output_directory: Path | None = None,
    frame_stride: int = 1,
    classes: Sequence[str] = (),
    resplit: bool = False,
    keep_splits: bool = False,
) -> dict[str, FrameAnnotation]:
    """Read a source, assign its splits, and name its frames.

    Args:
        root: The directory with the images or videos and their annotation files.
        box_format: A value of ``--format``, such as ``coco``.
        report: Receives warnings, skipped frames and the overlaps that remain between splits.
        output_directory: Is not read, even if it is below ``root``.
        frame_stride: Select every Nth frame of each sequence. Neither names nor splits depend on it.
        classes: The classes that are drones. Required if the boxes have several.
        resplit: Discard the source's splits, and split by recording.
        keep_splits: Keep the source's splits even where they share a recording.

    Returns:
        The frames by name, ``split/sequence/modality/stem``. An undeclared modality is ``?``.

    Raises:
        UserError: The options conflict, the source is malformed, or no frame remains.
    """
    if resplit and keep_splits:
        raise UserError(
            "--resplit discards the source's splits, and --keep-splits keeps them. Pass only one."
        )
    frames = read_annotations(root, box_format, report, classes=classes, excluded_directory=output_directory)
    assign_splits(frames, report, resplit=resplit, keep_splits=keep_splits)
    selected = {
        name: frame for name, frame in _assign_names(frames).items() if frame.position % frame_stride == 0
    }
    if not selected:
        raise UserError(f"--every {frame_stride} selects no frame of {root}. Pass a smaller number.")
    return _remove_duplicates(selected, report)


def _assign_names(frames: list[FrameAnnotation]) -> dict[str, FrameAnnotation]:
    """Name the frames. A name that is in use, in any letter case, gets a numeric suffix."""
    frames_by_name = {}
    used_paths: set[str] = set()
    # Moved frames come last, so that the others keep their names.
    for frame in sorted(frames, key=lambda frame: frame.moved_from is not None):
        directory = f"{frame.split}/{frame.sequence}"
        modalities = [frame.modality] if frame.modality else ["infrared", "visible"]
        for suffix in count(1):
            stem = frame.stem if suffix == 1 else f"{frame.stem}-{suffix}"
            paths = {f"{directory}/{modality}/{stem}".casefold() for modality in modalities}
            if used_paths.isdisjoint(paths):
                break
        used_paths |= paths
        frames_by_name[f"{directory}/{frame.modality or '?'}/{stem}"] = frame
    return frames_by_name


def _remove_duplicates(
    frames: dict[str, FrameAnnotation], report: AnnotationReport
) -> dict[str, FrameAnnotation]:
    """Skip each frame whose image or video file has an exact copy in an earlier split."""
    get_file_size = cache(lambda path: path.stat().st_size)
    get_file_hash = cache(hash_file)
    candidate_groups: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for name, frame in frames.items():
        with suppress(OSError):  # An unreadable file is reported when it is decoded.
            candidate_groups[get_file_size(frame.source), frame.frame_index].append(name)
    duplicates = set()
    for names in candidate_groups.values():
        # The source's split of a moved frame is part of its rank, so that a moved copy is skipped too.
        ranks = {
            name: (SPLITS.index(str(frames[name].split)), frames[name].moved_from or "") for name in names
        }
        if len(set(ranks.values())) == 1:
            continue
        first_ranks: dict[bytes, tuple[int, str]] = {}
        for name in sorted(names, key=ranks.__getitem__):
            first_rank = first_ranks.setdefault(get_file_hash(frames[name].source), ranks[name])
            if first_rank != ranks[name]:
                duplicates.add(name)
                report.add_skipped(frames[name], "another split has the same image")
    return {name: frame for name, frame in frames.items() if name not in duplicates}
