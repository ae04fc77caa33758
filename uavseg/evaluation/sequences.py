"""``uavseg eval --dataset antiuav``: detection and tracking on sequences with a box for each frame."""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from uavseg.data.annotations.antiuav import ANTIUAV_LAYOUT
from uavseg.data.annotations.recordings import find_certain_overlaps
from uavseg.data.annotations.report import AnnotationReport, summarize_items
from uavseg.data.annotations.structures import FrameAnnotation as FrameAnnotation
from uavseg.data.layouts.antiuav import find_videos
from uavseg.data.videos import VideoSample
from uavseg.errors import UserError
from uavseg.io.video_frame import VideoFrame
from uavseg.metrics.tracking import SequenceScores, aggregate_sequences
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.sequence import SequencePredictor, select_drone_boxes
from uavseg.runtime.zones import NO_ZONES, IgnoredZones
from uavseg.structures import TaskType
from uavseg.utils.concurrency import read_ahead
from uavseg.utils.console import show_progress

logger = logging.getLogger(__name__)


def score_sequences(
    segmenter: Segmenter, root: Path, split: str, zones: IgnoredZones = NO_ZONES
) -> dict[str, Any]:
    """Detect and track drones in each sequence of a split, and score the result.

    Args:
        segmenter: A detection model.
        root: A directory in the Anti-UAV layout.
        split: The name of the split. If no directory below ``root`` names a split, all sequences are scored.
        zones: The zones in which detections and true boxes are ignored.

    Returns:
        The result of ``aggregate_sequences``, with the ``protocol`` and the ``overlap`` messages.

    Raises:
        UserError: The model is not a detection model, the split has no usable box, or a video is damaged.
    """
    if segmenter.info.task is TaskType.SEGMENTATION:
        raise UserError(
            "--dataset antiuav scores boxes, but this model segments scenes. Use a drone detection model."
        )
    videos = _find_videos(root)
    annotations = [video.annotations[0] for video in videos]
    splits = sorted({annotation.split for annotation in annotations if annotation.split})
    if splits and split not in splits:
        raise UserError(f"{root} has no '{split}' split, only: {', '.join(splits)}. Choose one with --split.")

    metrics = {}
    for video in videos:
        if splits and video.annotations[0].split != split:
            continue
        with closing(read_ahead(video.read_frames())) as frames:
            progress = show_progress(frames, video.annotations[0].sequence, len(video.annotations))
            metric = score_sequence(SequencePredictor(segmenter), video, progress, zones)
        if metric.counts["images"]:
            metrics[video.name] = metric
        else:
            logger.info(f"Skipped {video.image}, because none of its boxes is usable.")
    if not metrics:
        raise UserError(f"No frame in {root} has a usable box. Check the annotation files.")
    protocol = {"dataset": "antiuav", "split": split if splits else "all", **segmenter.protocol}
    if zones:
        protocol["ignore"] = zones.to_json()
    return aggregate_sequences(metrics) | {
        "protocol": protocol,
        "overlap": _describe_overlaps(annotations, split),
    }


def score_sequence(
    predictor: SequencePredictor,
    video: VideoSample,
    frames: Iterable[VideoFrame],
    zones: IgnoredZones = NO_ZONES,
) -> SequenceScores:
    """Track and score one sequence. A frame whose drone has no usable box is tracked, but not scored.

    Args:
        predictor: A predictor that has seen no frame yet.
        video: The sequence. Only boxes of the class ``drone`` are targets.
        frames: Its frames in order. Some may be omitted.
        zones: The zones in which detections and true boxes are ignored.
    """
    metric = SequenceScores()
    for frame in frames:
        if frame.number == 0:
            zones.warn_if_outside_frame(frame.image.shape, video.image)
        detections = zones.filter_detections(predictor.detect_objects(frame.image, frame.seconds))
        tracks = predictor.tracker.update(
            detections.boxes, frame.seconds, frame.image.shape, detections.class_probabilities
        )
        if (boxes := video.get_drone_boxes(frame.number)) is not None:
            boxes = [boxes[index] for index in zones.find_outside_indices(boxes)]
            metric.update(
                select_drone_boxes(detections, predictor.segmenter.info), tracks, boxes, frame.seconds
            )
        else:
            metric.skip_frame(frame.seconds)
    return metric


def _find_videos(root: Path) -> list[VideoSample]:
    notes = AnnotationReport()
    videos = find_videos(root, notes) if root.is_dir() else []
    for line in notes.format_messages():
        logger.info(line)
    if not videos:
        raise UserError(f"{root} contains no sequence with boxes. Set --root to {ANTIUAV_LAYOUT}.")
    return videos


def _describe_overlaps(annotations: list[FrameAnnotation], split: str) -> list[str]:
    """Return a message on the recordings that occur in ``split`` and in another split, if there are any."""
    overlaps = find_certain_overlaps([annotation for annotation in annotations if annotation.split])
    names = [name for name, members in overlaps.items() if any(member.split == split for member in members)]
    if split == "train" or not names:
        return []
    return [
        f"By their names, the {split} split shares recordings with another split: {summarize_items(names)}. "
        "Scores are too high for a model that was trained or tuned on them."
    ]
