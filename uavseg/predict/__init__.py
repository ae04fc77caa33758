"""The implementation of ``uavseg predict``: planning jobs, running the model and writing its outputs."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.predict.command import predict_sources
    from uavseg.predict.jobs import PredictionOptions

__all__ = ["PredictionOptions", "predict_sources"]
__getattr__ = create_lazy_getter(__file__)
