"""Keeping other jobs out of the training times that a table reports."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from uavseg.runs.run import Run
from uavseg.sweeps.gpu_sharing import SHARED_GPU_FILE
from uavseg.tables.definition import TableDefinition
from uavseg.tables.expansion import TableEntry

logger = logging.getLogger(__name__)

TIME_KEY = "train_seconds"


def is_timed(definition: TableDefinition) -> bool:
    """Return whether a table has a column of training times."""
    return any(column.key == TIME_KEY for column in definition.columns)


def list_timed_keys(
    definitions: Mapping[str, TableDefinition], entries: Mapping[str, Sequence[TableEntry]]
) -> set[str]:
    """Return the keys of the stages that must train alone.

    Args:
        definitions: The tables, by name.
        entries: The runs of each table, by the same names.
    """
    timed_entries = (entry for name in definitions if is_timed(definitions[name]) for entry in entries[name])
    return {stage.key for entry in timed_entries for stage in _list_timed_stages(entry.run)}


def remove_shared_time(run: Run, metrics: dict[str, Any]) -> None:
    """Remove the training time of a run that an earlier command trained on a shared GPU.

    Args:
        run: A finished run.
        metrics: The content of its ``metrics.json``, which is modified in place.
    """
    shared_stages = [
        stage for stage in _list_timed_stages(run) if (stage.directory / SHARED_GPU_FILE).exists()
    ]
    if shared_stages:
        metrics[TIME_KEY] = None
        directories = dict.fromkeys(str(stage.directory) for stage in (run, *shared_stages))
        logger.warning(
            f"The table omits {TIME_KEY} of {run.directory.name}, which shared its GPU with other jobs. "
            f"To measure it, delete {' and '.join(directories)}, and run the table again."
        )


def _list_timed_stages(run: Run) -> list[Run]:
    """A run's training time includes its warm-up, but not its teacher."""
    return [run] if run.warmup is None else [run.warmup, run]
