"""``uavseg demo``."""

from enum import Enum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer


class Paper(Enum):
    """The choices of ``--only``."""

    mekd = "mekd"
    thindyunet = "thindyunet"


DEFINITION_FILES = {Paper.mekd: "demo.yaml", Paper.thindyunet: "demo_drones.yaml"}


def demo(
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Overrides as for train.", show_default=False)
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory of runs and tables.")] = Path(
        "demo"
    ),
    only: Annotated[Paper | None, typer.Option(help="Run only one paper's demo.", show_default=False)] = None,
) -> None:
    """Train both papers' methods briefly on generated scenes, and compare each with its baseline."""
    from uavseg.tables.build import build_tables

    directory_overrides = [f"runs_dir={out / 'runs'}", f"tables_dir={out}"]
    papers = list(Paper) if only is None else [only]
    for paper in papers:
        definition_file = files("uavseg.experiments") / DEFINITION_FILES[paper]
        plan = build_tables(str(definition_file), ["seeds=[0]", *directory_overrides, *(overrides or [])])
        run = plan.runs[-1]  # the last row is the paper's method
        print(f"Model:  {run.model_file}\nReport: {run.report_file}\n")
