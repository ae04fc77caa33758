"""Export of models to ONNX and OpenVINO, optionally with INT8 quantization."""

from typing import TYPE_CHECKING

from uavseg.utils.imports import create_lazy_getter

if TYPE_CHECKING:
    from uavseg.export.pipeline import export_model
    from uavseg.export.quantization import QuantizationConfig

__all__ = ["QuantizationConfig", "export_model"]
__getattr__ = create_lazy_getter(__file__)
