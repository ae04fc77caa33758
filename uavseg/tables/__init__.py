"""Result tables: their YAML definitions, the runs behind them, and their output formats."""

from uavseg.tables.build import build_tables
from uavseg.tables.definition import TableDefinition, find_tables

__all__ = ["TableDefinition", "build_tables", "find_tables"]
