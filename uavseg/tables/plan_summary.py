"""The output of ``uavseg table --plan``."""

from uavseg.runs.plan import TrainingPlan
from uavseg.sweeps.plan_summary import describe_run_state, describe_stage_state, print_totals
from uavseg.tables.expansion import TableEntry


def print_plan(entries: dict[str, list[TableEntry]], plan: TrainingPlan) -> None:
    """Print one line for each entry, then the totals.

    Args:
        entries: The entries by table name.
        plan: The plan of all their runs.
    """
    first_table_by_key: dict[str, str] = {}
    for name, table_entries in entries.items():
        print(name)
        row_width = max(len(entry.row) for entry in table_entries)
        for entry in table_entries:
            run = entry.run
            if run.key in first_table_by_key:
                state = f"{describe_stage_state(run)}; shared with {first_table_by_key[run.key]}"
            else:
                state = describe_run_state(run, plan)
            first_table_by_key.setdefault(run.key, name)
            print(f"  {entry.dataset}  {entry.row:<{row_width}}  {entry.replicate}  {run.key}  {state}")
    print_totals(plan)
