"""Composing overrides into a validated run."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_automatic_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import CompactHydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException, ValidationError

from uavseg.config.overrides import quote_literal, quote_paths
from uavseg.config.registry import SCHEMAS_KEY, find_schemas, parse_config, register_schemas
from uavseg.config.schemas import LossSettings
from uavseg.data.index import DataIndex
from uavseg.errors import UserError, make_missing_extra_error
from uavseg.runs.config_loader import CachingConfigLoader
from uavseg.runs.datasets import FingerprintedIndex, index_dataset
from uavseg.runs.resolvers import register_resolvers
from uavseg.runs.run import Run
from uavseg.runs.unused_settings import check_overrides_used, check_unknown_keys, find_unused_overrides
from uavseg.runtime.metadata import ModelInfo
from uavseg.utils.local_code import add_import_directories

CONFIG_PATH = "pkg://uavseg.conf"
# A teacher that is trained for a run inherits all overrides but these, so one teacher serves every row.
STUDENT_ONLY_OVERRIDES = re.compile(
    r"(recipe|student(?!\.pretrained=false)|expert|loss|schedule|optimizer|scheduler|callbacks|teacher|seed|logger\.group|hydra"
    r"|dataset\.unlabeled)\b"
)

LENGTH_OVERRIDES = re.compile(r"\+*budget\.(steps|epochs)=(?!null$)")


@cache
def register_with_hydra() -> None:
    """Register our resolvers, and the schemas of every installed package."""
    register_resolvers()
    register_schemas()


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Raise Hydra's errors about a command line as ``UserError``."""
    try:
        yield
    except CompactHydraException as error:
        message = str(error).partition("Config search path")[0].strip()
        if "submitit_slurm" in message.partition("\n")[0]:
            raise make_missing_extra_error("slurm", "Slurm") from error
        if isinstance(error, OverrideParseException):
            message = (
                f"Hydra's grammar cannot read {error.override}. Write KEY=VALUE, and put text with "
                "brackets, commas or accents in two pairs of quotes: KEY=\"'text'\"."
            )
        elif isinstance(error.__cause__, ValidationError):
            message = _format_omegaconf_error(error.__cause__)
        elif match := re.match(r"Could not override '([^']*)'", message):
            message = f"There is no setting '{match[1]}' here. Add --cfg job to uavseg train to list them."
        raise UserError(message) from error


@contextmanager
def open_configs(config_dir: Path | None = None) -> Iterator[None]:
    """Let ``hydra.compose`` find our config groups and those in ``config_dir``, as ``uavseg train`` does."""
    register_with_hydra()
    version.setbase("1.3")
    search_path = create_automatic_config_search_path(None, None, CONFIG_PATH)
    if config_dir is not None:
        if not config_dir.is_dir():
            raise UserError(f"--config-dir names {config_dir}, which is not a directory. Check the path.")
        search_path.prepend(
            "command-line", f"file://{config_dir.absolute()}", SearchPathQuery(provider="schema")
        )
    add_import_directories(Path.cwd(), *([] if config_dir is None else [config_dir]))
    GlobalHydra.instance().initialize(Hydra("uavseg", CachingConfigLoader(search_path)))
    try:
        with translate_hydra_errors():
            yield
    finally:
        GlobalHydra.instance().clear()


def list_choices(group: str) -> list[str]:
    """Return a config group's options, without the schemas. Call this inside :func:`open_configs`."""
    options = GlobalHydra.instance().config_loader().get_group_options(group)
    return [name for name in options if not name.endswith("schema")]


def open_dataset(
    name: str, root: Path, config_dir: Path | None = None, info: ModelInfo | None = None
) -> DataIndex:
    """Index a data set as ``uavseg train`` would, and log its notes.

    Args:
        name: An option of the ``dataset`` group.
        root: The value of ``dataset.root``.
        config_dir: A directory with the user's own config groups.
        info: A model. If it was trained on this layout, its ``dataset_options`` apply.
    """
    with open_configs(config_dir):
        choices = list_choices("dataset")
        if name not in choices:
            raise UserError(
                f"There is no data set called '{name}'. Choose from: {', '.join(choices)}. "
                "For a layout of your own, add --config-dir DIR."
            )
        config = compose("config", [f"dataset={name}", f"dataset.root={quote_literal(str(root))}"])
        return index_dataset(
            config.dataset, options=info.dataset_options if info and info.dataset == name else {}
        )


def resolve_config(composed: DictConfig) -> dict[str, Any]:
    """Return the plain values of a composed configuration, with the names of the schemas that it selected."""
    config = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True, enum_to_str=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} has no value. Add {error.full_key}=… to the command.") from error
    except OmegaConfBaseException as error:
        raise UserError(_format_omegaconf_error(error)) from error
    return values | {SCHEMAS_KEY: dict(find_schemas(config))}


def make_run(composed: DictConfig, overrides: Iterable[str]) -> Run:
    """Return the run of a composed configuration.

    Args:
        composed: What Hydra composed from ``overrides``. Under ``budget.epochs``, its steps are replaced.
        overrides: The command's overrides, which a teacher that is given as a list of overrides inherits.

    Raises:
        UserError: A setting is invalid or unknown, or the data set cannot be indexed.
    """
    overrides = list(overrides)
    _replace_steps_by_epochs(composed, overrides)
    values = resolve_config(composed)
    if not isinstance(values["teacher"], list | str | None):
        raise UserError(
            f"teacher={values['teacher']!r} is neither a model file nor a list such as ['student=dcswin']. "
            "Correct it."
        )
    config = parse_config(values | {"teacher": None})  # Reports invalid settings before any data is read.
    _move_augmentation_values(values, config.loss)
    if isinstance(values["teacher"], list):
        values["teacher"] = _compose_teacher(values["teacher"], overrides).values
    run = Run(values, FingerprintedIndex.open(values))
    check_unknown_keys(composed, run)
    return run


def make_checked_run(composed: DictConfig, overrides: list[str]) -> Run:
    """Return the only run of a command, and refuse any override that it does not read.

    Args:
        composed: What Hydra composed from ``overrides``.
        overrides: The command's overrides.
    """
    run = make_run(composed, overrides)
    check_overrides_used([find_unused_overrides(composed, run, overrides)])
    return run


def compose_run(overrides: Iterable[str], config_dir: Path | None = None) -> Run:
    """Return the run that ``uavseg train`` would train.

    Args:
        overrides: Its ``KEY=VALUE`` arguments.
        config_dir: A directory with the user's own config groups.
    """
    overrides = quote_paths(overrides)
    with open_configs(config_dir):
        return make_checked_run(compose("config", overrides), overrides)


def _compose_teacher(teacher_overrides: list[str], student_overrides: Iterable[str]) -> Run:
    inherited = [item for item in student_overrides if not STUDENT_ONLY_OVERRIDES.match(item.lstrip("+~"))]
    if any(map(LENGTH_OVERRIDES.match, teacher_overrides)):
        inherited = [item for item in inherited if not LENGTH_OVERRIDES.match(item)]
    teacher_overrides = quote_paths(teacher_overrides)
    composed = compose("config", [*inherited, *teacher_overrides])
    teacher = make_run(composed, [*inherited, *teacher_overrides])
    check_overrides_used([find_unused_overrides(composed, teacher, teacher_overrides)])
    return teacher


def _replace_steps_by_epochs(composed: DictConfig, overrides: list[str]) -> None:
    """Derive ``budget.steps`` from ``budget.epochs``, unless an override of the steps replaces a file's."""
    given = {match[1]: match.string for match in map(LENGTH_OVERRIDES.match, overrides) if match}
    if len(given) > 1:
        raise UserError(f"{given['epochs']} and {given['steps']} both set the run's length. Remove one.")
    if "steps" in given:
        composed.budget.epochs = None
    elif composed.budget.epochs is not None:
        composed.budget.steps = "${steps_in:${budget.epochs}}"


def _move_augmentation_values(values: dict[str, Any], loss: LossSettings) -> None:
    """Give each augmentation one key, so that it is applied once and equal crops have equal run names."""
    augmentation = values["augmentation"]
    for key, loss_key in loss.AUGMENTATION_KEYS.items():
        if augmentation[key] is not None:
            values["loss"][loss_key] = augmentation[key]
            augmentation[key] = None


def _format_omegaconf_error(error: OmegaConfBaseException) -> str:
    first_line = str(error).splitlines()[0]
    _, resolver_marker, message = first_line.partition("UserError raised while resolving interpolation: ")
    if resolver_marker:
        return message
    return f"{error.full_key or 'A setting'}: {first_line}. Correct it and run again."
