"""Size, arithmetic cost and latency of models."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.profiling.efficiency import count_macs, measure_efficiency

__all__ = ["count_macs", "measure_efficiency"]
__getattr__ = create_lazy_getter(__file__)
