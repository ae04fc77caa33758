"""Keeping the code that a long-lived process runs identical to the source that its runs record."""

import importlib
import logging
import site
import sys
from types import ModuleType

import psutil

from uavseg.errors import UserError, wrap_config_errors
from uavseg.runs import components, datasets, provenance, unused_settings
from uavseg.runs.plan import iterate_stages
from uavseg.runs.run import Run
from uavseg.utils import source

logger = logging.getLogger(__name__)

# The digest of each module when a run last used it.
_used_digests: dict[str, str] = {}


def clear_source_caches() -> None:
    """Forget the source files and data sets that were read, which a command reads once for its lifetime."""
    importlib.invalidate_caches()
    for module in (source, components, provenance, datasets, unused_settings):
        for function in vars(module).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()


def reload_edited_modules(run: Run) -> None:
    """Reload the user's modules of a run if one of them may differ from its imported version.

    Raises:
        UserError: One of the project's own modules was edited, which cannot be reloaded safely.
    """
    names = {name for stage in iterate_stages(run) for name in stage.components}
    digests_by_owner: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for name in sorted(names):
        digests_by_owner[name in components.list_project_components()] |= components.list_modules(name)
    project_digests = digests_by_owner[True]
    local_digests = {
        name: value for name, value in digests_by_owner[False].items() if name not in project_digests
    }

    for name, digest in project_digests.items():
        if _used_digests.setdefault(name, digest) != digest and name in sys.modules:
            raise UserError(
                f"{source.find_source_file(name)} was edited after this process imported it. "
                "Restart the process or the notebook's kernel."
            )
    _reload_if_outdated(local_digests)


def refresh_local_module(name: str) -> dict[str, str]:
    """Reload a user's module if it was edited, and return its digest and those of its local imports.

    The result is empty for a module of the project, the standard library or an installed package.
    """
    path = source.find_source_file(name)
    installed_directories = (*site.getsitepackages(), site.getusersitepackages())
    if path is None or any(map(path.is_relative_to, installed_directories)):
        return {}
    digests = components.list_modules(f"module/{name}.__name__")
    _reload_if_outdated(digests)
    return digests


def mark_module_current(name: str) -> None:
    """Exempt an imported module from reloading, until its source changes."""
    if module := source.read_module(name):
        _used_digests[name] = module.digest


def _reload_if_outdated(digests: dict[str, str]) -> None:
    if any(_may_be_outdated(name, digest) for name, digest in digests.items()):
        for module in _sort_by_imports(set(digests)):
            logger.info(f"Reloading {module.__file__}.")
            with wrap_config_errors(f"module {module.__name__}", str(module.__file__)):
                importlib.reload(module)
    _used_digests.update(digests)


def _may_be_outdated(name: str, digest: str) -> bool:
    path = source.find_source_file(name)
    if name not in sys.modules or path is None:
        return False
    if name in _used_digests:
        return _used_digests[name] != digest
    return path.stat().st_mtime > psutil.Process().create_time()


def _sort_by_imports(names: set[str]) -> list[ModuleType]:
    """Return the imported modules among ``names``, each after those that it imports."""
    unvisited = names.intersection(sys.modules)
    modules = []

    def visit_module(name: str) -> None:
        module_source = source.read_module(name) if name in unvisited else None
        if module_source is not None:
            unvisited.remove(name)
            for imported_name in module_source.imports:
                visit_module(imported_name)
            modules.append(sys.modules[name])

    for name in sorted(unvisited):
        visit_module(name)
    return modules
