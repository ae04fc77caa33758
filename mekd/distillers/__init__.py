"""The distillers that the MEKD paper compares itself with (Table 3)."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from mekd.distillers.base import DistillationInputs, Distiller, FeatureDimensions

__all__ = ["DistillationInputs", "Distiller", "FeatureDimensions"]
__getattr__ = create_lazy_getter(__file__)
