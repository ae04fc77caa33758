"""Selection of the inference engine for a model file."""

import os
from collections.abc import Iterable
from pathlib import Path

from uavseg.errors import UserError
from uavseg.runtime.backends.base import Engine
from uavseg.runtime.formats import find_model_file, get_model_format
from uavseg.runtime.metadata import ModelInfo


def load_engine(
    path: str | os.PathLike[str], device: str, trusted_code: Iterable[str] = ()
) -> tuple[Engine, ModelInfo]:
    """Load a model with the runtime of its format. No other runtime is imported.

    Args:
        path: A model file of any format, or a directory that contains one.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        trusted_code: The dotted paths that a ``model.safetensors`` may name. An export imports none.

    Raises:
        UserError: The file is unusable, or its runtime or the device is unavailable.
    """
    file = find_model_file(path)
    model_format = get_model_format(file)
    if model_format == "onnx":
        from uavseg.runtime.backends.onnx import load_onnx_engine

        return load_onnx_engine(file, device)
    if model_format == "openvino":
        from uavseg.runtime.backends.openvino import load_openvino_engine

        return load_openvino_engine(file, device)
    # Without huge pages, page faults on large activations take a fifth of the time.
    # PyTorch reads this variable at startup.
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        from uavseg.runtime.backends.pytorch import load_torch_engine
    except ModuleNotFoundError as error:
        raise UserError(
            f"{file} requires {error.name}, which is not installed. Install uavseg with its dependencies, "
            "or run 'uavseg export' on a machine that has them and use the exported file."
        ) from error
    engine = load_torch_engine(file, device, trusted_code)
    return engine, engine.info
