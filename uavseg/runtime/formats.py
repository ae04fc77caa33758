"""Locating model files, and identifying their format and architecture. Does not import torch."""

import os
from pathlib import Path

from uavseg.errors import UserError
from uavseg.io.urls import redact_url
from uavseg.runtime.header import decode_header, open_safetensors
from uavseg.runtime.metadata import ModelInfo

MODEL_FILE_NAME = "model.safetensors"
FORMAT_SUFFIXES = {"pytorch": ".safetensors", "openvino": ".xml", "onnx": ".onnx"}
BUNDLED_MODELS_DIRECTORY = Path(__file__).with_name("models")


def resolve_model_name(path: str | os.PathLike[str]) -> Path:
    """Return the directory of the bundled model named ``path``. An existing file or run has priority."""
    path = Path(path)
    is_bundled_name = (
        len(path.parts) == 1 and (BUNDLED_MODELS_DIRECTORY / path.name / MODEL_FILE_NAME).is_file()
    )
    is_local_model = path.is_file() or any(
        (path / f"model{suffix}").is_file() for suffix in FORMAT_SUFFIXES.values()
    )
    return BUNDLED_MODELS_DIRECTORY / path.name if is_bundled_name and not is_local_model else path


def find_model_file(path: str | os.PathLike[str]) -> Path:
    """Return ``path`` if it is a file, or else the model file in that directory or of that bundled model.

    Raises:
        UserError: There is no model file, or the directory has two exports and no ``model.safetensors``.
    """
    path = resolve_model_name(path)
    candidates = [path / f"model{suffix}" for suffix in FORMAT_SUFFIXES.values()] if path.is_dir() else [path]
    files = [file for file in candidates if file.is_file()]
    if not files:
        raise UserError(
            f"There is no model at {redact_url(str(candidates[0]))}. "
            f"Pass a {MODEL_FILE_NAME}, an exported .onnx "
            "or .xml file, or the directory of a finished run."
        )
    if len(files) > 1 and files[0].name != MODEL_FILE_NAME:
        raise UserError(
            f"{path} contains two exports, {files[0].name} and {files[1].name}. Pass one of these files."
        )
    return files[0]


def get_model_format(file: Path) -> str:
    """Return the key of ``FORMAT_SUFFIXES`` for the file's suffix, or ``pytorch`` for an unknown suffix."""
    suffix = file.suffix.lower()
    return next((name for name in FORMAT_SUFFIXES if FORMAT_SUFFIXES[name] == suffix), "pytorch")


def list_model_files(file: Path) -> list[Path]:
    """Return ``file``, followed by its ``.bin`` weights if it is an OpenVINO model."""
    return [file, file.with_suffix(".bin")] if get_model_format(file) == "openvino" else [file]


def read_model_info(path: str | os.PathLike[str]) -> ModelInfo:
    """Read the description in a ``model.safetensors`` or a run directory, without the weights."""
    file = find_model_file(path)
    with open_safetensors(file, "numpy") as reader:
        return decode_header(file, reader.metadata() or {})


def read_architecture(path: str | os.PathLike[str]) -> str:
    """Read the architecture of a ``model.safetensors`` or a run directory, without importing it."""
    return read_model_info(path).architecture
