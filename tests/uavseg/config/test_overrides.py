"""Paths and names that Hydra's grammar, or OmegaConf's, would reject or misread."""

import shutil
import sys

import pytest

from uavseg.cli.train import run_hydra
from uavseg.config.overrides import parse_override, quote_paths
from uavseg.data.layouts.synthetic import synthetic
from uavseg.errors import UserError

DIRECTORY_NAMES = ["vol (1)", "données, mai", "[a=b]", "l'été", "'a'", "$HOME ${x} #1 50%", "-x=1"]
if sys.platform != "win32":
    DIRECTORY_NAMES += ['"q" \\y\\', "a:b?*"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    dataset_root = (
        synthetic(name="synthetic", root=root, train_scenes=1, val_scenes=1, size=32).build_index().root
    )
    table = dataset_root / "classes.csv"
    table.write_text(table.read_text().replace("ground", "pré (sec)"), encoding="utf-8")
    return dataset_root


@pytest.fixture(autouse=True)
def change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("directory", DIRECTORY_NAMES)
def test_paths_reach_the_run_unchanged(compose_run, scenes, tmp_path, directory):
    shutil.copytree(scenes, tmp_path / directory / "folder")
    outputs = [f"runs_dir={directory}/runs", f"cache_dir={tmp_path / directory / 'cache'}"]
    run = compose_run("dataset=folder", f"data_dir={directory}", "dataset.small=[pré (sec), road]", *outputs)
    assert run.dataset.index.root.absolute() == tmp_path / directory / "folder"
    assert run.directory.parent.absolute() == tmp_path / directory / "runs"
    assert run.config.cache_dir == tmp_path / directory / "cache"
    assert run.dataset.index.classes.small == ("pré (sec)", "road")


def test_interpolation_in_paths_is_resolved(compose_run, scenes):
    run = compose_run(
        "dataset=folder", f"dataset.root={scenes}", "cache_dir=c", "runs_dir=${cache_dir}/é (1)"
    )
    assert str(run.config.runs_dir) == "c/é (1)"


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("dataset.root=a,b", ["a", "b"]),
        ("dataset.root=vol (1),données", ["vol (1)", "données"]),
        ("dataset.root=x,y", ["x,y"]),
        ("runs_dir=a,b", ["a,b"]),
    ],
)
def test_commas_in_paths_select_sweep(tmp_path, override, values):
    for name in ("vol (1)", "données", "x,y"):
        (tmp_path / name).mkdir()
    parsed = parse_override(*quote_paths([override], sweeping=True))
    parsed_values = parsed.sweep_iterator() if parsed.is_sweep_override() else [parsed.value()]
    assert [getattr(value, "text", value) for value in parsed_values] == values


def test_train_accepts_any_config_directory_and_passes_paths_to_teacher(
    scenes, tmp_path, monkeypatch, capsys
):
    directory = tmp_path / "k=v ${x}"
    shutil.copytree(scenes, directory / "data")
    (directory / "extra").mkdir()
    (directory / "extra/own.yaml").write_text("# @package _global_\nseed: 7\n")
    runs = []

    def train(run):
        runs.append(run)
        raise UserError("far enough")

    monkeypatch.setattr("uavseg.cli.train.train_run", train)
    data = ["dataset=folder", f"dataset.root={directory / 'data'}", "cache_dir=cache"]
    with pytest.raises(UserError, match="far enough"):
        run_hydra(
            [*data, "--config-dir", str(directory), "+extra=own", "loss=kd", "teacher=['student=stdc1']"]
        )
    assert (runs[0].config.seed, runs[0].teacher.dataset.index.root) == (7, directory / "data")
    assert "Error executing job" not in capsys.readouterr().err
