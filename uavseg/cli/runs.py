"""``uavseg runs``."""

import logging
from pathlib import Path
from typing import Annotated

import typer

logger = logging.getLogger(__name__)


def runs(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The runs_dir, or its warmups or stale directory.")
    ] = Path("runs"),
    sort: Annotated[
        str,
        typer.Option(
            metavar="KEY", help="score, time, modified, state, name, or a setting such as loss.dice."
        ),
    ] = "score",
    reverse: Annotated[bool, typer.Option("--reverse", help="Invert the order.")] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="A filter such as state=finished, seed=0,1, 'student=stdc*' or 'score>60'. Repeatable.",
            show_default=False,
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only the first N runs.", show_default=False)
    ] = None,
    score: Annotated[
        str,
        typer.Option(metavar="NAME", help="The val score. auto is miou, or detection.f1 for a drone model."),
    ] = "auto",
    wide: Annotated[bool, typer.Option("--wide", help="Show every setting that differs.")] = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a column for each setting that differs.")
    ] = False,
) -> None:
    """List runs with their state, val score, training time and the settings that differ."""
    from uavseg.runs.comparison import filter_runs, format_run_csv, format_run_list, sort_runs
    from uavseg.runs.listing import read_runs
    from uavseg.runs.objective import resolve_objective
    from uavseg.structures import TaskType

    resolve_objective(score, TaskType.DETECTION, "--score")  # A drone model has every score.
    all_runs = sort_runs(list(read_runs(directory, score)), sort, reverse=reverse)
    selected_runs = filter_runs(all_runs, where or [])[:limit]
    if as_csv:
        print(format_run_csv(selected_runs), end="")
    elif selected_runs:
        print(format_run_list(selected_runs, wide=wide))
    elif all_runs:
        logger.info(f"None of the {len(all_runs)} runs in {directory} matches --where.")
    else:
        logger.info(f"{directory} contains no runs.")
