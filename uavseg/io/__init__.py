"""Reading sources and writing outputs. No module of this package imports torch or Hydra."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.io.raster import read_image, read_raster
    from uavseg.io.streams import LiveSource
    from uavseg.io.video import VideoReader
    from uavseg.io.video_frame import VideoFrame

__all__ = ["LiveSource", "VideoFrame", "VideoReader", "read_image", "read_raster"]
__getattr__ = create_lazy_getter(__file__)
