import json

import pytest
import rasterio
from affine import Affine
from typer.testing import CliRunner

from tests.uavseg.data.geo.geo_helpers import write_features, write_raster
from uavseg.cli.main import app
from uavseg.errors import UserError
from uavseg.runtime.formats import read_model_info


@pytest.mark.slow
def test_eval_reads_a_map_as_training_did(tmp_path, monkeypatch, disable_reports):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_raster(tmp_path / "maps/site.tif")
    write_features(tmp_path / "maps/site.gpkg", field="Flächentyp")
    (tmp_path / "maps/classes.csv").write_text("name,id\nfield,1\nroof,2\n")
    overrides = [
        *("dataset=geo", "dataset.root=maps", "dataset.class_field=Flächentyp", "dataset.background=Ödland"),
        *(
            "dataset.block_size=32",
            "dataset.gsd=0.4",
            "recipe=student_only",
            "student=realtime",
            "student.width=8",
        ),
        *("budget=smoke", "budget.steps=1", "budget.validation_images=null", "budget.validation_side=null"),
        *("trainer.device=cpu", "trainer.winograd=false", "trainer.precision=float32", "logger=none"),
    ]
    result = CliRunner().invoke(app, ["train", *overrides], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    (model_path,) = tmp_path.glob("runs/*/model.safetensors")
    assert read_model_info(model_path).gsd == 0.4

    result = CliRunner().invoke(
        app, ["eval", str(model_path), "--root", "maps", "--json"], catch_exceptions=False
    )
    expected = json.loads(model_path.with_name("metrics.json").read_text())["val"]
    assert json.loads(result.stdout)["confusion"] == expected["confusion"]


def test_unlabeled_map_must_not_cover_val_blocks(tmp_path, compose_run):
    write_raster(tmp_path / "maps/site.tif")
    write_features(tmp_path / "maps/site.gpkg")
    overrides = (
        "recipe=finetune",
        "dataset=geo",
        f"dataset.root={tmp_path / 'maps'}",
        "dataset.block_size=32",
    )
    overrides += (f"cache_dir={tmp_path / 'cache'}",)
    with pytest.raises(UserError, match=r"site\.tif in dataset\.unlabeled covers ground of the val"):
        compose_run(*overrides, f"dataset.unlabeled={tmp_path / 'maps/site.tif'}")

    write_raster(tmp_path / "adjacent.tif")
    with rasterio.open(tmp_path / "adjacent.tif", "r+") as dataset:
        dataset.transform @= Affine.translation(dataset.width, 0)
    assert compose_run(*overrides, f"dataset.unlabeled={tmp_path / 'adjacent.tif'}").teacher is not None
