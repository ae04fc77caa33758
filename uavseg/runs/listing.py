"""Reading the runs of a directory from their JSON files alone, without their data or their configs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uavseg.errors import UserError, truncate_message
from uavseg.runs.identity import UNHASHED_DEFAULTS
from uavseg.runs.objective import DEFAULT_OBJECTIVE, get_default_objective, get_objective_value
from uavseg.runs.run import METRICS_FORMAT, RUN_FORMAT
from uavseg.utils.files import read_json

logger = logging.getLogger(__name__)

RUN_FILES = ("run.json", "metrics.json", "last.ckpt")
# The options of these groups, where they differ, explain which other keys a run has.
NAME_KEYS = ("dataset.name", "student.name", "loss.name")
# A user adds the keys below these to any recipe.
OPEN_PREFIXES = ("loss.terms.", "callbacks.", "optimizer.", "scheduler.", "augmentation.")
FINGERPRINT_KEYS = ("data", "unlabeled", "student.init", "student.pretrained", "teacher")
FINGERPRINT_LENGTH = 12


@dataclass(frozen=True)
class RunSummary:
    """One row of ``uavseg runs``.

    Attributes:
        directory: The run's directory.
        state: ``finished``, ``running``, ``partial`` with a checkpoint, or ``failed`` without one.
        objective: The name of ``score``; None unless the run is finished.
        score: A val score as a fraction.
        train_seconds: The time of a finished run's steps, including its warm-up.
        modified: The time at which the results or the checkpoint were last written, in Unix seconds.
        settings: The hashed settings by dotted key.
    """

    directory: Path
    state: str
    objective: str | None
    score: float | None
    train_seconds: float | None
    modified: float
    settings: dict[str, Any]


def read_runs(directory: Path, objective: str = DEFAULT_OBJECTIVE) -> Iterator[RunSummary]:
    """Yield the runs in a directory, and log a warning for each that cannot be read.

    Args:
        directory: A ``runs_dir``, its ``warmups`` or ``stale`` directory, or one run.
        objective: The val score to read.
    """
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Pass the runs_dir of your runs: uavseg runs DIR.")
    for run_directory in [directory] if (directory / "run.json").exists() else sorted(directory.iterdir()):
        try:
            if any((run_directory / name).exists() for name in RUN_FILES):
                yield _read_run(run_directory, objective)
        except (UserError, OSError) as error:
            logger.warning(f"Skipped {run_directory}: {truncate_message(error)}")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            logger.warning(f"Skipped {run_directory}: run.json or metrics.json is damaged ({error!r}).")


def find_differing_keys(runs: Sequence[RunSummary]) -> list[str]:
    """Return the keys of the settings that differ between runs, those that name a group's option first.

    A key that a run lacks is no difference if another student or loss explains that.
    """
    values_by_key = defaultdict(set)
    key_sets_by_names = defaultdict(set)
    for run in runs:
        key_sets_by_names[repr([run.settings.get(key) for key in NAME_KEYS[1:]])].add(frozenset(run.settings))
        for key, value in run.settings.items():
            values_by_key[key].add(repr(value))
    keys = {key for key, values in values_by_key.items() if len(values) > 1}
    for key_sets in key_sets_by_names.values():
        keys |= frozenset.union(*key_sets) - frozenset.intersection(*key_sets)
    keys |= {
        key
        for key in values_by_key
        if key.startswith(OPEN_PREFIXES) and any(key not in run.settings for run in runs)
    }
    leading_keys = [key for key in (*NAME_KEYS, "seed") if key in keys]
    return leading_keys + sorted(keys.difference(leading_keys))


def _read_run(directory: Path, objective: str) -> RunSummary:
    record_file = directory / "run.json"
    settings = UNHASHED_DEFAULTS | read_json(record_file, RUN_FORMAT, required=("settings",))["settings"]
    for key in FINGERPRINT_KEYS:
        if isinstance(settings.get(key), str):
            settings[key] = settings[key][:FINGERPRINT_LENGTH]
    metrics_file = directory / "metrics.json"
    if metrics_file.exists():
        metrics = read_json(metrics_file, METRICS_FORMAT, required=("val",))
        name = get_default_objective(metrics) if objective == DEFAULT_OBJECTIVE else objective
        score = get_objective_value(metrics, name)
        seconds = float(metrics["train_seconds"])
        return RunSummary(directory, "finished", name, score, seconds, metrics_file.stat().st_mtime, settings)
    checkpoint_file = directory / "last.ckpt"
    state, latest_file = ("partial", checkpoint_file) if checkpoint_file.exists() else ("failed", record_file)
    if _is_locked(directory):
        state = "running"
    return RunSummary(directory, state, None, None, None, latest_file.stat().st_mtime, settings)


def _is_locked(run_directory: Path) -> bool:
    """Return whether a process holds the lock of ``Run.acquire_lock``."""
    run_directory = run_directory.absolute()
    parent = run_directory.parent
    runs_directory = parent.parent if parent.name == "warmups" else parent
    lock_file = runs_directory / ".locks" / f"{run_directory.name.rpartition('-')[2]}.lock"
    if not lock_file.exists():
        return False
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A read-only directory.
        return False
