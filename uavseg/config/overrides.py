"""Parsing and quoting command-line overrides in Hydra's grammar."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import OverrideParseException

OUTPUT_KEYS = ("runs_dir", "tables_dir", "cache_dir")
PATH_KEYS = (
    *OUTPUT_KEYS,
    "data_dir",
    "dataset.root",
    "dataset.unlabeled",
    "student.init",
    "student.pretrained",
    "teacher",
)
NAME_KEYS = (
    "dataset.background",
    "dataset.class_field",
    "dataset.layers",
    "dataset.unscored",
    "dataset.small",
    "dataset.rare",
    "logger.group",
    "logger.tags",
)


def quote_string(text: str) -> str:
    """Quote ``text`` as one value of an override. Interpolations in it stay active."""
    return QuotedString(text, Quote.single).with_quotes()


def quote_literal(text: str) -> str:
    """Quote ``text`` as one value of an override, and escape its interpolations."""
    return quote_string(re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def parse_override(override: str) -> Override:
    """Parse one ``KEY=VALUE`` argument, or raise ``OverrideParseException``."""
    # Only the plural method converts the parser's errors to that exception.
    return OverridesParser.create().parse_overrides([override])[0]


def quote_paths(overrides: Iterable[str], *, sweeping: bool = False) -> list[str]:
    """Quote the paths and names that Hydra's grammar would reject or split, such as ``/x/vol (1)``.

    Args:
        overrides: Command-line arguments. Those of other keys are returned unchanged.
        sweeping: Whether comma-separated input paths stay a sweep, unless the whole value is a path.
    """
    quoted_overrides = []
    for override in overrides:
        prefixed_key, separator, value = override.partition("=")
        key = prefixed_key.lstrip("+")
        if separator and key in PATH_KEYS:
            value = _quote_path(value, may_sweep=sweeping and key not in OUTPUT_KEYS)
        elif separator and key in NAME_KEYS and _try_parse_value(value) is None:
            value = _quote_names(value)
        quoted_overrides.append(prefixed_key + separator + value)
    return quoted_overrides


def _quote_names(value: str) -> str:
    list_match = re.fullmatch(r"\[(.*)\]", value)
    if list_match is None:
        return quote_literal(value)
    names = [quote_literal(name.strip()) for name in list_match[1].split(",")]
    return f"[{','.join(names)}]"


def _quote_path(value: str, *, may_sweep: bool) -> str:
    if value.lower() in ("null", "true", "false"):
        return value
    path = Path(os.path.expanduser(value))  # noqa: PTH111, as it leaves an unknown ~name unchanged
    if _path_exists(path) or any("${" in parent.name and _path_exists(parent) for parent in path.parents):
        return quote_literal(str(path))
    if re.fullmatch(r"""'.*'|".*"|\[.*=.*\]""", value):
        return value
    if may_sweep:
        if "," in value and all(map(_path_exists, value.split(","))):
            return ",".join(map(quote_literal, value.split(",")))
        override = _try_parse_value(value)
        if override is not None and override.is_sweep_override():
            return value
    return quote_string(value if "${" in value else str(path))


def _path_exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110, as Path.exists fails on text that is too long for a name


def _try_parse_value(value: str) -> Override | None:
    try:
        return parse_override(f"key={value}")
    except OverrideParseException:
        return None
