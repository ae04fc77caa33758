"""Formatting a training time, and proposing a shorter budget."""

import math

from uavseg.config import Config

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
SHORTER_RUN_SECONDS = 12 * HOUR
# Below this fraction of the steps, smaller batches are a better use of the time than fewer steps.
MIN_STEP_FRACTION = 0.1
# The values of conf/budget/quick.yaml.
SHORTER_BATCH = 8
SHORTER_CROP = 256


def format_duration(seconds: float) -> str:
    """Format a duration in the largest unit that keeps two significant digits."""
    if seconds >= 3 * DAY:
        return f"{seconds / DAY:.1f} days"
    if seconds >= 90 * MINUTE:
        return f"{seconds / HOUR:.1f} h"
    if seconds >= 90:
        return f"{round(seconds / MINUTE)} min"
    return f"{max(1, round(seconds))} s"


def describe_shorter_run(config: Config, seconds: float) -> str | None:
    """Return a sentence with the overrides of a shorter run, or None if the run takes at most a day.

    Args:
        config: The run's settings.
        seconds: The time of all its ``budget.steps`` on this device.
    """
    if seconds <= DAY:
        return None
    budget = config.budget
    step_seconds = seconds / budget.steps
    overrides = []
    if SHORTER_RUN_SECONDS / seconds < MIN_STEP_FRACTION:
        world_size = config.trainer.world_size
        batch = min(budget.batch, world_size * max(2, math.ceil(SHORTER_BATCH / world_size)))
        # A stretched frame is trained and predicted at one size.
        crop = budget.crop if config.evaluation.feed == "stretched" else min(budget.crop, SHORTER_CROP)
        step_seconds *= batch / budget.batch * (crop / budget.crop) ** 2
        if batch != budget.batch:
            overrides.append(f"budget.batch={batch}")
        if crop != budget.crop:
            overrides.append(f"budget.crop={crop}")
    step_count = min(budget.steps, max(1, int(float(f"{SHORTER_RUN_SECONDS / step_seconds:.2g}"))))
    overrides.insert(0, f"budget.steps={step_count}")
    if budget.epochs is not None:
        overrides.append("in place of budget.epochs")
    return (
        f"This run takes over a day on this device. With {' '.join(overrides)} "
        f"it takes about {format_duration(step_count * step_seconds)}, and is expected to score lower."
    )
