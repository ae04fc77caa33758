"""Model files and inference: tiling, engines, post-processing and object tracking."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.runtime.architectures import build_network
    from uavseg.runtime.metadata import ModelInfo
    from uavseg.runtime.segmenter import Segmenter, load_segmenter
    from uavseg.runtime.serialization import read_model, save_model
    from uavseg.runtime.tracks import TrackedBox, Tracker

__all__ = [
    "ModelInfo",
    "Segmenter",
    "TrackedBox",
    "Tracker",
    "build_network",
    "load_segmenter",
    "read_model",
    "save_model",
]
__getattr__ = create_lazy_getter(__file__)
