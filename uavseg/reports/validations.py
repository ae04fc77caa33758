"""The values that a run recorded at each validation, with their headings and units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from uavseg.utils.console import format_percent

STUDENT_MIOU = "miou"
DETECTION_F1 = "detection_f1"
# The heading of each metric of the built-in tasks, and whether it is shown in percent.
_TASK_METRICS = {
    "dice_loss": ("Dice loss", False),
    "drone_iou": ("Pooled drone IoU", True),
    DETECTION_F1: ("Detection F1", True),
    "threshold": ("Threshold", False),
}


@dataclass(frozen=True)
class ValidationSeries:
    """One metric over a run's validations.

    Attributes:
        name: The metric's display name.
        is_percent: Whether it is a fraction that is shown in percent.
        values: Its stored value by step, without the validations at which it is undefined.
    """

    name: str
    is_percent: bool
    values: dict[int, float]

    @property
    def heading(self) -> str:
        """The name, with the unit."""
        return f"{self.name} (%)" if self.is_percent else self.name

    @property
    def chart_title(self) -> str:
        """The heading, for a chart among those of training values."""
        return f"val: {self.heading}"

    def get_plot_value(self, step: int) -> float:
        """Return the value at ``step`` in the heading's unit, or NaN if there is none."""
        return self.values.get(step, math.nan) * (100 if self.is_percent else 1)

    def format_value(self, step: int) -> str:
        """Format the value at ``step`` in the heading's unit, or return a dash if there is none."""
        value = self.values.get(step)
        return format_percent(value) if self.is_percent or value is None else f"{value:g}"


def collect_validation_series(metrics: dict[str, Any]) -> dict[str, ValidationSeries]:
    """Return each head's mIoU and the task's own metrics by key, given the content of ``metrics.json``.

    A detection model has no mIoU here: a mean with the background's IoU would be mistaken for the drone's.
    """
    validations = metrics.get("validations", [])
    series = {}
    if "detection" not in metrics["val"]:
        head_values = _collect_values(validations, "miou")
        for head, values in head_values.items():
            key = STUDENT_MIOU if head == "student" else f"{STUDENT_MIOU}/{head}"
            name = "mIoU" if head == "student" else f"mIoU of {head.replace('_', ' ')}"
            series[key] = ValidationSeries(name, True, values)
    for key, values in _collect_values(validations, "figures").items():
        # The unit of a custom task's metric is unknown, so it is shown as stored.
        name, is_percent = _TASK_METRICS.get(key, (key, False))
        series[key] = ValidationSeries(name, is_percent, values)
    return series


def _collect_values(validations: Sequence[dict[str, Any]], group: str) -> dict[str, dict[int, float]]:
    """Return the defined values in one group of each validation, by name and then by step."""
    values_by_name: dict[str, dict[int, float]] = {}
    for validation in validations:
        for name, value in validation.get(group, {}).items():
            values = values_by_name.setdefault(name, {})
            if value is not None:
                values[validation["step"]] = value
    return values_by_name
