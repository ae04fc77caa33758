"""The scoring loop that ``uavseg eval``, validation and INT8 export share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uavseg.data.geo.files import contains_maps
from uavseg.data.index import DataIndex
from uavseg.errors import UserError
from uavseg.evaluation.frames import EvaluationFrame, read_split_frames
from uavseg.evaluation.summary import list_warnings
from uavseg.metrics.drones import PER_IMAGE_SIZE, DroneScores
from uavseg.metrics.scene import SceneScores
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.sequence import get_logits
from uavseg.runtime.video_detector import find_objects
from uavseg.structures import IGNORE_INDEX, Classes, TaskType
from uavseg.utils.console import show_progress


def score_frames(
    segmenter: Segmenter,
    frames: Iterable[EvaluationFrame],
    metrics: Sequence[SceneScores],
    cached_logits: dict[int, np.ndarray] | None = None,
) -> None:
    """Predict each frame, and add it to the metric of each output head.

    Args:
        segmenter: The model. With several heads, it concatenates their logits along the channel axis.
        frames: The frames to score. Those at another ground resolution are resampled for the network.
        metrics: One metric for each head, from :func:`build_metric`. They are updated in place.
        cached_logits: Logits that are already computed, by frame index. Entries are removed as they are used.
    """
    for frame in frames:
        frame_segmenter = segmenter.match_gsd(frame.gsd, frame.name)
        logits = cached_logits.pop(frame.index, None) if cached_logits else None
        if logits is None:
            logits = compute_logits(frame_segmenter, frame)
        for metric, head_logits in zip(metrics, np.split(logits, len(metrics), axis=-1), strict=True):
            _update_metric(metric, frame_segmenter, head_logits, frame)


def score_split(segmenter: Segmenter, index: DataIndex, split: str) -> dict[str, Any]:
    """Score a model on every frame of a split, at native resolution.

    Args:
        segmenter: The model.
        index: A dataset with the model's class names, in any order.
        split: The name of the split.

    Returns:
        The scores in the model's class order, the ``protocol`` that they were measured under, and the
        messages ``overlap`` and ``warnings``.

    Raises:
        UserError: The split does not exist, a file cannot be read, or the classes are not the model's.
    """
    info = segmenter.info
    frame_count = len(index.get_split(split))
    frames = read_split_frames(index, split, build_class_id_map(info.classes, index))
    metric = build_metric(info.task, _resolve_class_sets(info, index), info.boundary_tolerance)
    score_frames(segmenter, show_progress(frames, f"Scoring {split}", frame_count), [metric])
    scores = metric.compute()
    return scores | {
        "protocol": {"dataset": index.name, "split": split, **segmenter.protocol, **metric.protocol},
        "overlap": index.overlaps,
        "warnings": list_warnings(scores, split, segmenter.protocol),
    }


def build_metric(task: TaskType, classes: Classes, boundary_tolerance: float | None) -> SceneScores:
    """Return an empty metric for a task.

    Args:
        task: Segmentation gives ``SceneScores``, and detection gives ``DroneScores``.
        classes: The model's classes.
        boundary_tolerance: See ``SceneScores``. Detection has no boundary score.
    """
    if task is TaskType.SEGMENTATION:
        return SceneScores(classes, boundary_tolerance=boundary_tolerance)
    return DroneScores(classes)


def compute_logits(segmenter: Segmenter, frame: EvaluationFrame) -> np.ndarray:
    """Return a frame's h×w×C logits at the network's output stride.

    Args:
        segmenter: The model.
        frame: A detection model detects nothing on its ignored pixels.
    """
    if frame.history and segmenter.info.video is not None:
        objects = find_objects(segmenter.engine, segmenter.info, frame.history)
        return get_logits(segmenter, objects, frame.labels.shape)
    valid_mask = frame.labels != IGNORE_INDEX if segmenter.info.task is TaskType.DETECTION else None
    return segmenter.compute_logits(frame.image, valid_mask)


def infer_layout(root: Path, info: ModelInfo) -> str:
    """Return the name of the dataset layout to use when ``--dataset`` is not given.

    Args:
        root: The dataset's directory. If it has a ``classes.csv``, the layout is ``folder``, unless it
            has maps and the model was trained on ``geo``.
        info: Otherwise a detection model gives ``drones``, and any other the layout that it was trained on.
            A model that was trained on videos gives ``antiuav``, unless ``root`` has ``input/``.
    """
    if info.dataset == "geo" and contains_maps(root):
        return "geo"
    if info.dataset == "antiuav" and not (root / "input").is_dir():
        return "antiuav"
    if (root / "classes.csv").is_file():
        return "folder"
    return "drones" if info.task is TaskType.DETECTION else info.dataset


def build_class_id_map(model_classes: Classes, index: DataIndex) -> np.ndarray:
    """Return a 256-element uint8 lookup table from a dataset's class ids to a model's, matched by name.

    Args:
        model_classes: The model's classes.
        index: The dataset.

    Raises:
        UserError: The two sets of class names differ.
    """
    model_names = model_classes.names
    dataset_names = index.classes.names
    if set(dataset_names) != set(model_names):
        model_only = ", ".join(name for name in model_names if name not in dataset_names) or "none"
        dataset_only = ", ".join(name for name in dataset_names if name not in model_names) or "none"
        raise UserError(
            f"The classes in {index.root} differ from the model's. "
            f"Only in the model: {model_only}. Only in the data: {dataset_only}. "
            "Check --dataset and the spelling in classes.csv, or fine-tune with student.init=MODEL."
        )
    class_id_map = np.full(256, IGNORE_INDEX, np.uint8)
    class_id_map[: len(dataset_names)] = [model_names.index(name) for name in dataset_names]
    return class_id_map


def _update_metric(
    metric: SceneScores, segmenter: Segmenter, logits: np.ndarray, frame: EvaluationFrame
) -> None:
    """Decode one head's logits at the frame's resolution, and add the result to ``metric``."""
    frame_size = frame.labels.shape
    if not isinstance(metric, DroneScores):
        metric.update(segmenter.decode_mask(logits, frame_size), frame.labels)
        return
    prediction, blobs = segmenter.decode_mask_and_boxes(logits, frame_size)
    # The logits of a stretched frame are resized to the per-image size directly, not via the native size.
    logits_size = (PER_IMAGE_SIZE, PER_IMAGE_SIZE) if segmenter.info.feed == "stretched" else frame_size
    drone_logits = segmenter.upsample_logits(logits[..., 0], logits_size)
    metric.update(
        prediction, frame.labels, logits=drone_logits, blobs=blobs, boxes=frame.boxes, modality=frame.modality
    )


def _resolve_class_sets(info: ModelInfo, index: DataIndex) -> Classes:
    """Return the model's classes. A dataset of another layout overrides the class sets that it defines."""
    if index.name == info.dataset:
        return info.classes
    return replace(
        info.classes,
        unscored=index.classes.unscored or info.classes.unscored,
        small=index.classes.small or info.classes.small,
        rare=index.classes.rare or info.classes.rare,
    )
