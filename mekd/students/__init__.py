"""The deployable networks (section 3.2)."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from mekd.students.base import AuxiliaryHeads, Decoder, Encoder, Student
    from mekd.students.timm_backbone import TimmEncoder

__all__ = ["AuxiliaryHeads", "Decoder", "Encoder", "Student", "TimmEncoder"]
__getattr__ = create_lazy_getter(__file__)
