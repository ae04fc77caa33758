"""``uavseg table``: plan the runs, train the missing ones, and render the results."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from uavseg.errors import JobsFailedError
from uavseg.io.manifest import open_manifest
from uavseg.runs.plan import TrainingPlan
from uavseg.tables import formats
from uavseg.tables.curves import plot_row_curves
from uavseg.tables.definition import TableDefinition, find_tables, list_builtin_tables
from uavseg.tables.expansion import TableEntry, TableRequest, expand_tables, label_runs
from uavseg.tables.latex import TABULAR_SUFFIX, render_latex, render_tabular
from uavseg.tables.output import TableVariant, identify_variant, write_table
from uavseg.tables.page import TableSection, render_tables_page
from uavseg.tables.plan_summary import print_plan
from uavseg.tables.result_table import build_result_tables
from uavseg.tables.timing import list_timed_keys

logger = logging.getLogger(__name__)

REDIRECTED_CONSOLE_WIDTH = 240


def build_tables(
    name: str,
    arguments: Sequence[str],
    *,
    config_dir: Path | None = None,
    plan_only: bool = False,
    render_only: bool = False,
) -> TrainingPlan:
    """Train the runs that some tables lack, print the tables, and write them to ``tables_dir``.

    Args:
        name: A table such as ``mekd/table6``, a paper such as ``mekd``, ``figures``, ``all`` or a YAML file.
        arguments: Overrides for every row, ``seeds=[...]``, and Hydra's overrides such as the launcher.
        config_dir: A directory of additional config groups.
        plan_only: Only print the state of each run and a time estimate.
        render_only: Train nothing, and render the finished runs.

    Returns:
        The plan of all the tables' runs.

    Raises:
        JobsFailed: If a job failed. The tables are written first, with gaps.
    """
    definitions = find_tables(name)
    request = TableRequest.parse(arguments)
    entries = expand_tables(definitions, request, config_dir)
    plan = TrainingPlan([entry.run for table_entries in entries.values() for entry in table_entries])
    if plan_only:
        print_plan(entries, plan)
        return plan

    plan.resolve_stale_runs(may_retrain=not render_only)
    needs_training = not render_only and bool(plan.missing)
    failure = None
    if needs_training:
        try:
            _train_entries(entries, request, config_dir, list_timed_keys(definitions, entries))
        except JobsFailedError as error:
            failure = error

    config = plan.runs[0].config
    sections = {key: _build_section(definition, entries[key]) for key, definition in definitions.items()}
    builtin_tables = list_builtin_tables()
    variants = {
        key: identify_variant(
            key if key in builtin_tables else str(Path(name).resolve()), request, entries[key]
        )
        for key in definitions
    }
    _print_sections(sections)
    _write_sections(sections, variants, Path(config.tables_dir))
    if failure is not None:
        raise failure
    if needs_training:
        from uavseg.training.wandb_client import log_tables

        records = {key: formats.list_records(section.tables) for key, section in sections.items()}
        log_tables(config.logger, Path(config.tables_dir), formats.RECORD_FIELDS, records)
    return plan


def _train_entries(
    entries: dict[str, list[TableEntry]], request: TableRequest, config_dir: Path | None, timed_keys: set[str]
) -> None:
    from uavseg.sweeps.launcher import open_launcher
    from uavseg.sweeps.scheduler import launch

    first_entry = next(iter(entries.values()))[0]
    with open_launcher([*first_entry.overrides, *request.hydra_overrides], config_dir) as launcher:
        launch(TrainingPlan(label_runs(entries)), launcher, timed_keys)


def _build_section(definition: TableDefinition, entries: Sequence[TableEntry]) -> TableSection:
    tables = build_result_tables(definition, entries)
    figures = {}
    if definition.plot is not None or definition.scatter:
        from uavseg.tables.plots import plot_scatter, plot_sensitivity

        figures["plot"] = plot_scatter(tables) if definition.scatter else plot_sensitivity(tables)
    if definition.pictures:
        from uavseg.tables.qualitative import render_prediction_grids

        figures |= render_prediction_grids(definition, entries)
    curves = {table.dataset: plot_row_curves(table) for table in tables}
    return TableSection(definition.title, tables, figures, curves)


def _print_sections(sections: dict[str, TableSection]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = REDIRECTED_CONSOLE_WIDTH
    for section in sections.values():
        for table in section.tables:
            console.print(formats.build_rich_table(table))
            console.print(table.caption, end="\n\n", soft_wrap=True)


def _write_sections(
    sections: dict[str, TableSection], variants: dict[str, TableVariant], directory: Path
) -> None:
    """Write each section in every format, and one page of all sections if there are several."""
    with open_manifest(directory) as manifest:
        for name, section in sections.items():
            texts = {
                ".md": formats.render_markdown(section.tables),
                ".csv": formats.render_csv(section.tables),
                ".tex": render_latex(name, section.tables),
                ".html": render_tables_page(section.title, [section], (directory / name).parent),
                **{f"-{table.dataset}{TABULAR_SUFFIX}": render_tabular(table) for table in section.tables},
            }
            figures = {f"-{label}.png": figure for label, figure in section.figures.items()}
            stem = write_table(manifest, name, variants[name], texts, figures)
            logger.info(f"Written: {directory / stem}.{{md,csv,tex,html}}")
        if len(sections) > 1:
            page = render_tables_page("All tables", list(sections.values()), directory)
            variant = TableVariant.combine(variants.values())
            stem = write_table(manifest, "report", variant, {".html": page}, {})
            logger.info(f"Report: {directory / stem}.html")
