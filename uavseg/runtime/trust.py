"""The check that keeps a model file from choosing code to run. Does not import torch."""

import os
import shlex
from collections.abc import Iterable
from importlib.metadata import entry_points

from uavseg.errors import UserError

ARCHITECTURE_GROUP = "uavseg.architectures"
"""The entry-point group. Only installed packages can add to it, so its names need no trust."""


def is_import_path(architecture: object) -> bool:
    """Return whether an architecture is the dotted path of a class or function, not a registered name."""
    if not isinstance(architecture, str) or "." not in architecture:
        return False
    is_dotted_path = all(part.isidentifier() for part in architecture.split("."))
    return is_dotted_path and architecture not in entry_points(group=ARCHITECTURE_GROUP).names


def check_trusted(file: str | os.PathLike[str], architecture: str, trusted_code: Iterable[str]) -> None:
    """Refuse a model file whose architecture is a dotted path that the user did not name.

    Args:
        file: The model file, for the error message.
        architecture: The architecture that it stores.
        trusted_code: The dotted paths that the user named. Each must match in full.
    """
    trusted_paths = {trusted_code} if isinstance(trusted_code, str) else set(trusted_code)
    if is_import_path(architecture) and architecture not in trusted_paths:
        raise UserError(
            f"{file} needs the network {architecture}, and opening it would import and run that code. "
            f"If you trust it, add --trusted-code {architecture} to predict, eval, export or bench; "
            f"{shlex.quote(f'trusted_code=[{architecture}]')} to train or table; "
            f"or trusted_code=['{architecture}'] to uavseg.load."
        )
