"""The pages of the manual, and their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
PAGES = sorted(
    path.relative_to(PROJECT_DIRECTORY).as_posix()
    for pattern in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "results/README.md", "docs/**/*.md")
    for path in PROJECT_DIRECTORY.glob(pattern)
)
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    language: str
    text: str


def read_page(page):
    return (PROJECT_DIRECTORY / page).read_text(encoding="utf-8")


def read_code_blocks(page):
    return [CodeBlock(*groups) for groups in CODE_BLOCK.findall(read_page(page))]


def read_prose(page):
    """Return the text of a page without its code blocks."""
    return CODE_BLOCK.sub("", read_page(page))
