"""ThinDyUNet and the networks that its paper compares it with."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from thindyunet.networks.dynamic import DynamicConv
    from thindyunet.networks.thindyunet import ThinDyUNet

__all__ = ["DynamicConv", "ThinDyUNet"]
__getattr__ = create_lazy_getter(__file__)
