"""Links, anchors and file paths in the manual."""

import re

import pytest

from tests.docs.manual import PAGES, PROJECT_DIRECTORY, read_prose

LINK = re.compile(r"\]\((?!https?://)([^)#]*)(?:#([^)]*))?\)")
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)
SOURCE_PATH = re.compile(r"`((?:uavseg|mekd|thindyunet|conf|tests|docs)/[\w/]*(?:/|\.\w+))`")
PAGE_REFERENCE = re.compile(r"\bdocs/[\w/-]+\.md")


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of a page."""
    headings = HEADING.findall(read_prose(page))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    page_path = PROJECT_DIRECTORY / page
    for target, anchor in LINK.findall(read_prose(page)):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        if anchor:
            assert anchor in list_anchors(target_path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", [page for page in PAGES if page != "CHANGELOG.md"])
def test_source_paths_exist(page):
    paths = SOURCE_PATH.findall(read_prose(page))
    assert [path for path in paths if not (PROJECT_DIRECTORY / path).exists()] == []


def test_readme_links_every_page():
    targets = {target for target, _ in LINK.findall(read_prose("README.md"))}
    assert {page for page in PAGES if page.startswith("docs/")} <= targets


def test_pages_named_in_source_exist():
    for pattern in ("uavseg/**/*.py", "mekd/**/*.py", "thindyunet/**/*.py", "conf/**/*.yaml"):
        for path in PROJECT_DIRECTORY.glob(pattern):
            assert set(PAGE_REFERENCE.findall(path.read_text(encoding="utf-8"))) <= set(PAGES), path
