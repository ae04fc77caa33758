"""The types of the settings of ``loss=video``. Their defaults and descriptions are in its YAML file."""

from dataclasses import dataclass
from typing import ClassVar

from uavseg.config import Config, LossSettings
from uavseg.config.constraints import NonNegativeFloat, PositiveInt, UnitInterval
from uavseg.structures import TaskType


@dataclass
class VideoLossSettings(LossSettings):
    """``loss=video``."""

    center: NonNegativeFloat
    box: NonNegativeFloat
    classification: NonNegativeFloat
    label_smoothing: UnitInterval
    patches_per_crop: PositiveInt
    single_frames: UnitInterval
    clutter: UnitInterval
    invert: UnitInterval

    TASK_TYPE: ClassVar[TaskType] = TaskType.DETECTION
    READS_VIDEOS: ClassVar[bool] = True
    AUGMENTATION_KEYS: ClassVar[dict[str, str]] = {"clutter": "clutter", "invert": "invert"}

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return the settings that only other recipes read."""
        augmentations = ("small_quantile", "vertical_flip", "rotate90", "distortion", "transforms")
        distractors = ("smudges", "specks", "stalks")
        return [
            "evaluation.boundary_tolerance",
            *(f"augmentation.{key}" for key in augmentations + distractors),
        ]


SCHEMAS = {"loss/video_schema": VideoLossSettings}
