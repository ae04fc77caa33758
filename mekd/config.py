"""The types of MEKD's settings. Their defaults and descriptions are in the YAML files of ``uavseg.conf``."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, ClassVar

from annotated_types import Gt

from uavseg.config import Config, LossSettings, ScheduleSettings, require
from uavseg.config.constraints import NonNegativeFloat, PositiveFloat, PositiveInt, UnitInterval


@dataclass
class PriorSettings:
    """``loss.priors``: the density target and the hard regions (Eqs. 18 to 20)."""

    dilation: PositiveInt
    entropy_windows: list[PositiveInt]
    clip_quantile: UnitInterval
    clip_floor: float

    def __post_init__(self) -> None:
        require(self.dilation % 2 == 1, f"loss.priors.dilation={self.dilation} must be odd")
        require(
            all(size % 2 == 1 for size in self.entropy_windows),
            f"loss.priors.entropy_windows={self.entropy_windows} must all be odd",
        )


@dataclass
class ExpertLossSettings:
    """``loss.experts``: the losses that train the experts (Eqs. 11 to 13, 24 and 42)."""

    semantic: float
    spatial: float
    density: float
    prototype: float
    prototype_momentum: float
    prototype_min_pixels: int
    prototype_temperature: PositiveFloat


@dataclass
class DistillationSettings:
    """``loss.distill``: routing, gates and the distillation terms (Eqs. 25 to 43)."""

    logit: NonNegativeFloat
    feature: NonNegativeFloat
    boundary: NonNegativeFloat
    routing: NonNegativeFloat
    temperature: PositiveFloat
    routing_temperature: PositiveFloat
    hard_regions: bool
    hard_region_emphasis: NonNegativeFloat
    gates: bool
    consistency_temperature: PositiveFloat
    confidence_temperature: PositiveFloat
    threshold_quantile: UnitInterval
    threshold_momentum: NonNegativeFloat
    normalize_adapters: bool = False


@dataclass
class SupervisedLossSettings(LossSettings):
    """``loss=supervised`` (Eqs. 6 and 7)."""

    cross_entropy: NonNegativeFloat
    dice: NonNegativeFloat
    class_smoothing: Annotated[float, Gt(1)]


@dataclass
class MEKDLossSettings(SupervisedLossSettings):
    """``loss=mekd``."""

    experts: ExpertLossSettings
    priors: PriorSettings
    distill: DistillationSettings

    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ("expert", "schedule")

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return ``loss.distill`` if the experts are dropped after the warm-up."""
        schedule = config.schedule
        if isinstance(schedule, MEKDScheduleSettings) and schedule.distill.teacher is TeacherMode.dropped:
            return ["loss.distill"]
        return []


class TeacherMode(Enum):
    """What the experts do after the warm-up (Table 9)."""

    frozen = "frozen"
    online = "online"
    dropped = "dropped"


@dataclass
class DistillationScheduleSettings:
    """``schedule.distill``: the stage after the warm-up."""

    teacher: TeacherMode
    ramp: float
    uncertainty_delay: float


@dataclass
class MEKDScheduleSettings(ScheduleSettings):
    """``schedule=two_stage`` and its variants (section 3.6)."""

    prototype_start: float
    prototype_sample: float
    distill: DistillationScheduleSettings


SCHEMAS = {
    "loss/supervised_schema": SupervisedLossSettings,
    "loss/mekd_schema": MEKDLossSettings,
    "schedule/mekd_schema": MEKDScheduleSettings,
}
