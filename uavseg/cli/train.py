"""``uavseg train``: a Hydra application.

``hydra.main`` reads the process's arguments, prints tracebacks for user errors, and builds a parser that
Python 3.14 rejects. This module therefore parses Hydra's flags itself, and calls the ``Hydra`` object.
"""

import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from hydra_plugins.uavseg_sweeper.sweeper import OptunaSweeper, WaveSweeper
from uavseg.config.overrides import quote_paths
from uavseg.errors import UserError
from uavseg.runs.composition import list_choices, make_checked_run, open_configs
from uavseg.runs.plan import TrainingPlan
from uavseg.sweeps.plan_summary import print_run_plan
from uavseg.sweeps.result import collect_result, print_result
from uavseg.sweeps.single_run import train_run

PUBLIC_GROUPS = ("dataset", "recipe", "student", "expert", "loss", "schedule", "budget", "trainer", "logger")
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
UNSUPPORTED_FLAGS = {
    ("--shell-completion", "-sc"): "uavseg train --help lists the groups, and --cfg job the settings.",
    ("--experimental-rerun",): "Repeat a run's command to resume or reuse it.",
}
HELP_TEMPLATE = """\
Usage: uavseg train dataset=NAME [GROUP=CHOICE ...] [KEY=VALUE ...] [OPTIONS]

  Train a model, or with -m a sweep. The same command resumes or reuses its run.

  uavseg train dataset=synthetic budget=quick
  uavseg train dataset=folder dataset.root=my-data student=resnet18 recipe=student_only
  uavseg train -m dataset=uavid loss.dice=0.3,0.7 seed=0,1
  uavseg train -m dataset=uavid hydra/sweeper=optuna 'loss.dice=interval(0,1)'

Groups:
{groups}

Options:
  --plan            Print what is finished, and the time and memory of the rest, without training.
  --cfg job         Print every setting of the run, without training.
  --config-dir DIR  Add a directory of custom config groups.
  -m, --multirun    Sweep over comma-separated values.
  --hydra-help      Show Hydra's other options.
  --version         Show the version.
  -h, --help        Show this message."""


def run_hydra(arguments: Sequence[str]) -> None:
    """Execute the command line that follows ``uavseg train``: Hydra's flags and overrides, in any order."""
    _check_flags_supported(arguments)
    parser = _build_parser()
    options = parser.parse_intermixed_args(arguments)
    if options.version:
        print(f"uavseg {version('uavseg')}")
        return
    if options.resolve and options.cfg is None:
        parser.error("--resolve requires --cfg")
    if options.plan and (options.cfg or options.info):
        parser.error("--plan cannot be combined with --cfg or --info")
    options.overrides = quote_paths(options.overrides, sweeping=options.multirun)

    for sweeper_class in (WaveSweeper, OptunaSweeper):  # Hydra's plugin discovery misses editable installs
        Plugins.instance().register(sweeper_class)
    with open_configs(options.config_dir):
        hydra = cast(Hydra, GlobalHydra.instance().hydra)
        if options.config_path is not None:
            _replace_main_config_path(hydra, options.config_path)
        if options.help:
            _print_help()
        elif options.hydra_help:
            hydra.hydra_help(options.config_name, parser, options)
        elif options.cfg is not None:
            hydra.show_cfg(
                options.config_name, options.overrides, options.cfg, options.package, options.resolve
            )
        elif options.info is not None:
            hydra.show_info(options.info, options.config_name, options.overrides)
        else:
            _run_application(hydra, options)


def _check_flags_supported(arguments: Sequence[str]) -> None:
    for flags, alternative in UNSUPPORTED_FLAGS.items():
        if any(argument.partition("=")[0] in flags for argument in arguments):
            raise UserError(f"uavseg train does not support Hydra's {flags[0]}. {alternative}")


def _build_parser() -> ArgumentParser:
    """Declare Hydra's flags. ``--hydra-help`` prints these help texts."""
    parser = ArgumentParser("uavseg train", add_help=False)
    parser.add_argument("overrides", nargs="*", help="KEY=VALUE or GROUP=CHOICE")
    parser.add_argument("--help", "-h", action="store_true", help="Show the help of uavseg train")
    parser.add_argument("--hydra-help", action="store_true", help="Show this message")
    parser.add_argument("--version", action="store_true", help="Show the version")
    parser.add_argument("--config-dir", "-cd", type=Path, help="Add a directory to the config search path")
    parser.add_argument("--config-path", "-cp", help="Replace the built-in configs with this directory")
    parser.add_argument("--config-name", "-cn", default="config", help="Compose another primary config")
    parser.add_argument("--resolve", action="store_true", help="With --cfg, resolve interpolations")
    parser.add_argument("--package", "-p", help="With --cfg, print only this config node")
    parser.add_argument("--plan", action="store_true", help="Estimate time and memory, without training")
    commands = parser.add_mutually_exclusive_group()
    commands.add_argument("--run", "-r", action="store_true", help="Train one run (the default)")
    commands.add_argument("--multirun", "-m", action="store_true", help="Train a sweep through the launcher")
    commands.add_argument(
        "--cfg", "-c", choices=("job", "hydra", "all"), help="Print the config [job|hydra|all]"
    )
    commands.add_argument(
        "--info",
        "-i",
        nargs="?",
        const="all",
        choices=INFO_TOPICS,
        help=f"Print information about Hydra [{'|'.join(INFO_TOPICS)}]",
    )
    return parser


def _replace_main_config_path(hydra: Hydra, config_path: str) -> None:
    search_path = hydra.config_loader.get_search_path()
    for element in search_path.get_path():
        if element.provider == "main":
            element.path = config_path
    hydra.config_loader = ConfigLoaderImpl(search_path)


def _print_help() -> None:
    """Replace Hydra's application help, which requires ``dataset=`` and also lists internal groups."""
    groups = [
        textwrap.fill(
            ", ".join(list_choices(group)), 100, initial_indent=f"  {group:<10}", subsequent_indent=" " * 12
        )
        for group in PUBLIC_GROUPS
    ]
    print(HELP_TEMPLATE.format(groups="\n".join(groups)))


def _run_application(hydra: Hydra, options: Namespace) -> None:
    """Train or plan a sweep if ``--multirun`` or ``hydra.mode`` requests one, and otherwise one run."""
    if options.multirun or hydra.get_mode(options.config_name, options.overrides) is RunMode.MULTIRUN:
        overrides = [*options.overrides, "hydra.mode=MULTIRUN"]
        if options.plan:
            _print_sweep_plan(hydra, options.config_name, overrides)
        else:
            hydra.multirun(options.config_name, _train_and_report, overrides)
        return
    for override in options.overrides:
        if override.lstrip("+").startswith(("hydra/sweeper", "hydra.sweeper")):
            raise UserError(f"{override} has no effect on a single run. Add -m.")
    if options.plan:
        config = hydra.compose_config(options.config_name, options.overrides, RunMode.RUN)
        print_run_plan(TrainingPlan([make_checked_run(config, _get_task_overrides(config.hydra))]))
        return

    errors = []

    def capture_error(config: DictConfig) -> float | None:
        # If the task function raises, Hydra prints all overrides, which may include an API key.
        try:
            return _train_and_report(config)
        except Exception as error:
            errors.append(error)
            return None

    hydra.run(options.config_name, capture_error, options.overrides)
    if errors:
        raise errors[0]


def _print_sweep_plan(hydra: Hydra, config_name: str, overrides: list[str]) -> None:
    config = hydra.compose_config(config_name, overrides, RunMode.MULTIRUN)
    context = HydraContext(hydra.config_loader, Callbacks(config))
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=_train_and_report, config=config
    )
    if not hasattr(sweeper, "print_plan"):  # Plugin discovery re-imports our classes, so isinstance fails.
        raise UserError(
            f"--plan cannot list the runs of {config.hydra.sweeper._target_}. "
            "Use the default sweeper or hydra/sweeper=optuna."
        )
    sweeper.print_plan(_get_task_overrides(config.hydra))


def _get_task_overrides(hydra_config: Any) -> list[str]:
    return cast(list[str], OmegaConf.to_container(hydra_config.overrides.task, resolve=False))


def _train_and_report(config: DictConfig) -> float | None:
    """Train the run of the current Hydra job, print its score and files, and return its objective."""
    run = make_checked_run(config, _get_task_overrides(HydraConfig.get()))
    train_run(run)
    print_result(run)
    return collect_result(run).objective
