"""Converts box annotations to segmentation masks with SAM2.

The entry point is :func:`uavseg.labeling.pipeline.label_directory`.
"""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.labeling.pipeline import label_directory

__all__ = ["label_directory"]
__getattr__ = create_lazy_getter(__file__)
