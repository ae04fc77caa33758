"""The types of the distillers' settings. Their defaults and descriptions are in ``conf/loss``."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from mekd.config import SupervisedLossSettings
from uavseg.config import ExtensibleSettings, require
from uavseg.config.constraints import NonNegativeFloat, PositiveFloat, PositiveInt


@dataclass
class DistillerLossSettings(SupervisedLossSettings):
    """``loss=kd`` and the other distillers of Table 3.

    Attributes:
        distiller: The distiller's class as ``_target_``, and its keyword arguments.
    """

    distillation: NonNegativeFloat
    distiller: Any  # A dictionary. OmegaConf merges a schema only into a node without a type.

    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ("teacher",)


@dataclass
class DistillerSettings(ExtensibleSettings):
    """The base of the schemas of ``loss.distiller``."""

    _target_: str


@dataclass
class LogitSettings(DistillerSettings):
    """The arguments of vanilla and channel-wise distillation."""

    weight: NonNegativeFloat
    temperature: PositiveFloat


@dataclass
class CIRKDSettings(DistillerSettings):
    """The arguments of cross-image relational distillation."""

    logit_weight: NonNegativeFloat
    batch_weight: NonNegativeFloat
    pixel_weight: NonNegativeFloat
    region_weight: NonNegativeFloat
    temperature: PositiveFloat
    similarity_temperature: PositiveFloat
    stride: int
    group: PositiveInt
    positions: PositiveInt
    pixel_queue: PositiveInt
    pixels_written: PositiveInt
    pixels_drawn: PositiveInt
    region_queue: PositiveInt
    regions_drawn: PositiveInt

    def __post_init__(self) -> None:
        require(self.stride in (8, 16, 32), f"loss.distiller.stride={self.stride} must be 8, 16 or 32")


@dataclass
class BPKDSettings(DistillerSettings):
    """The arguments of boundary-privileged distillation."""

    body_weight: NonNegativeFloat
    edge_weight: NonNegativeFloat
    class_weight: NonNegativeFloat
    body_temperature: PositiveFloat
    edge_temperature: PositiveFloat
    band: Annotated[int, Ge(3)]

    def __post_init__(self) -> None:
        require(self.band % 2 == 1, f"loss.distiller.band={self.band} must be odd")


@dataclass
class BRDSettings(DistillerSettings):
    """The arguments of boundary and relation distillation."""

    boundary_weight: NonNegativeFloat
    relation_weight: NonNegativeFloat
    similarity_temperature: PositiveFloat


SCHEMAS = {
    "loss/distiller_schema": DistillerLossSettings,
    "loss/logit_schema": LogitSettings,
    "loss/cirkd_schema": CIRKDSettings,
    "loss/bpkd_schema": BPKDSettings,
    "loss/brd_schema": BRDSettings,
}
