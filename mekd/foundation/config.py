"""The types of the settings of recipe=finetune and recipe=foundation. The defaults are in ``conf``."""

from dataclasses import dataclass
from typing import ClassVar

from mekd.config import MEKDLossSettings, SupervisedLossSettings
from uavseg.config import Config, require
from uavseg.config.constraints import PositiveInt, UnitInterval
from uavseg.config.schemas import UnlabeledFrameSettings


@dataclass
class StrongAugmentationLossSettings(SupervisedLossSettings):
    """``loss=strong``."""

    strong_augmentation: UnitInterval

    AUGMENTATION_KEYS: ClassVar[dict[str, str]] = {"distortion": "strong_augmentation"}


@dataclass
class FrozenBackboneLossSettings(StrongAugmentationLossSettings):
    """``loss=frozen``."""

    passes: PositiveInt


@dataclass
class PseudoLabelLossSettings(StrongAugmentationLossSettings):
    """The base of the losses that read ``dataset.unlabeled``."""

    footage: UnlabeledFrameSettings


@dataclass
class FinetuneLossSettings(PseudoLabelLossSettings):
    """``loss=finetune``."""

    anchor: UnitInterval
    paste: UnitInterval
    recolor: UnitInterval
    freeze_stem: bool
    freeze_batch_norm: bool

    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ("teacher", "dataset.unlabeled")

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return the settings of pseudo-labels unless the run has both a teacher and unlabeled images."""
        if config.teacher is None:
            return ["dataset.unlabeled", "loss.footage"]
        return [] if config.dataset.has_unlabeled_source else ["teacher", "loss.footage"]


@dataclass
class FoundationLossSettings(MEKDLossSettings, PseudoLabelLossSettings):
    """``loss=mekd`` with ``expert=dinov2``."""

    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ("teacher", "dataset.unlabeled")

    def __post_init__(self) -> None:
        require(
            not self.distill.feature and not self.distill.routing,
            f"expert=dinov2 stores no features, so loss.distill.feature={self.distill.feature} and "
            f"loss.distill.routing={self.distill.routing} must be 0",
        )

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return the settings of MEKD's own experts, and those of the way of teaching that is not used."""
        if config.dataset.has_unlabeled_source:
            return ["loss.experts", "loss.priors", "loss.distill"]
        return ["loss.experts", "loss.distill.routing_temperature", "loss.footage"]


SCHEMAS = {
    "loss/strong_schema": StrongAugmentationLossSettings,
    "loss/frozen_schema": FrozenBackboneLossSettings,
    "loss/finetune_schema": FinetuneLossSettings,
    "loss/foundation_schema": FoundationLossSettings,
}
