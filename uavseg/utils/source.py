"""Finding, parsing and hashing Python modules without importing them."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from uavseg.errors import UserError
from uavseg.utils.hashing import hash_text


@dataclass(frozen=True)
class SourceModule:
    """A parsed module.

    Attributes:
        path: The source file.
        digest: A hash that ignores comments, docstrings, formatting and the Python version.
        imports: The dotted names that it imports, also inside functions. Some are attributes, not modules.
    """

    path: Path
    digest: str
    imports: tuple[str, ...]


@cache
def find_source_file(module: str) -> Path | None:
    """Return the ``.py`` file of a dotted name. For a namespace package, that file does not exist."""
    parent, _, name = module.rpartition(".")
    if parent:
        package_file = find_source_file(parent)
        if package_file is None or package_file.name != "__init__.py":
            return None
        spec = PathFinder.find_spec(name, [str(package_file.parent)])
    elif module and module not in sys.stdlib_module_names:
        spec = find_spec(module)
    else:
        return None
    if spec is None:
        return None
    if spec.origin is None and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py")
    return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None


def parse_without_docstrings(path: Path) -> ast.Module:
    """Parse a Python file, and remove its module, class and function docstrings.

    Raises:
        UserError: If the file has a syntax error.
    """
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. Correct the syntax error.") from error
    for node in _walk_statements(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:]
    return tree


@cache
def read_module(module: str) -> SourceModule | None:
    """Parse a module as it is on disk at the first call. Return None if the name has no source file."""
    path = find_source_file(module)
    if path is None or not path.exists():
        return None
    tree = parse_without_docstrings(path)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    imports = []
    for node in _walk_statements(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return SourceModule(path, hash_text(_serialize_node(tree)), tuple(imports))


def hash_modules(*modules: str) -> str:
    """Hash the source of ``modules``, for the key of a cache entry that they compute."""
    return hash_text(" ".join(source.digest for source in map(read_module, modules) if source))


def find_identifiers(path: Path) -> set[str]:
    """Return every identifier and string literal in a file."""
    nodes = ast.walk(parse_without_docstrings(path))
    fields = ("id", "attr", "arg", "name", "value")
    values = (getattr(node, field, None) for node in nodes for field in fields)
    return {value for value in values if isinstance(value, str)}


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _walk_statements(child)


def _serialize_node(node: object) -> str:
    """Serialize like ``ast.dump``, without attribute docstrings and the empty fields of newer Pythons."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, list):
        return f"[{','.join(_serialize_node(item) for item in node if not _is_bare_literal(item))}]"
    if isinstance(node, ast.AST):
        fields = (f"{name}={_serialize_node(value)}" for name, value in ast.iter_fields(node) if value)
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)


def _is_bare_literal(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
