"""The types of the settings of ``loss=finder``. Their defaults and descriptions are in its YAML file."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Interval

from thindyunet.config import DroneLossSettings
from uavseg.config.constraints import UnitInterval


@dataclass
class RealtimeLossSettings(DroneLossSettings):
    """``loss=finder``."""

    clutter: UnitInterval
    smudges: UnitInterval
    specks: UnitInterval
    stalks: UnitInterval
    invert: UnitInterval
    outline: Annotated[float, Interval(gt=0, lt=1)] | None

    AUGMENTATION_KEYS: ClassVar[dict[str, str]] = {
        key: key for key in ("clutter", "smudges", "specks", "stalks", "invert")
    }


SCHEMAS = {"loss/finder_schema": RealtimeLossSettings}
