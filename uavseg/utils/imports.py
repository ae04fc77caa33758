"""Reducing the start-up time of heavy imports."""

import ast
import atexit
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


@contextmanager
def freeze_gc_after_imports() -> Iterator[None]:
    """Disable garbage collection in the block, then exclude all existing objects from future collections.

    Importing torch and Lightning creates about a million permanent objects, which every full collection
    would otherwise traverse.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Otherwise Triton's bindings report their objects as leaked.


def create_lazy_getter(init_file: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for a package, which runs its ``TYPE_CHECKING`` imports on first use.

    A package can so export names that need torch, and still be imported in a process without it.

    Args:
        init_file: The package's ``__file__``.
    """

    @cache
    def find_modules() -> dict[str, str]:
        nodes = ast.walk(ast.parse(Path(init_file).read_bytes()))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def import_attribute(name: str) -> Any:
        if name not in find_modules():
            raise AttributeError(f"{init_file} exports no '{name}'")
        return getattr(import_module(find_modules()[name]), name)

    return import_attribute
