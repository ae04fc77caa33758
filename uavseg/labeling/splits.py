"""Assigns a split to every frame, so that no recording is used for both training and scoring."""

from collections import Counter, defaultdict
from collections.abc import Callable

from uavseg.data.annotations.path_names import SPLITS
from uavseg.data.annotations.recordings import (
    find_certain_overlaps,
    find_possible_overlaps,
    infer_recordings,
    parse_anti_uav_recording,
    strip_clip_number,
)
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.still_images import parse_stem_prefix
from uavseg.data.annotations.structures import FrameAnnotation
from uavseg.utils.seed import derive_seed

_SPLIT_FRACTIONS = {"train": 0.7, "val": 0.15, "test": 0.15}
_SPLIT_FRACTIONS_WITHOUT_TEST = {"train": 0.85, "val": 0.15}


def assign_splits(
    frames: list[FrameAnnotation],
    report: AnnotationReport,
    *,
    resplit: bool = False,
    keep_splits: bool = False,
) -> None:
    """Set the split of every frame, and record in ``report.overlaps`` the remaining overlaps.

    Args:
        frames: All frames of the source, with the splits that it declares.
        report: Receives the messages.
        resplit: Discard the source's splits.
        keep_splits: Keep the source's splits even where they share a recording.
    """
    if resplit:
        for frame in frames:
            frame.split = None
    # Backgrounds are not a recording. As one, they could form a val split without any drone.
    backgrounds = [frame for frame in frames if frame.is_background]
    frames = [frame for frame in frames if not frame.is_background]
    if not any(frame.split for frame in frames):
        _split_frames(frames, _SPLIT_FRACTIONS, strip_clip_number, "The frames were split", report)
    else:
        _complete_source_splits(frames, report, keep_splits=keep_splits)
    _assign_backgrounds(backgrounds, frames, report)


def _complete_source_splits(
    frames: list[FrameAnnotation], report: AnnotationReport, *, keep_splits: bool
) -> None:
    """Add unassigned frames to train, merge shared recordings, and take a missing val split from train."""
    if unassigned := [frame for frame in frames if frame.split is None]:
        report.warnings.append(
            f"Added to train, since the source gives them no split: {summarize_items(unassigned)}."
        )
    for frame in unassigned:
        frame.split = "train"
    source_has_val = any(frame.split == "val" for frame in frames)
    if not keep_splits:
        _merge_shared_recordings(frames, report)
    if shared := find_possible_overlaps(frames):
        report.overlaps.append(
            f"By their names, the source's splits share recordings: {summarize_items(shared)}. "
            "If so, scores are too high."
        )
    train_frames = [frame for frame in frames if frame.split == "train"]
    if not train_frames:
        report.warnings.append("The source has no train split. To train on these frames, use --resplit.")
    elif not any(frame.split == "val" for frame in frames):
        cause = "That emptied the val split" if source_has_val else "The source has no val split"
        message_prefix = f"{cause}, so one was taken from train"
        _split_frames(
            train_frames, _SPLIT_FRACTIONS_WITHOUT_TEST, _get_coarse_recording, message_prefix, report
        )


def _get_coarse_recording(clip: str) -> str:
    return parse_anti_uav_recording(clip) or strip_clip_number(clip)


def _merge_shared_recordings(frames: list[FrameAnnotation], report: AnnotationReport) -> None:
    """Move all clips of each shared recording to the earliest of its splits."""
    shared = find_certain_overlaps(frames)
    recordings = infer_recordings(frame.clip for frame in frames)
    if not shared or len(set(recordings.values())) == 1:
        return
    # With one recording in train and val together, no disjoint val split exists, so val is kept.
    keep_val = len({recordings[frame.clip] for frame in frames if frame.split != "test"}) == 1
    moved_counts: Counter[str] = Counter()
    moved_recordings = []
    for name, members in shared.items():
        earliest_split = min((str(frame.split) for frame in members), key=SPLITS.index)
        moved = [
            frame
            for frame in members
            if frame.split != earliest_split and not (keep_val and frame.split == "val")
        ]
        for frame in moved:
            moved_counts[f"from {frame.split} to {earliest_split}"] += 1
            frame.moved_from = frame.split
            frame.split = earliest_split
        if moved:
            moved_recordings.append(name)
    if not moved_recordings:
        return
    moves = ", ".join(f"{count} {move}" for move, count in sorted(moved_counts.items()))
    report.warnings.append(
        f"The source's splits share recordings ({summarize_items(moved_recordings)}), so frames were moved: "
        f"{moves}. --keep-splits keeps the source's splits."
    )
    if any(frame.moved_from == "test" for frame in frames) and all(frame.split != "test" for frame in frames):
        report.warnings.append("No test frames remain. --resplit makes a test split by recording.")


def _assign_backgrounds(
    backgrounds: list[FrameAnnotation], frames: list[FrameAnnotation], report: AnnotationReport
) -> None:
    """Assign each background without a split to the split of its clip or stem prefix, or else to train."""
    if not backgrounds:
        return
    splits: dict[str, set[str]] = defaultdict(set)
    for frame in frames:
        for name in (frame.clip, parse_stem_prefix(frame.stem)):
            splits[name].add(str(frame.split))
    if unassigned := [frame for frame in backgrounds if frame.split is None]:
        for frame in unassigned:
            frame.split = min(splits.get(frame.clip, {"train"}), key=SPLITS.index)
        counts = _format_counts(Counter(str(frame.split) for frame in unassigned))
        report.warnings.append(
            f"Backgrounds without a split joined their recordings, or else train: {counts}."
        )
    shared = {
        frame.clip for frame in backgrounds if frame.clip in splits and frame.split not in splits[frame.clip]
    }
    if names := sorted(shared - {""}):
        report.overlaps.append(
            f"By their names, backgrounds share recordings with another split: {summarize_items(names)}. "
            "If so, scores are too high."
        )


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} in {split}" for split, count in counts.items())


def _split_frames(
    frames: list[FrameAnnotation],
    fractions: dict[str, float],
    get_recording: Callable[[str], str],
    message_prefix: str,
    report: AnnotationReport,
) -> None:
    """Split by the coarsest unit that gives two groups: recording, clip, or frame position.

    Args:
        frames: The frames to split.
        fractions: The target fraction of frames in each split.
        get_recording: Maps a clip name to its recording.
        message_prefix: The start of the message.
        report: Receives the message.
    """
    for unit, get_group in (("recording", get_recording), ("clip", str)):
        group_sizes = Counter(get_group(frame.clip) for frame in frames)
        if len(group_sizes) <= 1:
            continue
        group_splits = _distribute_groups(group_sizes, fractions)
        for frame in frames:
            frame.split = group_splits[get_group(frame.clip)]
        report.warnings.append(
            f"{message_prefix} by {unit}: {_format_counts(Counter(group_splits.values()))}."
        )
        if shared := find_possible_overlaps(frames):
            report.overlaps.append(
                f"By their names, clips in different splits share recordings: {summarize_items(shared)}. "
                "If so, scores are too high."
            )
        ungrouped_count = sum(
            frame.clip_origin == "prefix" and group_sizes[get_group(frame.clip)] == 1 for frame in frames
        )
        if ungrouped_count > len(frames) / 2:
            report.overlaps.append(
                f"{message_prefix} image by image, as the file names show no recordings. "
                "If images show the same scene, scores are too high."
            )
        return
    _split_by_position(frames, fractions, message_prefix, report)


def _split_by_position(
    frames: list[FrameAnnotation], fractions: dict[str, float], message_prefix: str, report: AnnotationReport
) -> None:
    """Split one clip into consecutive ranges, with train first. Train gets at least one position."""
    # The infrared and visible frames of one instant have the same position, and so the same split.
    positions = sorted({frame.position for frame in frames})
    position_count = len(positions)
    held_out_splits: dict[int, str] = {}
    for split in reversed(list(fractions)[1:position_count]):
        for _ in range(max(1, round(fractions[split] * position_count))):
            held_out_splits[positions.pop()] = split
    for frame in frames:
        frame.split = held_out_splits.get(frame.position, "train")
    report.warnings.append(
        f"{message_prefix} by frame position. A directory for each recording keeps recordings apart."
    )
    if held_out_splits:
        report.overlaps.append(
            f"{message_prefix} into consecutive stretches, as their names show only one recording. "
            "If they are of one scene, scores will be too high."
        )


def _distribute_groups(group_sizes: Counter[str], fractions: dict[str, float]) -> dict[str, str]:
    """Assign each group, largest first, to the split with the largest deficit of frames.

    With fewer groups than splits, only the first splits are used. No used split remains empty.
    """
    frame_count = group_sizes.total()
    used_splits = list(fractions)[: len(group_sizes)]
    deficits = {split: fractions[split] * frame_count for split in used_splits}
    group_splits: dict[str, str] = {}
    empty_splits = used_splits
    for group in sorted(group_sizes, key=lambda group: (-group_sizes[group], derive_seed("split", group))):
        remaining_count = len(group_sizes) - len(group_splits)
        candidates = empty_splits if len(empty_splits) == remaining_count else used_splits
        split = max(candidates, key=deficits.__getitem__)
        group_splits[group] = split
        deficits[split] -= group_sizes[group]
        empty_splits = [other for other in empty_splits if other != split]
    return group_splits
