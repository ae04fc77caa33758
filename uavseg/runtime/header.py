"""The ``uavseg.*`` metadata entries that model files of every format carry. Does not import torch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uavseg.errors import UserError, truncate_message
from uavseg.runtime.metadata import ModelInfo
from uavseg.utils.files import check_format_version

FORMAT_VERSION = 4
"""Version 2 added the outline, 3 the task, boundary tolerance, checksum and ``tta``, and 4 video models."""
_SINGLE_FRAME_FORMAT_VERSION = 3
FORMAT_KEY = "uavseg.format"
INFO_KEY = "uavseg.info"
PRECISION_KEY = "uavseg.precision"
CHECKSUM_KEY = "uavseg.checksum"


def encode_header(info: ModelInfo) -> dict[str, str]:
    """Return the metadata entries that store ``info`` and the lowest format version that describes it."""
    version = _SINGLE_FRAME_FORMAT_VERSION if info.video is None else FORMAT_VERSION
    return {FORMAT_KEY: str(version), INFO_KEY: info.to_json()}


def decode_header(file: Path, header: Mapping[str, str]) -> ModelInfo:
    """Parse the metadata entries of a model file of any supported format version.

    Args:
        file: The model file, for error messages and to locate its run's ``metrics.json``.
        header: Its metadata entries.

    Raises:
        UserError: The entries are missing, invalid or from a newer version.
    """
    if FORMAT_KEY not in header and "model_type" in header:
        raise UserError(f"{file} is a model for GeoDeep. To predict with uavseg, export with --format onnx.")
    if FORMAT_KEY not in header:
        raise UserError(
            f"{file} was not written by uavseg: it has no {FORMAT_KEY} metadata entry. "
            "Pass a run's model.safetensors, or a file from 'uavseg export'."
        )
    try:
        version = int(header[FORMAT_KEY])
        check_format_version(file, version, FORMAT_VERSION)
        try:
            info = ModelInfo.from_json(header[INFO_KEY])
        except UserError as error:
            raise UserError(f"{file}: {error}") from error
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{file} has damaged metadata ({truncate_message(error)}). Get a new copy of it."
        ) from error
    return info if version >= 3 else _restore_boundary_tolerance(file, info)


def _restore_boundary_tolerance(file: Path, info: ModelInfo) -> ModelInfo:
    """Read the boundary tolerance from the run's ``metrics.json``, its only record before version 3."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        protocol = json.loads(file.with_name("metrics.json").read_bytes())["protocol"]
        return replace(info, boundary_tolerance=float(protocol["boundary_tolerance"]))
    return info


@contextmanager
def open_safetensors(file: Path, framework: str) -> Iterator[Any]:
    """Open a safetensors file.

    Args:
        file: The model file.
        framework: The tensor type to read, as ``safetensors.safe_open`` names it.

    Raises:
        UserError: Opening the file, or reading it inside the block, failed.
    """
    import safetensors

    try:
        with safetensors.safe_open(file, framework=framework) as reader:
            yield reader
    except OSError as error:
        raise UserError(f"{file} cannot be read ({error}). Check its permissions.") from error
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{file} is damaged, or is not a safetensors file ({error}). Pass a run's model.safetensors."
        ) from error
