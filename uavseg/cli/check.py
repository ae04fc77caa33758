"""``uavseg check``."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from uavseg.cli.export import ConfigDirOption
from uavseg.errors import UserError

logger = logging.getLogger(__name__)

MAX_LOGGED_PROBLEMS = 10


def check(
    dataset: Annotated[
        str, typer.Option(metavar="NAME", help="The dataset's layout, such as drones, uavid or folder.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Overrides, such as data_dir=DIR.", show_default=False)
    ] = None,
    root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The dataset's directory.", show_default="data/NAME")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The output directory of the report.", show_default="tables/check-NAME"
        ),
    ] = None,
    config_dir: ConfigDirOption = None,
) -> None:
    """Read every image and mask of a dataset, and report its problems and statistics."""
    from hydra import compose

    from uavseg.reports.data_page import DataReport
    from uavseg.runs.composition import open_configs
    from uavseg.runs.datasets import index_dataset
    from uavseg.tables.expansion import TableRequest

    arguments = list(overrides or [])
    if root is not None:
        arguments.append(f"dataset.root={root}")
    request = TableRequest.parse(arguments)
    if len(request.datasets) > 1:
        raise UserError(
            f"check reads one dataset, but dataset={','.join(request.datasets)} names several. "
            "Run it once for each."
        )
    name = request.datasets[0] if request.datasets else dataset
    # The recipe selects the kind of scenes that dataset=synthetic generates.
    recipe_overrides = ["recipe=thindyunet"] if dataset == "drones" else []
    with open_configs(config_dir):
        config = compose("config", [f"dataset={name}", *recipe_overrides, *request.overrides])
    index = index_dataset(config.dataset)

    report = DataReport.from_index(index, Path(config.cache_dir), config.dataset.title)
    page_file = report.write(out or Path(config.tables_dir, f"check-{index.name}"))
    print(f"{report.format_text()}\n\nReport: {page_file}")
    if report.problems:
        for problem in report.problems[:MAX_LOGGED_PROBLEMS]:
            logger.info(problem)
        raise UserError(f"{index.root} has {len(report.problems):,} problem(s). The report lists them all.")
