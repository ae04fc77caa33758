"""The val score by which runs are ranked."""

from typing import Any

from uavseg.errors import UserError
from uavseg.structures import TaskType

DEFAULT_OBJECTIVE = "auto"
_SEGMENTATION_OBJECTIVES = ("miou", "mf1", "oa", "small_miou", "rare_miou", "boundary_f")
# Dotted keys below "val" in metrics.json, the default first. All are fractions, and higher is better.
OBJECTIVES = {
    TaskType.SEGMENTATION: _SEGMENTATION_OBJECTIVES,
    TaskType.DETECTION: (
        *("detection.f1", "detection.precision", "detection.recall"),
        *("pixels.iou", "pixels.dice", "per_image.iou", "per_image.dice"),
        *_SEGMENTATION_OBJECTIVES,
    ),
}


def resolve_objective(name: str, task: TaskType, option: str) -> str:
    """Return the key of a val score.

    Args:
        name: A key of ``OBJECTIVES``, or ``auto`` for the task's default.
        task: The task of the runs.
        option: The option that the error message names.

    Raises:
        UserError: Runs of this task have no such val score.
    """
    if name == DEFAULT_OBJECTIVE:
        return OBJECTIVES[task][0]
    if name not in OBJECTIVES[task]:
        raise UserError(
            f"{option}={name} is not a val score of these runs. Runs are ranked on val, never on test. "
            f"Choose from: {', '.join(OBJECTIVES[task])}."
        )
    return name


def get_default_objective(metrics: dict[str, Any]) -> str:
    """Return the key of the main val score, given the content of ``metrics.json``."""
    return OBJECTIVES[TaskType.DETECTION if "detection" in metrics["val"] else TaskType.SEGMENTATION][0]


def get_objective_value(metrics: dict[str, Any], name: str = DEFAULT_OBJECTIVE) -> float | None:
    """Return a val score, or None if it is undefined.

    Args:
        metrics: The content of ``metrics.json``.
        name: A key of ``OBJECTIVES``, or ``auto``.
    """
    if name == DEFAULT_OBJECTIVE:
        name = get_default_objective(metrics)
    *groups, score = name.split(".")
    scores = metrics["val"]
    for group in groups:
        scores = scores.get(group, {})
    value = scores.get(score)
    return None if value is None else float(value)
