"""Building a network from its registered name or its dotted path."""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from torch import nn

from uavseg.errors import UserError
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.trust import ARCHITECTURE_GROUP, is_import_path
from uavseg.utils.local_code import add_import_directories, split_import_path


def build_network(info: ModelInfo) -> nn.Module:
    """Build the untrained network of ``info.architecture``, with ``info.options`` as plain values.

    A dotted path is imported, so metadata from a file must first pass ``check_trusted``.

    Raises:
        UserError: No installed package registers the architecture, or its dotted path gives no network.
    """
    if is_import_path(info.architecture):
        network = _import_factory(info.architecture)(num_classes=info.channels, **info.options)
        if not isinstance(network, nn.Module):
            raise UserError(
                f"The network {info.architecture} returned a {type(network).__name__}. "
                "It must return a torch.nn.Module."
            )
        return network
    registry = entry_points(group=ARCHITECTURE_GROUP)
    if info.architecture not in registry.names:
        raise UserError(
            f"The architecture '{info.architecture}' is not installed. Install the package that provides it, "
            f"or upgrade uavseg. Installed: {', '.join(sorted(registry.names)) or 'none'}. "
            "Name a network of your own as student._target_=MODULE.CLASS."
        )
    factory = registry[info.architecture].load()
    return factory(info.channels, **info.options)


def _import_factory(path: str) -> Callable[..., object]:
    """Import a dotted path. Unlike ``pkgutil.resolve_name``, this reports a failed import in a submodule."""
    add_import_directories(Path.cwd())
    module_name, attributes = split_import_path(path)
    if find_spec(module_name.partition(".")[0]) is None:
        raise UserError(
            f"The network {path} cannot be imported: there is no module {module_name}. "
            "Run the command in the directory that contains it, or add that directory to PYTHONPATH."
        )
    module = import_module(module_name)
    try:
        return attrgetter(attributes)(module)
    except AttributeError as error:
        raise UserError(
            f"The network {path} cannot be imported: {getattr(module, '__file__', None) or module_name} "
            f"does not define {attributes}. Check the name. If that file is a library's, rename your module."
        ) from error
