"""Refusing settings that nothing reads, which would otherwise be recorded as if they had acted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from omegaconf import DictConfig, OmegaConf

from uavseg.config import LossSettings, ScheduleSettings
from uavseg.errors import UserError
from uavseg.runs.components import get_class_components, list_modules
from uavseg.runs.identity import flatten_settings
from uavseg.runs.provenance import get_component_state
from uavseg.runs.run import Run
from uavseg.utils.source import find_identifiers, find_source_file

type UnusedOverrides = dict[str, str | None]
"""For each key of a command's overrides, why a run does not read it; None if it does."""

# The constructors of the other open groups refuse unknown arguments themselves.
_CHECKED_GROUPS = ("expert", "loss", "schedule")
_CONSTRUCTOR_GROUPS = ("expert.members", "loss.terms")
_BASE_SCHEDULE_KEYS = {field.name for field in fields(ScheduleSettings)}


def check_unknown_keys(composed: DictConfig, run: Run) -> None:
    """Refuse a key that is in no schema, and that neither an interpolation nor the user's own code names.

    Args:
        composed: The configuration with its interpolations unresolved.
        run: The run that was made from it.
    """
    references = _find_references(composed)
    for group in _CHECKED_GROUPS:
        for key, has_schema in _find_extra_keys(composed[group], group):
            if key not in references and not _is_named_in_source(
                key.rpartition(".")[2], run, is_typed=has_schema
            ):
                raise UserError(
                    f"Nothing reads the setting {key}, so it would have no effect. Remove it. "
                    "Add --cfg job to uavseg train to list the settings."
                )


def find_unused_overrides(composed: DictConfig, run: Run, overrides: Iterable[str]) -> UnusedOverrides:
    """Return, for the key of each override, why the run does not read it; None if it does.

    Args:
        composed: The configuration with its interpolations unresolved.
        run: The run that was made from it.
        overrides: The user's ``KEY=VALUE`` arguments.
    """
    inactive = _find_inactive_settings(composed, run)
    unused: UnusedOverrides = {}
    for override in overrides:
        if override.startswith("~"):
            continue
        key, _, value = override.lstrip("+").partition("=")
        if key == "expert":
            # A choice without members, such as dinov2, acts through conf/for_expert alone.
            is_active = not run.config.expert.members and (value == "none" or "unlabeled" in run.settings)
            reasons = [None if is_active else inactive.get("expert.members")]
        elif key == "schedule":
            reasons = [
                reason
                for prefix, reason in inactive.items()
                if prefix.startswith("schedule.")
                and prefix.removeprefix("schedule.") not in _BASE_SCHEDULE_KEYS
            ]
        else:
            reasons = [reason for prefix, reason in inactive.items() if f"{key}.".startswith(f"{prefix}.")]
        unused[key] = next(iter(reasons), None)
    return unused


def check_overrides_used(runs: Iterable[UnusedOverrides]) -> None:
    """Refuse an override that none of a command's runs reads."""
    reasons: UnusedOverrides = {}
    for unused in runs:
        reasons |= {key: reason for key, reason in unused.items() if reasons.get(key, "") is not None}
    for key, reason in reasons.items():
        if reason is not None:
            raise UserError(f"Nothing reads the setting {key}, as {reason}. Remove it from the overrides.")


def _find_inactive_settings(composed: DictConfig, run: Run) -> dict[str, str]:
    """Return the reason why each setting, or group of settings, that exists has no effect on this run."""
    config = run.config
    references = _find_references(composed)
    inactive = {
        f"recipe.{key}": f"no setting refers to it under budget={config.budget.name}"
        for key in config.recipe.options
        if f"recipe.{key}" not in references
    }
    if config.budget.epochs is not None and "recipe.steps" in inactive:
        inactive["recipe.steps"] = "budget.epochs replaces it"
    feed = config.evaluation.feed
    unused_by_feed = {
        "whole": ("evaluation.tile", "evaluation.tile_stride"),
        "stretched": ("evaluation.tile_stride", "augmentation.scale"),
    }
    inactive |= dict.fromkeys(unused_by_feed.get(feed, ()), f"evaluation.feed is {feed}")
    if config.student.init is not None and config.student.pretrained:
        inactive["student.pretrained"] = "student.init gives all weights"

    if config.scheduler._target_ is not None:
        inactive["schedule.learning_rate_ramp"] = "scheduler._target_ sets every rate"
    if not config.logger.wandb:
        inactive["logger.log_model"] = "W&B is off"

    loss = config.loss
    for key, loss_key in loss.AUGMENTATION_KEYS.items():
        if composed.augmentation[key] is not None:
            inactive[f"loss.{loss_key}"] = f"augmentation.{key}={composed.augmentation[key]} replaces it"
    if loss.task not in get_class_components() or type(loss) is LossSettings:
        return inactive  # A third-party task may read any of the following.
    optional = {
        "teacher": [] if config.teacher is None else ["teacher"],
        "dataset.unlabeled": ["dataset.unlabeled"],
        "expert": ["expert.width", "expert.density", "expert.members"],
        "schedule": [f"schedule.{key}" for key in vars(config.schedule) if key not in _BASE_SCHEDULE_KEYS],
    }
    unused = [key for group, keys in optional.items() if group not in loss.OPTIONAL_GROUPS for key in keys]
    unused += loss.list_unused_settings(config)
    return inactive | dict.fromkeys(unused, f"loss={loss.name} does not use it")


def _find_references(composed: DictConfig) -> set[str]:
    """Return the keys to which interpolations refer. One in ``recipe`` counts only if that key is read."""
    unresolved: Any = OmegaConf.to_container(composed, resolve=False)
    targets = {
        key: {
            f"{key.rpartition('.')[0]}{name}" if name.startswith(".") else name
            for name in re.findall(r"\$\{(?:oc\.select:)?\s*([\w.]+)\s*[,}]", str(value))
        }
        for key, value in flatten_settings(unresolved).items()
    }
    references: set[str] = set()
    pending = [key for key in targets if not key.startswith("recipe.")]
    while pending:
        added = targets.get(pending.pop(), set()) - references
        references |= added
        pending += added
    return references


def _find_extra_keys(node: Any, path: str) -> Iterator[tuple[str, bool]]:
    """Yield each key that its node's schema lacks, and whether that node has a schema at all."""
    if not isinstance(node, DictConfig) or "_target_" in node or path in _CONSTRUCTOR_GROUPS:
        return
    schema = OmegaConf.get_type(node)
    names = {field.name for field in fields(schema)} if is_dataclass(schema) else set()
    for key in node:
        if key in names or f"{path}.{key!s}" in _CONSTRUCTOR_GROUPS:
            yield from _find_extra_keys(node[key], f"{path}.{key!s}")
        else:
            yield f"{path}.{key!s}", is_dataclass(schema)


def _is_named_in_source(name: str, run: Run, *, is_typed: bool) -> bool:
    """Released code reads only its schemas' keys, so for a typed group only edited modules are searched."""
    modules = {
        module
        for component in run.components
        for module in (
            get_component_state(component).get("edited", {}) if is_typed else list_modules(component)
        )
    }
    return any(name in _list_identifiers(module) for module in sorted(modules))


@cache
def _list_identifiers(module: str) -> set[str]:
    path = find_source_file(module)
    return set() if path is None else find_identifiers(path)
