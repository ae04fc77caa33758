"""Loading pretrained weights: reading files, downloading, and remapping keys.

Files are read with safetensors or with ``weights_only=True``, so none of them can run code.
"""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from uavseg.errors import UserError, truncate_message


def load_torch_file(path: Path) -> dict[str, Any]:
    """Load a dictionary that ``torch.save`` wrote on to the CPU, without running any code in the file.

    Raises:
        UserError: If the file is damaged, contains pickled objects, or is not a dictionary with string keys.
    """
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            # PyTorch writes a CRC for each tensor, but does not check it.
            if zipfile.is_zipfile(file) and zipfile.ZipFile(file).testzip() is not None:
                raise zipfile.BadZipFile(path)
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Unpickling damaged bytes can raise any exception.
            raise UserError(
                f"{path} is damaged, or holds more than tensors and plain values ({type(error).__name__}). "
                "Restore it from a copy, or move it away."
            ) from error
    if not isinstance(content, dict) or not all(isinstance(key, str) for key in content):
        raise UserError(f"{path} holds no named tensors. Give a file of weights, or move it away.")
    return content


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read a state dict from a safetensors or PyTorch file.

    The ``state_dict`` or ``model`` wrapper of a training checkpoint and the ``module.`` prefix of
    ``DistributedDataParallel`` are removed.

    Raises:
        UserError: If the file is damaged or contains no state dict.
    """
    if not _is_safetensors_file(path):
        return _unwrap_state_dict(load_torch_file(path), path)
    try:
        return _unwrap_state_dict(safetensors.torch.load_file(path), path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def download_state_dict(url: str) -> dict[str, Tensor]:
    """Download a PyTorch file to the ``torch.hub`` cache, verify the hash in its name, and read it.

    Raises:
        UserError: If the download or the verification fails.
    """
    with wrap_loading_errors(url, "Download it manually, and set student.pretrained=FILE."):
        content = torch.hub.load_state_dict_from_url(
            url, map_location="cpu", check_hash=True, weights_only=True
        )
    return _unwrap_state_dict(content, url)


def load_remapped_state_dict(
    module: nn.Module,
    state_dict: Mapping[str, Tensor],
    *,
    get_source_keys: Callable[[str], Sequence[str]],
    source: Path | str,
    model_name: str,
) -> None:
    """Load every tensor of a module from a state dict that uses other keys, or load none.

    Args:
        module: The module to load into. Its BatchNorm step counters are left unchanged.
        state_dict: The pretrained tensors. Those that ``module`` does not need are ignored.
        get_source_keys: Maps a key of ``module`` to its candidate keys in ``state_dict``, by priority.
        source: The path or URL of ``state_dict``, for error messages.
        model_name: The name of the expected model, for error messages.

    Raises:
        UserError: If a tensor is missing or has another shape.
    """
    remapped = module.state_dict()
    for key, model_tensor in remapped.items():
        if key.endswith("num_batches_tracked"):
            continue
        source_keys = get_source_keys(key)
        source_tensor = next((state_dict[name] for name in source_keys if name in state_dict), None)
        # The networks store every bias as a vector, which excludes it from weight decay.
        if isinstance(source_tensor, Tensor) and model_tensor.ndim == 1:
            source_tensor = source_tensor.flatten()
        if not isinstance(source_tensor, Tensor) or source_tensor.shape != model_tensor.shape:
            raise UserError(
                f"{source} has no tensor {source_keys[0]} of shape {tuple(model_tensor.shape)}. "
                f"Set student.pretrained to a file of {model_name} weights, or to false."
            )
        remapped[key] = source_tensor
    module.load_state_dict(remapped)


def create_pretrained_timm_model(
    create_model: Callable[..., nn.Module], name: str, path: Path | None
) -> nn.Module:
    """Create a timm model with pretrained weights. timm remaps the keys of each model family itself.

    Args:
        create_model: ``timm.create_model``, or a function that forwards its arguments to it.
        name: The timm model name.
        path: A file of weights, or None to download them from huggingface.co.

    Raises:
        UserError: If the weights cannot be downloaded or read, or do not fit the model.
    """
    overlay = None if path is None else {"file": str(path), "custom_load": False}
    source = path or f"the weights of {name} from huggingface.co"
    with wrap_loading_errors(source, f"Set student.pretrained to a file of {name} weights, or to false."):
        return create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)


@contextmanager
def wrap_loading_errors(source: Path | str, advice: str) -> Iterator[None]:
    """Convert any exception into a ``UserError`` that names the source of the weights.

    huggingface_hub, safetensors, pickle and torch have no common exception class.

    Args:
        source: The path, URL or description of the weights.
        advice: The sentence that tells the user what to do.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {truncate_message(error)}"
        raise UserError(f"Cannot load {source} ({cause}). {advice}") from error


def _is_safetensors_file(path: Path) -> bool:
    with path.open("rb") as file:
        has_json_header = file.read(9)[8:] == b"{"  # The header follows its 8-byte length.
    return has_json_header or path.suffix == ".safetensors"


def _unwrap_state_dict(content: Mapping[str, Any], source: Path | str) -> dict[str, Tensor]:
    state_dict = content.get("state_dict", content.get("model", content))
    if not isinstance(state_dict, Mapping):
        raise UserError(f"{source} holds no named tensors. Set student.pretrained to a file of weights.")
    return {str(key).removeprefix("module."): tensor for key, tensor in state_dict.items()}
