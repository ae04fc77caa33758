"""``uavseg check``."""

import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from uavseg.cli.check import check
from uavseg.data.layouts.synthetic import synthetic
from uavseg.errors import UserError


@pytest.fixture
def run_check(tmp_path):
    """Return a function that runs the command, and returns its lines with normalized whitespace."""
    app = typer.Typer()
    app.command()(check)

    def invoke(*arguments):
        overrides = [f"cache_dir={tmp_path / 'cache'}", f"tables_dir={tmp_path / 'tables'}"]
        result = CliRunner().invoke(app, [*map(str, arguments), *overrides], catch_exceptions=False)
        return {" ".join(line.split()) for line in result.stdout.splitlines()}

    return invoke


def generate_scenes(kind, root):
    return synthetic(
        kind=kind, name="synthetic", root=root, train_scenes=5, val_scenes=2, size=48
    ).build_index()


def test_check_counts_modalities_and_plots_drones(run_check, tmp_path):
    index = generate_scenes("drones", tmp_path / "vol (1)")
    lines = run_check("--dataset", "drones", "--root", index.root, "budget=smoke", "seeds=[0]")
    assert {"Images 5 2 2 9", "infrared 3 1 1 5", "visible 2 1 1 4", "Different sizes 1 1 1 1"} <= lines
    assert not any("Published" in line for line in lines)
    file_names = {path.name for path in (tmp_path / "tables/check-drones").iterdir()}
    assert file_names == {".uavseg", "report.html", "positions.png", "sizes.png"}


def test_check_reports_class_fractions_and_escapes_names(run_check, tmp_path):
    index = generate_scenes("aerial", tmp_path / "data")
    class_table = index.root / "classes.csv"
    class_table.write_text(class_table.read_text().replace("ground", "<ground>"))
    lines = run_check("--dataset", "folder", "--root", index.root, "--out", tmp_path / "out")
    fraction = sum((index.read_sample(sample)[1] == 0).mean() for sample in index.splits["train"]) / 5
    assert any(line.startswith(f"% <ground> {100 * fraction:.2f} ") for line in lines)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<ground>" not in page
    assert page.count("data:image/jpeg") == 4 + 2


def test_check_lists_every_problem_and_fails(run_check, tmp_path):
    index = generate_scenes("drones", tmp_path / "data")
    train = index.splits["train"]
    val = index.splits["val"][0]
    train[0].image.write_bytes(b"broken")
    train[4].mask.write_bytes(b"")
    val.image.write_bytes(train[1].image.read_bytes())
    with pytest.raises(UserError, match="has 3 problem"):
        run_check("--dataset", "drones", "--root", index.root)
    page = (tmp_path / "tables/check-drones/report.html").read_text(encoding="utf-8")
    assert all(str(path) in page for path in (train[0].image, train[4].mask, val.image))


def test_check_rejects_fully_ignored_split(run_check, tmp_path):
    index = generate_scenes("aerial", tmp_path / "data")
    with (index.root / "classes.csv").open("a") as class_table:
        class_table.write("ignore,1,2,3\n")
    for sample in index.splits["val"]:
        Image.new("RGB", (48, 48), (1, 2, 3)).save(sample.mask)
    with pytest.raises(UserError, match="has 1 problem"):
        run_check("--dataset", "folder", "--root", index.root)
