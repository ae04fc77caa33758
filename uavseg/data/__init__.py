"""Data sets: layouts, label decoding, integrity checks, the cache, augmentation and generated scenes."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.data.crops import CropDataset
    from uavseg.data.index import DataIndex, Sample
    from uavseg.data.labels import LabelCoding
    from uavseg.data.layouts import Layout
    from uavseg.data.preparation import PreparedData

__all__ = ["CropDataset", "DataIndex", "LabelCoding", "Layout", "PreparedData", "Sample"]
__getattr__ = create_lazy_getter(__file__)
