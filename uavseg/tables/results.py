"""Collecting the metrics of a table's finished runs, and measuring their networks' efficiency."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from uavseg.runs.provenance import get_component_states
from uavseg.runs.run import Run
from uavseg.tables.definition import TableDefinition
from uavseg.tables.expansion import Replicate, TableEntry
from uavseg.tables.timing import is_timed, remove_shared_time
from uavseg.utils.console import show_progress
from uavseg.utils.files import read_json, write_json
from uavseg.utils.hashing import hash_json

type MetricsByRow = dict[str, dict[Replicate, dict[str, Any]]]
"""The content of ``metrics.json`` by row name and replicate."""

EFFICIENCY_KEY = "efficiency"
EFFICIENCY_FORMAT = 1


def select_finished_runs(entries: Sequence[TableEntry]) -> dict[str, Run]:
    """Return the first finished run of each row that has one, by row name."""
    runs: dict[str, Run] = {}
    for entry in entries:
        if entry.run.is_finished:
            runs.setdefault(entry.row, entry.run)
    return runs


def collect_metrics(definition: TableDefinition, entries: Sequence[TableEntry]) -> MetricsByRow:
    """Read the metrics of every finished run.

    Args:
        definition: If it has an ``efficiency.`` column, that measurement is added to one seed of each row.
        entries: The table's runs on one dataset.
    """
    metrics_by_row: MetricsByRow = {row.name: {} for row in definition.rows}
    for entry in entries:
        if entry.run.is_finished:
            metrics_by_row[entry.row][entry.replicate] = entry.run.read_metrics()
            if is_timed(definition):
                remove_shared_time(entry.run, metrics_by_row[entry.row][entry.replicate])
    runs = select_finished_runs(entries)
    if runs and any(column.key.startswith(f"{EFFICIENCY_KEY}.") for column in definition.columns):
        input_size = definition.efficiency_side
        input_size = min(input_size, entries[0].run.config.budget.validation_side or input_size)
        measurements = _measure_efficiency(list(runs.values()), input_size)
        for row, measurement in zip(runs, measurements, strict=True):
            first_metrics = next(iter(metrics_by_row[row].values()))
            first_metrics[EFFICIENCY_KEY] = measurement
    return metrics_by_row


def _measure_efficiency(runs: Sequence[Run], input_size: int) -> list[dict[str, Any]]:
    """Measure each run's network, with the results cached by version, hardware and source code.

    Timings are comparable only within one session, so a single cache miss measures all runs again.
    Efficiency does not depend on the weights, so the model files are not needed.
    """
    from uavseg.utils.device import (
        describe_hardware,
        disable_malloc_trim,
        get_local_device_name,
        select_device,
    )

    device = get_local_device_name(runs[0].config.trainer.device)
    versions = {"version": version("uavseg"), "torch": version("torch")}
    cache_files = []
    for run in runs:
        states = get_component_states(["optimization", f"architecture/{run.config.student.architecture}"])
        key = hash_json(versions, describe_hardware(select_device(device)), states)[:8]
        cache_files.append(Path(run.directory, f"efficiency-{input_size}-{key}.json"))
    if all(file.exists() for file in cache_files):
        return [read_json(file, EFFICIENCY_FORMAT) for file in cache_files]

    from uavseg.profiling.efficiency import MAC_COUNT_DESCRIPTION, measure_efficiency
    from uavseg.training.student import build_student

    disable_malloc_trim()  # otherwise, zeroing new pages dominates the time of wide feature maps
    header = {"format": EFFICIENCY_FORMAT, "side": input_size, "counted": MAC_COUNT_DESCRIPTION, **versions}
    measurements = [
        header | measure_efficiency(*build_student(run.config, run.dataset.index.classes), input_size, device)
        for run in show_progress(runs, "Timing networks")
    ]
    for file, measurement in zip(cache_files, measurements, strict=True):
        write_json(file, measurement)
    return measurements
