"""The training-only experts (section 3.3)."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from mekd.experts.base import Expert, ExpertOutput
    from mekd.experts.mamba import Mamba
    from mekd.experts.spatial import SpatialExpert
    from mekd.experts.transformer import TransformerExpert

__all__ = ["Expert", "ExpertOutput", "Mamba", "SpatialExpert", "TransformerExpert"]
__getattr__ = create_lazy_getter(__file__)
