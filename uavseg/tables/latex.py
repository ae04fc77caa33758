"""Rendering result tables as LaTeX that compiles with any characters in their names."""

import re
import unicodedata
from collections.abc import Sequence

from uavseg.tables.definition import LABEL_CHARACTERS
from uavseg.tables.result_table import ResultTable, TableCell, TableHeading

TABULAR_SUFFIX = "-tabular.tex"


def _format_greek_letter(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")  # Unicode's spelling
    command = name.capitalize() if letter.isupper() else name
    return f"$\\{command}$"


_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\, they would be parsed as options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "−": "$-$",
    "–": "--",
    "✓": r"\checkmark{}",
    **{letter: _format_greek_letter(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}
_COLUMN_TYPES = {"left": "l", "center": "c", "right": "r"}
# The definition that a file gets if it uses the command.
_MACROS = {
    r"\checkmark": r"\providecommand{\checkmark}{$\surd$}% The fallback without amssymb.",
    r"\uavsegchar": (
        "% pdfLaTeX prints a character that it is not set up for as its code.\n"
        r"\providecommand{\uavsegchar}[2]{\ifdefined\Umathcode#1\else"
        r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}%"
    ),
}
_PACKAGES_BY_COMMAND = {r"\checkmark": "amssymb", r"\toprule": "booktabs", r"\resizebox": "graphicx"}


def render_latex(name: str, tables: Sequence[ResultTable]) -> str:
    """Render each table as a ``table`` environment, in one file for inclusion in a paper.

    Args:
        name: The table's name, such as ``mekd/table6``, from which the default labels are derived.
        tables: The results of one definition on each dataset.
    """
    lines = []
    for table in tables:
        label = table.definition.label or f"tab:{name}"
        if table.definition.label is None or len(tables) > 1:
            label += f"-{table.dataset}"
        lines += _render_float(table, re.sub(f"[^{LABEL_CHARACTERS}]", "-", label))
    return _render_file(lines)


def render_tabular(table: ResultTable) -> str:
    """Render only the ``tabular`` environment, for a float that the paper defines."""
    return _render_file(_render_tabular(table))


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints ``text`` literally, with typographic double quotes."""
    # Consecutive hyphens would form a dash ligature, so {} separates them.
    parts = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", text))
    escaped = "{}".join("".join(map(_escape_character, part)) for part in parts)
    return re.sub(r'"([^"]*)"', r"``\1''", escaped)


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if not character.isprintable():
        return " "
    if character <= "ÿ":  # Latin-1
        return character
    return f"\\uavsegchar{{{character}}}{{{ord(character):04X}}}"


def _render_file(lines: Sequence[str]) -> str:
    """Join the lines, after a comment that names their packages and the definitions of their macros."""
    source = "\n".join(lines)
    packages = ",".join(package for command, package in _PACKAGES_BY_COMMAND.items() if command in source)
    comment = rf"% Needs \usepackage[T1]{{fontenc}} and \usepackage{{{packages}}}"
    macros = [definition for command, definition in _MACROS.items() if command in source]
    return "\n".join([comment, *macros, source]) + "\n"


def _render_float(table: ResultTable, label: str) -> list[str]:
    return [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(table.title)}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *_render_tabular(table),
        r"}\par\smallskip",
        rf"\parbox{{\linewidth}}{{\footnotesize {escape_latex(table.caption)}}}",
        r"\end{table}",
    ]


def _render_tabular(table: ResultTable) -> list[str]:
    headings = table.format_header()
    column_types = "".join(_COLUMN_TYPES[heading.alignment] for heading in headings)
    return [
        rf"\begin{{tabular}}{{{column_types}}}",
        r"\toprule",
        " & ".join(map(_format_heading, headings)) + r" \\",
        r"\midrule",
        *map(_format_row, table.format_body()),
        r"\bottomrule",
        r"\end{tabular}%",
    ]


def _format_heading(heading: TableHeading) -> str:
    if heading.latex is None:
        return escape_latex(heading.text)
    return f"{escape_latex(heading.prefix)}{{{heading.latex}}}{escape_latex(heading.suffix)}"


def _format_row(cells: Sequence[TableCell]) -> str:
    name_cell, *value_cells = cells
    # The braces keep a leading [ or * from being parsed as an option of the preceding \\.
    name = escape_latex(name_cell.text) if name_cell.latex is None else f"{{{name_cell.latex}}}"
    values = [cell.format_markup(_escape_value, r"\textbf{%s}", r"\underline{%s}") for cell in value_cells]
    return " & ".join([name, *values]) + r" \\"


def _escape_value(text: str) -> str:
    """Escape a value, with a minus sign in place of the hyphen of a negative number."""
    return escape_latex(re.sub(r"-(?=\d)", "−", text))
