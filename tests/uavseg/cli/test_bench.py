"""The ``uavseg bench`` command."""

import json

import pytest
import typer
from typer.testing import CliRunner

from tests.uavseg.export.helpers import FORMAT_NAMES, write_brightness_dataset
from uavseg.cli.bench import bench
from uavseg.export.pipeline import export_model


def test_bench_reports_each_format(scene_model, tmp_path, monkeypatch):
    exports = {name: export_model(scene_model, name, tmp_path / name) for name in FORMAT_NAMES}
    for module in ("comparison", "efficiency"):
        monkeypatch.setattr(
            f"uavseg.profiling.{module}.measure_durations", lambda call, **_: [(call(), 0.02)[1]]
        )
    root = write_brightness_dataset(tmp_path / "data")
    (root / "classes.csv").write_text('name,r,g,b\nroad,255,255,0\n"café <&> ""x""",0,0,255\n', "utf-8")
    app = typer.Typer()
    app.command()(bench)
    arguments = [*map(str, [scene_model, *exports.values()]), "--tile", "256", "--device", "cpu"]
    result = CliRunner().invoke(app, [*arguments, "--root", str(root), "--json"], catch_exceptions=False)
    rows = json.loads(result.stdout)
    assert [row["format"] for row in rows] == ["plain pytorch", "pytorch", *FORMAT_NAMES]
    assert [row["winograd"] for row in rows[:2]] == [False, rows[1]["precision"] == "float32"]
    assert [row["miou"] for row in rows[2:]] == pytest.approx([rows[1]["miou"]] * 2, abs=0.02)
    assert (
        rows[3]["megabytes"]
        == sum(file.stat().st_size for file in exports["openvino"].parent.glob("model.*")) / 1e6
    )
    assert (rows[2]["latency_ms"], rows[2]["images_per_second"]) == (20, 8 / 0.02)
    table = CliRunner().invoke(app, arguments[1:2] + arguments[3:]).stdout.splitlines()
    assert table[1].split()[-3:] == ["–", "20.0", "400.0"]
