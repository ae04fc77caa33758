"""Giving a class of ``__main__`` a source file, so that runs can hash it and other processes can import it.

The file holds the class and the globals that it uses. It is named after its content, so a changed class gives
a new run, and an unrelated change to the script or the notebook does not.
"""

import ast
import inspect
import linecache
import re
import symtable
import sys
from collections.abc import Iterator
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from platformdirs import user_data_dir

from uavseg.errors import UserError
from uavseg.sweeps.live_code import mark_module_current, refresh_local_module
from uavseg.utils.files import write_text
from uavseg.utils.hashing import hash_json, hash_text
from uavseg.utils.local_code import add_import_directories

MAIN_REFERENCE = re.compile(r"(?<![\w./\\])__main__\.(\w+)")


def export_main_definitions(overrides: list[str]) -> list[str]:
    """Return the overrides with each ``__main__.NAME`` replaced by its path in a generated module.

    Raises:
        UserError: The name is undefined, or it depends on a value that has no source code.
    """
    return [
        MAIN_REFERENCE.sub(lambda match: _export_definition(match[1]), override) for override in overrides
    ]


def _export_definition(name: str) -> str:
    namespace = vars(sys.modules["__main__"])
    if name not in namespace:
        raise UserError(f"__main__.{name} is not defined. Define it before calling uavseg.train().")
    statements: dict[str, str] = {}
    _collect_statements(name, namespace, statements, set())
    text = "\n\n".join(statements.values()) + "\n"
    module_name = f"main_{hash_text(text)[:12]}"
    directory = Path(user_data_dir("uavseg")) / "code"
    path = directory / f"{module_name}.py"
    write_text(path, text)
    add_import_directories(directory)

    # This process trains the caller's own objects, so that breakpoints and their state work as usual.
    module = module_from_spec(spec_from_file_location(module_name, path))  # type: ignore[arg-type]
    vars(module).update({key: namespace[key] for key in statements})
    sys.modules[module_name] = module
    mark_module_current(module_name)
    return f"{module_name}.{name}"


def _collect_statements(
    name: str, namespace: dict[str, Any], statements: dict[str, str], visited_names: set[str]
) -> None:
    """Add the statement that defines a global to ``statements``, after those of the globals that it uses."""
    if name in visited_names or name not in namespace or name.startswith("__"):
        return
    visited_names.add(name)
    value = namespace[name]
    is_definition = isinstance(value, type | FunctionType)
    if isinstance(value, ModuleType) and value.__name__ != "__main__":
        statements[name] = f"import {value.__name__} as {name}{_format_digests(value.__name__)}"
    elif _is_literal(value):
        statements[name] = f"{name} = {value!r}"
    elif is_definition and value.__module__ == "__main__":
        definition = _read_definition(name, value)
        for used_name in sorted(set(_find_global_names(symtable.symtable(definition, name, "exec")))):
            _collect_statements(used_name, namespace, statements, visited_names)
        _check_bases_current(name, value)
        # Attributes can be assigned after the definition.
        attributes = [
            f"{name}.{key} = {item!r}"
            for key, item in vars(value).items()
            if not key.startswith("_") and _is_literal(item)
        ]
        statements[name] = "\n".join([definition, *attributes])
    elif origin := _find_origin(value):
        module_name, attribute = origin
        statements[name] = f"from {module_name} import {attribute} as {name}{_format_digests(module_name)}"
        if is_definition:  # The module may have been reloaded.
            namespace[name] = getattr(sys.modules[module_name], attribute, value)
    else:
        raise UserError(
            f"A class of __main__ uses the global {name}, a {type(value).__name__} that has no source code, "
            "so a run could not detect a change to it. Create it inside the class, pass it as a setting, or "
            "move both into a module."
        )


def _format_digests(module_name: str) -> str:
    """Return a comment that makes the generated module's name depend on a local module's source."""
    digests = refresh_local_module(module_name)
    return f"  # {hash_json(digests)}" if digests else ""


def _check_bases_current(name: str, value: Any) -> None:
    for base in getattr(value, "__bases__", ()):
        if getattr(sys.modules.get(base.__module__), base.__name__, base) is not base:
            raise UserError(
                f"__main__.{name} extends an earlier version of {base.__module__}.{base.__name__}. "
                "Run its definition again."
            )


def _read_definition(name: str, value: Any) -> str:
    """Return the normalized source of a top-level class or function, from a script or a notebook's cell."""
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = [inspect.unwrap(member) for member in members if inspect.isroutine(member)]
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    first_line = vars(value).get("__firstlineno__") if isinstance(value, type) else codes[0].co_firstlineno
    # A class does not record its file. Only its methods do.
    script = getattr(sys.modules["__main__"], "__file__", None)
    files = [code.co_filename for code in codes if code.co_qualname.partition(".")[0] == name]
    for file in dict.fromkeys([*files, *([script] if script else [])]):
        for node in _parse_statements("".join(linecache.getlines(file))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name == value.__qualname__:
                start_line = min(item.lineno for item in [node, *node.decorator_list])
                if start_line == first_line:
                    return ast.unparse(node)
    raise UserError(
        f"The source of __main__.{name} is unavailable, so a run could not detect a change to it. Define it "
        "under that name at the top level of a script, or with at least one method in a notebook's cell. "
        "Otherwise move it into a module."
    )


def _parse_statements(text: str) -> Iterator[ast.AST]:
    # IPython's magics and shell commands are not Python.
    lines = [re.sub(r"^[%!].*", "", line) for line in text.splitlines()]
    try:
        yield from ast.walk(ast.parse("\n".join(lines)))
    except SyntaxError:
        return


def _find_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _find_global_names(child)


def _find_origin(value: Any) -> tuple[str, str] | None:
    """Return the module and the name under which an imported class or function is defined."""
    module_name = getattr(value, "__module__", None)
    name = getattr(value, "__name__", None)
    if not isinstance(module_name, str) or not isinstance(name, str) or module_name == "__main__":
        return None
    current = getattr(sys.modules.get(module_name), name, None)
    # After a reload, the module has a new class or function of the same name.
    is_reloaded = (
        isinstance(value, type | FunctionType)
        and type(current) is type(value)
        and "." not in getattr(value, "__qualname__", "")
    )
    return (module_name, name) if current is value or is_reloaded else None


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    if type(value) is dict:
        return all(map(_is_literal, value.items()))
    return type(value) in (str, bytes, int, float, bool, type(None)) and repr(value) not in (
        "inf",
        "-inf",
        "nan",
    )
