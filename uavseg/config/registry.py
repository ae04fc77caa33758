"""The schemas that Hydra composes with, and the typed ``Config`` of a composed result."""

import pkgutil
from collections.abc import Iterator
from dataclasses import fields, make_dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, get_type_hints

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from uavseg.config.parsing import parse_settings
from uavseg.config.schemas import Config, ExpertSettings, ExtensibleSettings, ScheduleSettings

SCHEMAS_KEY = "schemas"
"""The entry of a run's plain values that names the schema of each extensible group, by dotted key."""


def register_schemas() -> None:
    """Store our schemas, and those of the ``uavseg.schemas`` entry points, in Hydra's ``ConfigStore``."""
    schemas: dict[str, type] = {
        "schema": _create_root_schema(),
        "expert/schema": ExpertSettings,
        "schedule/schema": ScheduleSettings,
    }
    for entry_point in entry_points(group="uavseg.schemas"):
        schemas |= entry_point.load()
    for path, schema in schemas.items():
        group, _, name = path.rpartition("/")
        ConfigStore.instance().store(name, schema, group=group or None)


def find_schemas(node: DictConfig, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the class of each extensible schema that a YAML file selected.

    Args:
        node: A composed configuration, or a part of one.
        prefix: The dotted key of ``node``, with a trailing period.
    """
    for key, child in node.items_ex(resolve=False):
        if isinstance(child, DictConfig):
            yield from find_schemas(child, f"{prefix}{key!s}.")
            schema = OmegaConf.get_type(child)
            if schema is not None and issubclass(schema, ExtensibleSettings):
                yield f"{prefix}{key!s}", f"{schema.__module__}:{schema.__qualname__}"


def parse_config(values: dict[str, Any]) -> Config:
    """Return the typed settings of a run's plain values, each group under the schema that it selected."""
    groups = dict(values)
    for key, class_path in groups.pop(SCHEMAS_KEY).items():
        group_values = values
        for name in key.split("."):
            group_values = group_values[name]
        settings = parse_settings(pkgutil.resolve_name(class_path), group_values, key)
        # A nested schema, such as loss.distiller, only validates the arguments of a _target_.
        if key in groups:
            groups[key] = settings
    return parse_settings(Config, groups)


def _create_root_schema() -> type:
    """Derive from ``Config`` a schema that accepts a plug-in's keys, and a list of overrides as teacher."""
    annotations = get_type_hints(Config)
    declarations = []
    for field in fields(Config):
        annotation = annotations[field.name]
        if field.name == "teacher" or (
            isinstance(annotation, type) and issubclass(annotation, ExtensibleSettings)
        ):
            annotation = Any
        elif annotation is Path:
            annotation = str
        if field.metadata.get("is_config_key", True):
            declarations.append((field.name, annotation))
    return make_dataclass("Config", declarations)
