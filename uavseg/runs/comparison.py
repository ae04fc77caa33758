"""Filtering, sorting and formatting the rows of ``uavseg runs``."""

import csv
import difflib
import fnmatch
import io
import json
import operator
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from uavseg.errors import UserError, sanitize_message
from uavseg.runs.duration import format_duration
from uavseg.runs.listing import RunSummary, find_differing_keys
from uavseg.utils.console import format_percent
from uavseg.utils.files import escape_csv_formula

COLUMNS = ("name", "state", "score", "time", "modified")
DESCENDING_COLUMNS = ("score", "modified")
MAX_SHOWN_SETTINGS = 6
FILTER_PATTERN = re.compile(r"([^=!<>]+)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def filter_runs(runs: Sequence[RunSummary], conditions: Sequence[str]) -> list[RunSummary]:
    """Return the runs that meet every condition.

    Args:
        runs: All runs.
        conditions: ``KEY=A,B`` or ``KEY!=A,B`` with wildcards, or ``KEY<NUMBER`` and the like.
    """
    selected = list(runs)
    for condition in conditions:
        match = FILTER_PATTERN.fullmatch(condition)
        if match is None or (match[2] in COMPARISONS and _parse_number(match[3]) is None):
            raise UserError(
                f"--where {condition} is not a condition. Write KEY=VALUE, KEY!=VALUE, or 'KEY<NUMBER' "
                "with <, <=, > or >=."
            )
        key = _resolve_key(match[1].strip(), runs, "--where")
        selected = [run for run in selected if _meets_condition(_get_value(run, key), match[2], match[3])]
    return selected


def sort_runs(runs: Sequence[RunSummary], key: str, *, reverse: bool = False) -> list[RunSummary]:
    """Return the runs with the best score or the latest date first, and otherwise in ascending order.

    Args:
        runs: The runs to sort. Those without the value come last.
        key: A column or a setting.
        reverse: Whether to invert the order.
    """
    key = _resolve_key(key, runs, "--sort")

    def get_sort_key(run: RunSummary) -> tuple[bool, Any]:
        value = run.modified if key == "modified" else _get_value(run, key)
        return (False, value) if isinstance(value, int | float) else (True, _format_value(value))

    present = [run for run in runs if _get_value(run, key) is not None]
    missing = [run for run in runs if _get_value(run, key) is None]
    return sorted(present, key=get_sort_key, reverse=reverse != (key in DESCENDING_COLUMNS)) + missing


def format_run_list(runs: Sequence[RunSummary], *, wide: bool = False) -> str:
    """Return aligned lines. A Rich table would take seconds for thousands of rows.

    Args:
        runs: The rows.
        wide: Whether to show all differing settings, instead of the first ``MAX_SHOWN_SETTINGS``.
    """
    keys = find_differing_keys(runs)
    rows = [["Run", "State", "Val score", "Time", "Modified", "Settings that differ" if keys else ""]]
    for run in runs:
        settings = [f"{key}={_format_value(run.settings[key])}" for key in keys if key in run.settings]
        if not wide and len(settings) > MAX_SHOWN_SETTINGS:
            hidden_count = len(settings) - MAX_SHOWN_SETTINGS
            settings = [*settings[:MAX_SHOWN_SETTINGS], f"({hidden_count} more with --wide)"]
        score = "–" if run.objective is None else f"{run.objective} {format_percent(run.score)}"
        duration = "–" if run.train_seconds is None else format_duration(run.train_seconds)
        cells = [
            run.directory.name,
            run.state,
            score,
            duration,
            _get_value(run, "modified"),
            " ".join(settings),
        ]
        rows.append([sanitize_message(cell).replace("\n", r"\n") for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def format_run_csv(runs: Sequence[RunSummary]) -> str:
    """Return CSV with the score in percent, the time in seconds and a column for each differing setting."""
    keys = find_differing_keys(runs)
    rows: list[list[Any]] = [["directory", "state", "objective", "score", "time", "modified", *keys]]
    for run in runs:
        settings = [run.settings.get(key, "") for key in keys]
        measurements = [_get_value(run, column) for column in ("score", "time", "modified")]
        measurements = ["" if value is None else value for value in measurements]
        rows.append([str(run.directory), run.state, run.objective or "", *measurements, *settings])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_csv_formula(cell) if isinstance(cell, str) else _format_value(cell) for cell in row]
        for row in rows
    )
    return text.getvalue()


def _resolve_key(key: str, runs: Sequence[RunSummary], option: str) -> str:
    """Return a column or a setting. A group, such as ``student``, stands for its ``name``."""
    known_keys = set(COLUMNS).union(*(run.settings for run in runs))
    for candidate in (key, f"{key}.name"):
        if candidate in known_keys or not runs:
            return candidate
    suggestions = [*difflib.get_close_matches(key, known_keys), *COLUMNS]
    raise UserError(
        f"{option} names {key}, which is neither a column nor a setting in the run.json of these runs. "
        f"Use a key such as: {', '.join(dict.fromkeys(suggestions))}."
    )


def _get_value(run: RunSummary, key: str) -> Any:
    match key:
        case "name":
            return run.directory.name
        case "state":
            return run.state
        case "score":
            return None if run.score is None else round(100 * run.score, 6)
        case "time":
            return run.train_seconds
        case "modified":
            return datetime.fromtimestamp(run.modified).strftime("%Y-%m-%d %H:%M")
    return run.settings.get(key)


def _meets_condition(value: Any, comparison: str, operand: str) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if comparison in COMPARISONS:
        return is_number and COMPARISONS[comparison](value, float(operand))
    text = _format_value(value)
    is_equal = text == operand or any(
        fnmatch.fnmatchcase(text, pattern) or (is_number and value == _parse_number(pattern))
        for pattern in operand.split(",")
    )
    return is_equal == (comparison == "=")


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
