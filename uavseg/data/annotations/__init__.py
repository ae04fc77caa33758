"""Readers of the files that annotation tools export: boxes, shapes and masks.

:func:`uavseg.data.annotations.readers.read_annotations` returns boxes, for ``uavseg label``.
:func:`uavseg.data.annotations.exports.read_export` returns labeled samples, for ``dataset=folder``.
"""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.data.annotations.readers import read_annotations
    from uavseg.data.annotations.structures import AnnotatedBox, FrameAnnotation

__all__ = ["AnnotatedBox", "FrameAnnotation", "read_annotations"]
__getattr__ = create_lazy_getter(__file__)
