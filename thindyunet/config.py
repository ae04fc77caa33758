"""The types of ThinDyUNet's settings. Their defaults and descriptions are in ``uavseg.conf``."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Interval

from uavseg.config import Config, LossSettings, ScheduleSettings, require
from uavseg.config.constraints import NonNegativeFloat, NonNegativeInt, PositiveInt
from uavseg.structures import TaskType


@dataclass
class DroneLossSettings(LossSettings):
    """``loss=dice``."""

    dice: NonNegativeFloat
    cross_entropy: NonNegativeFloat

    TASK_TYPE: ClassVar[TaskType] = TaskType.DETECTION
    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ("schedule",)

    def __post_init__(self) -> None:
        require(self.dice > 0 or self.cross_entropy > 0, "loss.dice and loss.cross_entropy are both 0")

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return the settings that only scene segmentation reads."""
        return ["evaluation.boundary_tolerance", "augmentation.small_quantile"]


@dataclass
class PlateauScheduleSettings(ScheduleSettings):
    """``schedule=plateau``."""

    cosine: bool
    validations: int
    factor: Annotated[float, Interval(gt=0, lt=1)]
    patience: NonNegativeInt
    cooldown: NonNegativeInt
    stop_patience: PositiveInt
    stop_margin: NonNegativeFloat

    def __post_init__(self) -> None:
        require(
            not self.warmup, f"schedule=plateau has one stage, so schedule.warmup={self.warmup} must be 0"
        )


SCHEMAS = {"loss/dice_schema": DroneLossSettings, "schedule/plateau_schema": PlateauScheduleSettings}
