"""Expanding table definitions and command-line overrides into one run per dataset, row, fold and seed."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from hydra import compose
from hydra.core.override_parser.types import Override
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig, OmegaConf

from uavseg.config.overrides import parse_override, quote_paths
from uavseg.errors import UserError
from uavseg.runs.composition import make_run, open_configs, translate_hydra_errors
from uavseg.runs.run import Run
from uavseg.runs.unused_settings import UnusedOverrides, check_overrides_used, find_unused_overrides
from uavseg.tables.definition import TableDefinition

DEFAULT_SEEDS = (0, 1, 2)
FOLD_KEY = "dataset.fold"
FOLD_COUNT_KEY = "dataset.folds"


def get_override_key(override: str) -> str:
    """Return the config key of an override, without a ``+`` or ``~`` prefix."""
    return override.partition("=")[0].lstrip("+~")


@dataclass(frozen=True)
class TableRequest:
    """The command-line arguments that follow a table's name.

    Attributes:
        seeds: The seeds of every row.
        datasets: The datasets that replace those of the definition, if any.
        overrides: The overrides of every row, with paths quoted.
        hydra_overrides: Those that configure Hydra itself, such as ``hydra/launcher=joblib``.
    """

    seeds: list[int]
    datasets: list[str]
    overrides: list[str]
    hydra_overrides: list[str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        """Classify the arguments. Only ``seeds`` and ``dataset`` may have several values."""
        seeds = list(DEFAULT_SEEDS)
        datasets = []
        overrides = []
        hydra_overrides = []
        for argument in quote_paths(arguments):
            with translate_hydra_errors():
                override = parse_override(argument)
            key = get_override_key(argument)
            if key == "seed":
                raise UserError(f"A table runs several seeds. Write seeds=[0] instead of {argument}.")
            if key == "seeds":
                seeds = _list_override_values(override)
                if not seeds or not all(isinstance(seed, int) for seed in seeds):
                    raise UserError(f"{argument} is not a list of integers. Write seeds=[0,1,2].")
            elif key == "dataset":
                datasets = [str(name) for name in _list_override_values(override)]
            elif key == FOLD_KEY and override.is_sweep_override():
                raise UserError(f"{argument} has several values. Remove it to average over all the folds.")
            elif override.is_sweep_override():
                raise UserError(f"{argument} has several values, but a table takes one. Sweep with train -m.")
            elif override.is_hydra_override():
                hydra_overrides.append(argument)
            else:
                overrides.append(argument)
        return cls(seeds, datasets, overrides, hydra_overrides)


def _list_override_values(override: Override) -> list[Any]:
    """Return the distinct values of a sweep, a list or a scalar."""
    value = list(override.sweep_iterator()) if override.is_discrete_sweep() else override.value()
    return list(dict.fromkeys(value)) if isinstance(value, list) else [value]


class Replicate(NamedTuple):
    """What distinguishes the runs of one row. Rows are compared within a replicate.

    Attributes:
        seed: The run's seed.
        fold: The run's ``dataset.fold`` if the table averages over the folds, and otherwise None.
    """

    seed: int
    fold: int | None = None

    def __str__(self) -> str:
        return f"seed {self.seed}" if self.fold is None else f"fold {self.fold} seed {self.seed}"


@dataclass(frozen=True)
class TableEntry:
    """One run of a table.

    Attributes:
        dataset: The option of the ``dataset`` group.
        row: The row's name.
        overrides: The overrides from which the row was composed, without the seed.
        run: The row's run for one seed.
        fold: The run's ``dataset.fold`` if the table averages over the folds, and otherwise None.
    """

    dataset: str
    row: str
    overrides: list[str]
    run: Run
    fold: int | None = None

    @property
    def replicate(self) -> Replicate:
        """The run's seed and fold."""
        return Replicate(self.run.config.seed, self.fold)


def group_by_dataset(entries: Sequence[TableEntry]) -> dict[str, list[TableEntry]]:
    """Split a table's entries by dataset, preserving their order."""
    entries_by_dataset: dict[str, list[TableEntry]] = {}
    for entry in entries:
        entries_by_dataset.setdefault(entry.dataset, []).append(entry)
    return entries_by_dataset


class _TableExpander:
    """Composes each distinct list of overrides once, and tracks the overrides that have no effect."""

    def __init__(self, request: TableRequest) -> None:
        self.request = request
        self.requested_overrides: set[str] = set()
        self.applied_overrides: set[str] = set()
        self.unused_overrides: list[UnusedOverrides] = []
        self.cache: dict[tuple[str, ...], tuple[list[str], Run]] = {}

    def expand_table(self, name: str, definition: TableDefinition) -> list[TableEntry]:
        datasets = self._select_datasets(name, definition)
        self._check_varying_keys(name, definition)
        # An option chosen on the command line discards the definition's settings inside that group.
        replaced_groups = tuple(f"{get_override_key(override)}." for override in self.request.overrides)
        table_overrides = quote_paths(
            override for override in definition.overrides if not override.startswith(replaced_groups)
        )
        folds = self._list_folds(definition, table_overrides)
        entries = []
        for dataset in datasets:
            rows_by_key: dict[str, str] = {}
            for row, fold in product(definition.rows, folds):
                fold_overrides = [] if fold is None else [f"{FOLD_KEY}={fold}"]
                overrides, run = self._compose_row(
                    [f"dataset={dataset}", *table_overrides, *fold_overrides], quote_paths(row.overrides)
                )
                if run.key in rows_by_key:
                    raise UserError(
                        f"The rows '{rows_by_key[run.key]}' and '{row.name}' of {name} are the same run. "
                        "Check their overrides."
                    )
                rows_by_key[run.key] = row.name
                for seed in self.request.seeds:
                    seeded_run = Run(copy.deepcopy(run.values) | {"seed": seed}, run.dataset)
                    entries.append(TableEntry(dataset, row.name, overrides, seeded_run, fold))
        return entries

    def check_all_overrides_used(self) -> None:
        """Reject an override that no row has, or that no row reads."""
        if unknown_overrides := self.requested_overrides - self.applied_overrides:
            keys = ", ".join(sorted(map(get_override_key, unknown_overrides)))
            raise UserError(f"No row has the setting {keys}. Check its spelling with uavseg train --cfg job.")
        check_overrides_used(self.unused_overrides)

    def _select_datasets(self, name: str, definition: TableDefinition) -> list[str]:
        datasets = self.request.datasets or definition.datasets
        if not datasets:
            raise UserError(f"{name} names no dataset. Add dataset=NAME to the command.")
        requested_keys = set(map(get_override_key, self.request.overrides))
        if len(datasets) > 1 and "dataset.root" in requested_keys:
            raise UserError(
                f"dataset.root is one directory, but {name} uses the datasets {' and '.join(datasets)}. "
                "Add dataset=NAME, or use data_dir."
            )
        if len(datasets) > 1 and "dataset.title" in requested_keys:
            raise UserError(
                f"dataset.title names one dataset, but {name} uses {' and '.join(datasets)}. "
                "Add dataset=NAME."
            )
        return datasets

    def _list_folds(self, definition: TableDefinition, table_overrides: list[str]) -> Sequence[int | None]:
        """Return every fold if ``dataset.folds`` is set for all rows and ``dataset.fold`` for none."""
        shared = {get_override_key(item): item for item in (*table_overrides, *self.request.overrides)}
        row_keys = {get_override_key(item) for row in definition.rows for item in row.overrides}
        if FOLD_COUNT_KEY not in shared or FOLD_KEY in shared or row_keys & {FOLD_KEY, FOLD_COUNT_KEY}:
            return [None]
        fold_count = parse_override(shared[FOLD_COUNT_KEY]).value()
        # The schema reports an invalid value.
        return range(fold_count) if isinstance(fold_count, int) and fold_count > 1 else [None]

    def _check_varying_keys(self, name: str, definition: TableDefinition) -> None:
        """Reject a command-line override of a key in which the rows differ."""
        row_overrides = [set(row.overrides) for row in definition.rows]
        varying_overrides = set.union(*row_overrides) - set.intersection(*row_overrides)
        varying_keys = set(map(get_override_key, varying_overrides))
        if conflicting_keys := sorted(varying_keys & set(map(get_override_key, self.request.overrides))):
            raise UserError(
                f"The rows of {name} vary {', '.join(conflicting_keys)}. "
                "Remove that override, or write a custom table."
            )

    def _compose_row(self, table_overrides: list[str], row_overrides: list[str]) -> tuple[list[str], Run]:
        """Return the overrides that apply to a row, and its run with the default seed."""
        requested = (*table_overrides, *row_overrides, *self.request.overrides)
        if requested in self.cache:
            return self.cache[requested]
        overrides, config = _compose_applicable(requested, row_overrides)
        self.requested_overrides.update(requested)
        self.applied_overrides.update(overrides)
        run = make_run(config, overrides)

        # A definition sets recipe.* to define budget=full, which the other budgets ignore deliberately.
        exempt = {item for item in (*table_overrides, *row_overrides) if item.startswith("recipe.")}
        checked = [item for item in overrides if item not in exempt]
        # A row must read all of its overrides, whereas a shared override needs only one row that reads it.
        row_specific = [item for item in checked if item in row_overrides]
        shared = [item for item in checked if item not in row_overrides]
        check_overrides_used([find_unused_overrides(config, run, row_specific)])
        self.unused_overrides.append(find_unused_overrides(config, run, shared))
        self.cache[requested] = (overrides, run)
        return overrides, run


def _compose_applicable(overrides: Sequence[str], row_overrides: list[str]) -> tuple[list[str], DictConfig]:
    """Compose a row without the shared overrides of keys that it lacks, such as a distillation weight."""
    try:
        return list(overrides), compose("config", list(overrides))
    except ConfigCompositionException:
        optional = {
            item
            for item in overrides
            if "." in get_override_key(item) and not item.startswith(("+", "~")) and item not in row_overrides
        }
        base_config = compose("config", [item for item in overrides if item not in optional])
        applicable = [
            item
            for item in overrides
            if item not in optional or _has_key(base_config, get_override_key(item))
        ]
        return applicable, compose("config", applicable)


def _has_key(config: DictConfig, key: str) -> bool:
    parent_key, _, leaf_key = key.rpartition(".")
    parent = OmegaConf.select(config, parent_key)
    # `in` on a DictConfig is false for a key whose value is ???.
    return isinstance(parent, DictConfig) and leaf_key in list(parent)


def expand_tables(
    definitions: dict[str, TableDefinition], request: TableRequest, config_dir: Path | None = None
) -> dict[str, list[TableEntry]]:
    """Compose the runs of several tables.

    Args:
        definitions: The tables by name.
        request: The seeds, datasets and overrides of the command line.
        config_dir: A directory of additional config groups.

    Returns:
        By table name, the entries ordered by dataset, row, fold and seed.
    """
    expander = _TableExpander(request)
    with open_configs(config_dir):
        entries = {name: expander.expand_table(name, definition) for name, definition in definitions.items()}
    expander.check_all_overrides_used()
    return entries


def label_runs(entries: dict[str, list[TableEntry]]) -> list[Run]:
    """Return each distinct run with its row as ``logger.group``, and its tables added to ``logger.tags``."""
    first_entries: dict[str, TableEntry] = {}
    table_names = defaultdict(list)
    for name, table_entries in entries.items():
        for entry in table_entries:
            first_entries.setdefault(entry.run.key, entry)
            table_names[entry.run.key].append(name)
    return [
        Run(
            _label_values(entry.run, entry.run.config.logger.group or entry.row, table_names[key]),
            entry.run.dataset,
        )
        for key, entry in first_entries.items()
    ]


def _label_values(run: Run, group: str | None, tags: Sequence[str]) -> dict[str, Any]:
    """Return a run's values with a W&B group and more tags. Its teacher gets the tags but keeps its group."""
    labels = {"group": group, "tags": list(dict.fromkeys([*run.config.logger.tags, *tags]))}
    values = run.values | {"logger": run.values["logger"] | labels}
    if run.teacher is not None:
        values["teacher"] = _label_values(run.teacher, run.teacher.config.logger.group, tags)
    return values
