"""The ``uavseg`` command. Subcommands import their dependencies when they run, so that --help is fast."""

import io
import signal
import sys
from typing import Annotated

import typer

from uavseg.cli.bench import bench
from uavseg.cli.check import check
from uavseg.cli.demo import demo
from uavseg.cli.evaluate import evaluate
from uavseg.cli.export import export
from uavseg.cli.label import label
from uavseg.cli.predict import predict
from uavseg.cli.runs import runs
from uavseg.cli.table import dashboard, table
from uavseg.errors import handle_cli_errors

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def print_version(is_requested: bool) -> None:
    """Print the version and exit if ``--version`` was given."""
    if is_requested:
        from importlib.metadata import version

        print(f"uavseg {version('uavseg')}")
        raise typer.Exit


@app.callback()
def parse_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train, compare and ship small segmentation networks for drones."""
    from uavseg.utils.console import configure_logging  # Rich would double the time of --help.

    configure_logging()


def train(context: typer.Context) -> None:
    """Train a model, or with -m a sweep: uavseg train dataset=synthetic budget=quick."""
    from uavseg.cli.train import run_hydra

    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run_hydra(context.args)


app.command()(demo)
app.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)(train)
app.command()(table)
app.command()(runs)
app.command()(check)
app.command()(label)
app.command("eval")(evaluate)
app.command()(predict)
app.command()(export)
app.command()(bench)
app.command()(dashboard)


def main() -> None:
    """Run the command line, and report user errors without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # redirected output on Windows cannot encode Δ
    with handle_cli_errors():
        app()
