"""The generated reference and its generator."""

import pytest

from tests.docs.manual import read_page
from tools.generate_reference import PAGE_RENDERERS, Setting, read_options


@pytest.fixture(scope="module")
def options():
    return read_options()


@pytest.mark.parametrize("name", PAGE_RENDERERS)
def test_reference_is_current(name):
    assert read_page(f"docs/reference/{name}") == PAGE_RENDERERS[name](), "Run make docs."


def test_options_have_descriptions(options):
    assert [f"{option.group}/{option.name}" for option in options if not option.description] == []


def test_settings_have_descriptions(options):
    assert [setting.key for option in options for setting in option.settings if not setting.description] == []


def test_read_options_parses_and_inherits_comments(tmp_path):
    (tmp_path / "loss").mkdir()
    (tmp_path / "loss/base.yaml").write_text(
        "# Base.\nname: base\ncolor: '#fff'  # Inline\nterm:\n  # Above\n  weight: 1e-3\n"
    )
    (tmp_path / "loss/child.yaml").write_text(
        "# @package _global_\n# Child.\ndefaults: [base, schema, _self_]\nloss:\n  color: red\n"
    )
    base, child = read_options(tmp_path)
    assert base.settings == (
        Setting("loss.name", "base", ""),
        Setting("loss.color", "'#fff'", "Inline"),
        Setting("loss.term.weight", "1e-3", "Above"),
    )
    assert child.description == "Child."
    assert child.includes == ("loss=base",)
    assert child.settings == (Setting("loss.color", "red", "Inline"),)
