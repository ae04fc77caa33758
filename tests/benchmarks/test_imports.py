"""The benchmarks are too slow for CI, so this checks that every name they import or patch exists."""

import ast
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

import benchmarks
from benchmarks.cli import BENCHMARK_NAMES

MODULE_NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")]
DOTTED_PATH = re.compile(r"(benchmarks|mekd|os|sys|thindyunet|torch|uavseg)(\.\w+)+")


def list_syntax_nodes(module_name):
    return list(ast.walk(ast.parse(Path(import_module(module_name).__file__).read_bytes())))


def list_dotted_paths(module_name):
    """Return the string literals of a module that are dotted paths: patch targets and module names."""
    constants = [node.value for node in list_syntax_nodes(module_name) if isinstance(node, ast.Constant)]
    return [value for value in constants if isinstance(value, str) and DOTTED_PATH.fullmatch(value)]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_imports_resolve(module_name):
    """This includes the imports inside functions, except of mamba-ssm, which needs CUDA."""
    for node in list_syntax_nodes(module_name):
        if isinstance(node, ast.ImportFrom) and not node.module.startswith("mamba_ssm"):
            for alias in node.names:
                assert hasattr(import_module(node.module), alias.name), f"{node.module}.{alias.name}"


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_patch_targets_resolve(module_name):
    for path in list_dotted_paths(module_name):
        pkgutil.resolve_name(path)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_patch_targets_are_dotted_strings(module_name):
    """``patch.object`` and ``patch.multiple`` would escape ``test_patch_targets_resolve``."""
    attributes = [node for node in list_syntax_nodes(module_name) if isinstance(node, ast.Attribute)]
    assert [node.attr for node in attributes if ast.unparse(node.value) == "patch"] == []


def test_dotted_path_search_finds_patch_targets():
    assert "torch.optim.AdamW" in list_dotted_paths("benchmarks.baseline")


@pytest.mark.parametrize("name", BENCHMARK_NAMES)
def test_benchmark_has_entry_point(name):
    assert callable(import_module(f"benchmarks.{name}").run_benchmark)
