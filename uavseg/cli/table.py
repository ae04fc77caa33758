"""``uavseg table`` and ``uavseg dashboard``."""

from typing import Annotated

import typer

from uavseg.cli.export import ConfigDirOption
from uavseg.errors import UserError


def table(
    name: Annotated[
        str,
        typer.Argument(
            help="A table such as mekd/table6, a paper such as mekd, figures, all, or a YAML file."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(help="Overrides as for train, and seeds=[0,1,2].", show_default=False),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="List the finished, shared and missing runs, without training.")
    ] = False,
    render_only: Annotated[
        bool, typer.Option("--render-only", help="Render the finished runs, without training.")
    ] = False,
    config_dir: ConfigDirOption = None,
) -> None:
    """Train the runs that a table lacks, then print it and write it as Markdown, CSV, LaTeX and HTML."""
    if plan and render_only:
        raise UserError("--plan and --render-only are mutually exclusive. Pass only one of them.")
    from uavseg.tables.build import build_tables

    build_tables(name, overrides or [], config_dir=config_dir, plan_only=plan, render_only=render_only)


def dashboard(
    entity: Annotated[str, typer.Option(help="Your W&B user or team.")],
    project: Annotated[str, typer.Option(help="The project, as in logger.project.")] = "uavseg",
) -> None:
    """Publish the W&B workspace that compares a project's runs."""
    from uavseg.sweeps.dashboard import publish_workspace

    print(publish_workspace(entity, project))
