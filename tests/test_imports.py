"""Which package may import which, and what each entry point loads."""

import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("uavseg", "mekd", "thindyunet")
TASK_MODULES = ("module", "supervised", "semi_supervised", "finetune")


def list_packages():
    directories = [file.parent for name in PACKAGES for file in (ROOT / name).rglob("__init__.py")]
    return sorted(".".join(directory.relative_to(ROOT).parts) for directory in directories)


def test_layers_follow_the_contracts_in_pyproject():
    # A subprocess, because import-linter's logging configuration disables all existing loggers.
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


def test_networks_and_losses_import_neither_hydra_nor_lightning():
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    modules = graph.find_descendants("mekd") | graph.find_descendants("thindyunet")
    for module in modules:
        if module.rpartition(".")[2] not in TASK_MODULES:
            for library in ("hydra", "omegaconf", "pytorch_lightning"):
                assert graph.find_shortest_chain(module, library) is None


def test_product_imports_no_mock():
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    assert "unittest" not in graph.modules


def test_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(list_packages()) <= set(listed)


def test_every_exported_name_resolves():
    for name in list_packages():
        package = importlib.import_module(name)
        for attribute in getattr(package, "__all__", ()):
            assert getattr(package, attribute) is not None


@pytest.mark.parametrize(
    ("modules", "heavy_libraries"),
    [
        ("uavseg.cli.main", {"numpy", "hydra"}),
        ("uavseg.tables.build, uavseg.cli.train, mekd.config, mekd.distillers.config", {"torch"}),
    ],
)
def test_entry_point_loads_no_heavy_library(modules, heavy_libraries):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not heavy_libraries.intersection(loaded_modules)
