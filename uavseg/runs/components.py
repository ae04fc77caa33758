"""Which source files a result depends on, grouped into components.

A component is its root modules and all that they import, up to the modules of ``data`` and ``optimization``
(which every run has) and the neutral ones. So a new helper module joins the components that import it.
A third-party component has only its own modules. The project's modules that it imports add their components
to the run, so a refactor that the lock file records leaves the run current.
"""

import site
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from uavseg.runtime.trust import check_trusted
from uavseg.utils.local_code import split_import_path
from uavseg.utils.source import find_identifiers, find_source_file, read_module

EVALUATION = "evaluation"
SHARED_COMPONENTS = {
    "data": (
        "uavseg.data.annotations.shapes",
        "uavseg.data.crops",
        "uavseg.data.frames",
        "uavseg.data.index",
        "uavseg.data.labels",
        "uavseg.data.preparation",
        "uavseg.data.small_objects",
        "uavseg.io.contrast",
        "uavseg.io.raster",
        "uavseg.io.resize",
        "uavseg.io.tiff",
        "uavseg.runtime.normalization",
        "uavseg.structures",
        "uavseg.utils.arrays",
        "uavseg.utils.seed",
    ),
    "optimization": (
        "uavseg.config",
        "uavseg.config.constraints",
        "uavseg.config.parsing",
        "uavseg.config.schemas",
        "uavseg.ops.convolution",
        "uavseg.runtime.metadata",
        "uavseg.training.datamodule",
        "uavseg.training.extra_terms",
        "uavseg.training.fit",
        "uavseg.training.student",
        "uavseg.training.task",
        "uavseg.training.terms",
        "uavseg.training.trainer",
        "uavseg.utils.distributed",
    ),
    EVALUATION: (
        "uavseg.data.box_file",
        "uavseg.evaluation.frames",
        "uavseg.evaluation.scoring",
        "uavseg.evaluation.thresholds",
        "uavseg.training.results",
        "uavseg.training.validation",
    ),
}
# A class is identified by the config file that names it, so it can be moved or renamed.
CONFIGURED_COMPONENTS = {
    **{
        f"task/{name}": f"loss/{name}.yaml"
        for name in ("supervised", "mekd", "strong", "frozen", "finetune", "dice", "finder", "distiller")
    },
    **{f"task/{name}": f"loss/{name}.yaml" for name in ("kd", "cwd", "cirkd", "bpkd", "brd")},
    "task/video": "loss/video.yaml",
    "task/foundation": "for_expert/mekd_dinov2.yaml",
    "callback/ema": "callbacks/ema.yaml",
    "expert/transformer": "expert/member/transformer.yaml",
    "expert/pretrained": "expert/member/pretrained.yaml",
    "expert/spatial": "expert/member/mamba.yaml",
}
# Modules and packages that store, schedule or display results. What the layouts find is in a run's name.
NEUTRAL_MODULES = (
    "mekd.scan.export",
    "uavseg.config.overrides",
    "uavseg.config.registry",
    "uavseg.data.clips",
    "uavseg.data.fingerprint",
    "uavseg.data.geo",
    "uavseg.data.ground_resolution",
    "uavseg.data.image_set",
    "uavseg.data.layouts",
    "uavseg.data.overlap",
    "uavseg.data.perceptual_hash",
    "uavseg.data.store",
    "uavseg.errors",
    "uavseg.evaluation.summary",
    "uavseg.export",
    "uavseg.io.discovery",
    "uavseg.io.reader_hash",
    "uavseg.io.sources",
    "uavseg.io.urls",
    "uavseg.reports",
    "uavseg.runs",
    "uavseg.runtime.architectures",
    "uavseg.runtime.formats",
    "uavseg.runtime.header",
    "uavseg.runtime.serialization",
    "uavseg.runtime.trust",
    "uavseg.sweeps",
    "uavseg.training.callbacks.estimate",
    "uavseg.training.callbacks.preemption",
    "uavseg.training.callbacks.progress",
    "uavseg.training.checkpoint",
    "uavseg.training.loggers",
    "uavseg.training.wandb_client",
    "uavseg.utils.concurrency",
    "uavseg.utils.console",
    "uavseg.utils.device",
    "uavseg.utils.environment",
    "uavseg.utils.files",
    "uavseg.utils.hashing",
    "uavseg.utils.imports",
    "uavseg.utils.local_code",
    "uavseg.utils.source",
)
CLASS_KEYS = ("task", "_target_")
# The config groups that can name classes, and the prefix of their components.
COMPONENT_KINDS = {
    "loss": "task",
    "expert": "expert",
    "optimizer": "optimizer",
    "scheduler": "scheduler",
    "callbacks": "callback",
    "augmentation": "augmentation",
    "dataset": "dataset",
}
# A run records the versions of these libraries, and does not hash the source of their classes.
LIBRARY_PACKAGES = ("albumentations", "pytorch_lightning", "timm", "torch", "torchvision")


def is_neutral(module: str) -> bool:
    """Return whether a module, by its dotted name, cannot change a result."""
    return any(module == name or module.startswith(f"{name}.") for name in NEUTRAL_MODULES)


def find_class_paths(settings: Any) -> Iterator[str]:
    """Yield the dotted path of each class that nested settings name."""
    for item in settings if isinstance(settings, list) else ():
        yield from find_class_paths(item)
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if key in CLASS_KEYS and isinstance(value, str):
            yield value
        else:
            yield from find_class_paths(value)


@cache
def get_class_components() -> dict[str, str]:
    """Return the component of each task, distiller and expert class in the package, by its dotted path."""
    components = {}
    for component, file in CONFIGURED_COMPONENTS.items():
        (path,) = find_class_paths(yaml.safe_load((files("uavseg.conf") / file).read_bytes()))
        components[path] = component
    return components


@cache
def _get_architecture_entry_points() -> dict[str, Any]:
    return {f"architecture/{point.name}": point for point in entry_points(group="uavseg.architectures")}


@cache
def list_project_components() -> dict[str, tuple[str, ...]]:
    """Return the root modules of each component that the lock file covers."""
    classes = {name: (path.rpartition(".")[0],) for path, name in get_class_components().items()}
    architectures = {
        name: (point.module,)
        for name, point in _get_architecture_entry_points().items()
        if point.dist.name == "uavseg"
    }
    return SHARED_COMPONENTS | classes | architectures


def list_trusted_code(values: dict[str, Any]) -> list[str]:
    """Return ``trusted_code``, and the ``student._target_`` of a run and of the teachers trained for it."""
    paths = list(values["trusted_code"])
    if target := values["student"].get("_target_"):
        paths.append(target)
    if isinstance(values["teacher"], dict):
        paths += list_trusted_code(values["teacher"])
    return paths


def select_components(values: dict[str, Any], architectures: Iterable[str]) -> list[str]:
    """Return the components of a run. A third-party class is a component named after its dotted path.

    Args:
        values: The run's resolved settings.
        architectures: The networks that its training executes.

    Raises:
        UserError: The teacher's model file names untrusted code.
    """
    trusted_code = list_trusted_code(values)
    selected = list(SHARED_COMPONENTS)
    for architecture in architectures:
        if isinstance(values["teacher"], str):
            check_trusted(f"teacher={values['teacher']}", architecture, trusted_code)
        selected.append(f"architecture/{architecture}")
    for group, kind in COMPONENT_KINDS.items():
        for path in find_class_paths(values[group]):
            if path in get_class_components():
                selected.append(get_class_components()[path])
            elif not _is_library(path) and not _is_shared(split_import_path(path)[0]):
                selected.append(f"{kind}/{path}")
    return _add_base_components(list(dict.fromkeys(selected)))


@cache
def list_modules(component: str) -> dict[str, str]:
    """Return the digest of each module of a component."""
    if component not in list_project_components():
        digests, _ = _trace_third_party_imports(component)
        return digests
    roots = _get_roots(component)
    boundary = {
        module for name, modules in SHARED_COMPONENTS.items() if name != EVALUATION for module in modules
    }
    if component in SHARED_COMPONENTS:
        boundary.update(SHARED_COMPONENTS[EVALUATION])
    boundary.difference_update(roots)

    digests = {}
    pending = list(roots)
    while pending:
        module = pending.pop()
        if module in digests or module in boundary or is_neutral(module):
            continue
        if source := read_module(module):
            digests[module] = source.digest
            pending += [name for name in source.imports if _is_followed(name, roots[0])]
    return dict(sorted(digests.items()))


@cache
def _trace_third_party_imports(component: str) -> tuple[dict[str, str], list[str]]:
    """Return the digest of each of a component's own modules, and the locked modules that those import."""
    (root,) = _get_roots(component)
    digests: dict[str, str] = {}
    locked_modules = set()
    pending = [] if _is_library(root) else [root]
    while pending:
        module = pending.pop()
        source = None if module in digests or is_neutral(module) else read_module(module)
        if source is None:
            continue
        if _find_project_components(module):
            locked_modules.add(module)
            continue
        digests[module] = source.digest
        imports = [name for name in source.imports if _is_followed(name, root)]
        pending += _resolve_exports(imports, find_identifiers(source.path))
    return dict(sorted(digests.items())), sorted(locked_modules)


def _resolve_exports(imports: Iterable[str], identifiers: set[str]) -> Iterator[str]:
    """Yield ``imports``, with each package of the project replaced by the modules of its used exports."""
    for module in imports:
        source = read_module(module) if _is_project_module(module) else None
        if source is None or source.path.name != "__init__.py":
            yield module
            continue
        for name in source.imports:
            origin, _, attribute = name.rpartition(".")
            if attribute in identifiers and _is_project_module(origin) and not find_source_file(name):
                yield origin


def _add_base_components(selected: list[str]) -> list[str]:
    """Return ``selected``, and a component for each locked module that only a third-party one imports."""
    components = list(selected)
    for component in selected:
        if component in list_project_components():
            continue
        _, locked_modules = _trace_third_party_imports(component)
        for module in locked_modules:
            candidates = _find_project_components(module)
            if not set(candidates).intersection(components):
                components.append(min(candidates, key=lambda name: len(list_modules(name))))
    return components


def _find_project_components(module: str) -> list[str]:
    """Return the project's components whose root is ``module``, or else those that contain it."""
    if not _is_project_module(module):
        return []
    components = list_project_components()
    rooted_components = [name for name, roots in components.items() if module in roots]
    return rooted_components or [name for name in components if module in list_modules(name)]


def _is_shared(module: str) -> bool:
    """Whether a module is neutral, or in a component that every run has."""
    if is_neutral(module):
        return True
    return _is_project_module(module) and any(module in list_modules(name) for name in SHARED_COMPONENTS)


def _is_library(path: str) -> bool:
    return path.partition(".")[0] in LIBRARY_PACKAGES


def _is_project_module(module: str) -> bool:
    return module.partition(".")[0] in _get_project_packages()


def _get_roots(component: str) -> tuple[str, ...]:
    if component in list_project_components():
        return list_project_components()[component]
    if component in _get_architecture_entry_points():
        return (_get_architecture_entry_points()[component].module,)
    module, attributes = split_import_path(component.partition("/")[2])
    return (module if attributes else "",)


def _is_followed(module: str, root: str) -> bool:
    """Whether an import leads to the project, the root's package, or a local module beside that package."""
    package, root_package = module.partition(".")[0], root.partition(".")[0]
    if package == root_package or package in _get_project_packages():
        return True
    if root_package in _get_project_packages():
        return False
    directory = _get_import_directory(root_package)
    is_installed = str(directory) in (*site.getsitepackages(), site.getusersitepackages())
    return not is_installed and _get_import_directory(package) == directory


@cache
def _get_project_packages() -> set[str]:
    return {module.partition(".")[0] for roots in list_project_components().values() for module in roots}


def _get_import_directory(package: str) -> Path | None:
    path = find_source_file(package)
    return None if path is None else path.parents[path.name == "__init__.py"]
