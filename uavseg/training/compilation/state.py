"""The state that a task's modules hold besides their parameters."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def list_attributes(network: nn.Module) -> dict[str, Any]:
    """Return the buffers and plain attributes of all modules by dotted name, with containers flattened."""
    attributes = {}
    for prefix, module in network.named_modules():
        for key, value in (vars(module) | module._buffers).items():
            if key not in _REGISTRIES:
                name = f"{prefix}.{key}".removeprefix(".")
                for index, leaf in enumerate(tree_leaves(value)):
                    attributes[name if leaf is value else f"{name}[{index}]"] = leaf
    return attributes


def find_assigned_attributes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Return the names that are bound to another object.

    Args:
        before: A result of :func:`list_attributes`.
        after: A later one.
    """
    return [name for name in {**before, **after} if before.get(name) is not after.get(name)]


def list_buffers(network: nn.Module) -> dict[str, Tensor]:
    """Return every tensor that a step could update in place, whether or not it is a registered buffer."""
    return {
        name: value
        for name, value in list_attributes(network).items()
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter)
    }


def copy_to_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return detached copies in the host's memory."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


@torch.no_grad()
def load_in_place(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy values into tensors. Equal ones are skipped, since a constant may be a read-only view.

    Args:
        tensors: The destinations, whose addresses stay the same.
        values: A value for each of them, on any device.
    """
    for name, tensor in tensors.items():
        value = values[name].to(tensor.device)
        if not torch.equal(tensor, value):
            tensor.copy_(value)
