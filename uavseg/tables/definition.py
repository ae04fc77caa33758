"""The schema of a table's YAML file, and the lookup of such files by name."""

import re
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from uavseg.config.constraints import NonNegativeInt, PositiveInt
from uavseg.config.parsing import parse_settings
from uavseg.errors import UserError

LABEL_CHARACTERS = "A-Za-z0-9:._-"


def _check_latex(name: str, latex: str | None) -> None:
    """Reject the LaTeX source of the heading ``name`` if it would break the surrounding ``tabular``."""
    if latex is None:
        return
    if not latex.isprintable():
        raise UserError(
            f"latex={latex!r} of '{name}' contains a control character. "
            "Write it on one line in single quotes, because YAML interprets a backslash in double quotes."
        )
    unescaped = re.sub(r"\\.", "", latex)
    if unescaped.count("$") % 2 or unescaped.count("{") != unescaped.count("}"):
        raise UserError(f"latex='{latex}' of '{name}' has an unmatched $ or brace. Close it.")
    if match := re.search(r"[%&#\\]", unescaped):
        raise UserError(f"latex='{latex}' of '{name}' has an unescaped {match[0]}. Escape or remove it.")


@dataclass
class ColumnDefinition:
    """One metric of a table. Rows are compared by the first column.

    Attributes:
        name: The column's heading.
        key: A dotted path into ``metrics.json``, or ``efficiency.`` and a key of that measurement.
        scale: The factor applied to the metric. The default converts a fraction to percent.
        digits: The number of decimal places.
        lower_is_better: Whether the smallest value ranks first.
        latex: LaTeX source that replaces ``name`` in the ``.tex`` files.
    """

    name: str
    key: str
    scale: float = 100.0
    digits: NonNegativeInt = 2
    lower_is_better: bool = False
    latex: str | None = None

    def __post_init__(self) -> None:
        _check_latex(self.name, self.latex)


@dataclass
class RowDefinition:
    """One configuration of a table.

    Attributes:
        name: The row's heading, and the W&B group of its runs.
        overrides: Applied after the table's overrides.
        published: By dataset, the paper's value for each column, or None where it gives none.
        published_classes: By dataset, the paper's IoU for each class name.
        components: Those of the table's components that have a check mark in this row.
        latex: LaTeX source that replaces ``name`` in the ``.tex`` files.
    """

    name: str
    overrides: list[str] = field(default_factory=list)
    published: dict[str, list[float | None]] = field(default_factory=dict)
    published_classes: dict[str, dict[str, float | None]] = field(default_factory=dict)
    components: list[str] = field(default_factory=list)
    latex: str | None = None

    def __post_init__(self) -> None:
        _check_latex(self.name, self.latex)


def _create_default_columns() -> list[ColumnDefinition]:
    return [
        ColumnDefinition("mIoU", "val.miou"),
        ColumnDefinition("mF1", "val.mf1"),
        ColumnDefinition("OA", "val.oa"),
    ]


@dataclass
class TableDefinition:
    """The content of a table's YAML file.

    Attributes:
        title: The table's heading.
        rows: The configurations to compare.
        datasets: The datasets to use unless the command names others.
        overrides: Applied to every row, before the row's overrides and the command's.
        columns: The metrics to report.
        reference: The name of the row that the others are compared with; by default the first.
        plot: If set, the first column is plotted against the rows, with this label on the x axis.
        scatter: The names of two columns, as x and y of a scatter plot with one point per row.
        pictures: The number of images on which each row's predictions are shown.
        per_class: Whether to append a column with each class's IoU.
        efficiency_side: The size in pixels of the square input on which ``efficiency.`` keys are measured.
        note: Text appended to the protocol below the table.
        components: The headings of the check-mark columns.
        label: The table's label in LaTeX. By default, it is derived from the table's name.
    """

    title: str
    rows: list[RowDefinition]
    datasets: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    columns: list[ColumnDefinition] = field(default_factory=_create_default_columns)
    reference: str | None = None
    plot: str | None = None
    scatter: list[str] = field(default_factory=list)
    pictures: NonNegativeInt = 0
    per_class: bool = False
    efficiency_side: PositiveInt = 1024
    note: str = ""
    components: list[str] = field(default_factory=list)
    label: str | None = None

    def __post_init__(self) -> None:
        if not self.rows or not self.columns:
            raise UserError("'rows' and 'columns' must not be empty.")
        row_names = [row.name for row in self.rows]
        if len(set(row_names)) < len(row_names):
            raise UserError(f"Row names must be unique, but they are: {', '.join(row_names)}.")
        if self.reference is not None and self.reference not in row_names:
            raise UserError(f"reference '{self.reference}' is not among the rows: {', '.join(row_names)}.")
        column_names = [column.name for column in self.columns]
        if self.scatter and sum(name in self.scatter for name in column_names) != 2:
            raise UserError(f"scatter is {self.scatter}, but must name two of: {', '.join(column_names)}.")
        for row in self.rows:
            for dataset, values in row.published.items():
                if len(values) != len(self.columns):
                    raise UserError(
                        f"Row '{row.name}' has {len(values)} published values for {dataset}, but there are "
                        f"{len(self.columns)} columns. Write null for a missing value."
                    )
        self._check_components()
        if self.label is not None and not re.fullmatch(f"[{LABEL_CHARACTERS}]+", self.label):
            raise UserError(f"label '{self.label}' is invalid. Use only ASCII letters, digits and : . _ -")

    def _check_components(self) -> None:
        if len(set(self.components)) < len(self.components):
            raise UserError(f"Components must be unique, but they are: {', '.join(self.components)}.")
        for row in self.rows:
            if unknown_names := [name for name in row.components if name not in self.components]:
                raise UserError(
                    f"Row '{row.name}' has the component '{unknown_names[0]}', but the table's 'components' "
                    f"are {self.components}. Add it there, or correct its spelling."
                )

    @property
    def reference_name(self) -> str:
        """The name of the row from which differences are computed."""
        return self.reference or self.rows[0].name

    @property
    def splits(self) -> list[str]:
        """The splits that the columns report."""
        key_prefixes = {column.key.partition(".")[0] for column in self.columns}
        return [split for split in ("val", "test") if split in key_prefixes]

    @property
    def main_split(self) -> str:
        """The split of the per-class IoUs and the example predictions."""
        return next(iter(self.splits), "val")


def list_builtin_tables() -> dict[str, Path]:
    """Return the files in ``experiments/`` by table name, such as ``mekd/table6``, in the papers' order."""
    definition_files = sorted(
        Path(str(files("uavseg.experiments"))).glob("*/*.yaml"),
        key=lambda file: (file.parent.name, "figure" in file.stem, len(file.stem), file.stem),
    )
    return {f"{file.parent.name}/{file.stem}": file for file in definition_files}


def find_tables(name: str) -> dict[str, TableDefinition]:
    """Read the definitions that a table name, a paper, ``figures``, ``all`` or a YAML file's path selects.

    Returns:
        The definitions by output name, which is relative to ``tables_dir`` and has no suffix.
    """
    builtin_tables = list_builtin_tables()
    selected_files = {
        key: file
        for key, file in builtin_tables.items()
        if name in ("all", key, file.parent.name) or (name == "figures" and "figure" in key)
    }
    if not selected_files and Path(name).is_file():
        selected_files = {Path(name).stem: Path(name)}
    if not selected_files:
        raise UserError(
            f"There is no table '{name}'. Give a YAML file, all, figures, a paper, "
            f"or one of: {', '.join(builtin_tables)}."
        )
    return {key: read_definition(file) for key, file in selected_files.items()}


class _DefinitionLoader(yaml.SafeLoader):
    """Reads scalars as strings, for the schema to convert, so a row named 0.10 or no keeps that name."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        prefix: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for prefix, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Reject duplicate keys. PyYAML keeps the last, so a row would silently lose overrides."""
        node = super().compose_mapping_node(anchor)
        seen_keys = []
        for key, _ in node.value:
            if key.value in seen_keys and key.value != "<<":
                raise UserError(
                    f"Line {key.start_mark.line + 1} repeats the key '{key.value}'. Merge the two values."
                )
            seen_keys.append(key.value)
        return node


def read_definition(file: Path) -> TableDefinition:
    """Read and validate a table's YAML file."""
    try:
        content = yaml.load(file.read_bytes(), _DefinitionLoader)
        if not isinstance(content, dict):
            raise UserError("It must be a mapping with the keys 'title' and 'rows'.")
        return parse_settings(TableDefinition, content)
    except (yaml.YAMLError, UserError) as error:
        raise UserError(f"{file} is not a valid table definition. {error}") from error
