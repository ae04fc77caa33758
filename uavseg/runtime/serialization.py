"""Saving and loading a network's weights as ``model.safetensors``."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from uavseg.errors import UserError, truncate_message
from uavseg.runtime.architectures import build_network
from uavseg.runtime.formats import find_model_file
from uavseg.runtime.header import CHECKSUM_KEY, decode_header, encode_header, open_safetensors
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.trust import check_trusted
from uavseg.utils.files import write_atomically


def save_model(path: str | os.PathLike[str], network: nn.Module, info: ModelInfo) -> None:
    """Write a model file atomically, with a checksum of its weights.

    Args:
        path: The file to write.
        network: The network, on any device and in any memory format.
        info: The description to store in the file's header.
    """
    state_dict = {
        name: tensor.to("cpu").clone(memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }
    header = encode_header(info) | {CHECKSUM_KEY: _compute_checksum(state_dict)}
    with write_atomically(Path(path)) as temporary_path:
        # safetensors.torch.save_file would create a file that only its owner can read.
        temporary_path.write_bytes(safetensors.torch.save(state_dict, header))


def read_model(path: str | os.PathLike[str], trusted_code: Iterable[str] = ()) -> tuple[nn.Module, ModelInfo]:
    """Load a model file or a run directory, without advancing PyTorch's random state.

    Args:
        path: A ``model.safetensors``, or a run directory.
        trusted_code: The dotted paths that the file may name as its architecture.

    Returns:
        The network, on the CPU and in eval mode, and its description.

    Raises:
        UserError: The file is missing or damaged, names untrusted code, or does not fit its architecture.
    """
    file = find_model_file(path)
    with open_safetensors(file, "pt") as reader:
        state_dict = reader.get_tensors()
        header = reader.metadata() or {}
    info = decode_header(file, header)
    check_trusted(file, info.architecture, trusted_code)
    _check_weights(file, state_dict, header)
    try:
        with torch.random.fork_rng(devices=[]):
            network = build_network(info)
        network.load_state_dict(state_dict)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    except Exception as error:  # The options come from the file, and a constructor can raise anything.
        raise UserError(
            f"{file} does not fit the installed architecture '{info.architecture}' "
            f"({truncate_message(error)}). "
            "Open it with the version that wrote it."
        ) from error
    return network.eval(), info


def _compute_checksum(state_dict: dict[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(state_dict):
        checksum = zlib.crc32(state_dict[name].flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def _check_weights(file: Path, state_dict: dict[str, Tensor], header: dict[str, str]) -> None:
    for name, tensor in state_dict.items():
        if not tensor.isfinite().all():
            raise UserError(
                f"{file} is damaged: {name} contains NaN or infinite values. Get a new copy of it."
            )
    if CHECKSUM_KEY in header and header[CHECKSUM_KEY] != _compute_checksum(state_dict):
        raise UserError(
            f"{file} is damaged: its weights do not match its checksum. Get a new copy of it. "
            f"If you changed the weights on purpose, remove the metadata entry {CHECKSUM_KEY}."
        )
