"""The OpenVINO inference engine."""

from functools import cache
from pathlib import Path

import numpy as np

from uavseg.errors import UserError, require_extra, truncate_message
from uavseg.runtime.backends.base import CPU_BATCH_PIXELS, get_thread_limit
from uavseg.runtime.header import PRECISION_KEY, decode_header
from uavseg.runtime.metadata import ModelInfo

with require_extra("openvino", "An OpenVINO model"):
    import openvino

_PRECISION_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@cache
def get_core() -> openvino.Core:
    """Return the single OpenVINO core of this process.

    Each core installs a signal stack on its thread, and restores the previous one when it is freed. Freeing
    two cores in the wrong order leaves a dangling stack, on which the next Ctrl-C crashes.
    """
    return openvino.Core()


class OpenVinoEngine:
    """Runs an OpenVINO model on the CPU.

    Args:
        model: The model, before compilation.
        force_float32: Run floating-point layers in float32, not in the processor's fastest precision.
    """

    batch_pixels = CPU_BATCH_PIXELS
    device = "cpu"

    def __init__(self, model: openvino.Model, *, force_float32: bool = False) -> None:
        self.metadata = read_header(model)
        is_quantized = self.metadata.get(PRECISION_KEY) == "int8"
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": get_thread_limit(),
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        # An INT8 model was validated with its other layers in float32, so use that on every processor.
        if force_float32 or is_quantized:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        self.compiled_model = get_core().compile_model(model, "CPU", settings)
        element_type = self.compiled_model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = "int8" if is_quantized else _PRECISION_NAMES.get(element_type, element_type)

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×C×h×w float32 logits."""
        return self.compiled_model(tiles)[0]


def read_header(model: openvino.Model) -> dict[str, str]:
    """Return the ``uavseg.*`` entries of the model's runtime information."""
    names = (name for name in model.get_rt_info() if name.startswith("uavseg."))
    return {name: model.get_rt_info(name).astype(str) for name in names}


def load_openvino_engine(file: Path, device: str) -> tuple[OpenVinoEngine, ModelInfo]:
    """Load an exported OpenVINO model.

    Args:
        file: The ``.xml`` file. Its ``.bin`` file must be in the same directory.
        device: ``auto`` or ``cpu``.

    Raises:
        UserError: A file is missing or damaged, or ``device`` is not the CPU.
    """
    if device not in ("auto", "cpu"):
        raise UserError(f"{file} runs on the CPU, not on '{device}'. For an NVIDIA GPU, export to ONNX.")
    weights_file = file.with_suffix(".bin")
    if not weights_file.is_file():
        raise UserError(f"{file} has its weights in {weights_file}, which is missing. Copy both files.")
    try:
        model = get_core().read_model(file)
    except RuntimeError as error:
        raise UserError(
            f"{file} or {weights_file.name} is damaged, or is not an OpenVINO model "
            f"({truncate_message(error)}). "
            "Export it again."
        ) from error
    info = decode_header(file, read_header(model))
    return OpenVinoEngine(model), info
