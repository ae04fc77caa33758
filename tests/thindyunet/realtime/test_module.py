import pytest
import torch

import uavseg
from thindyunet.module import DroneTask
from uavseg.errors import RunInterruptedError, UserError
from uavseg.evaluation.scoring import score_split
from uavseg.evaluation.thresholds import CANDIDATE_THRESHOLDS
from uavseg.export.pipeline import export_model
from uavseg.export.quantization import QuantizationConfig
from uavseg.sweeps.single_run import train_run
from uavseg.training.datamodule import TaskDataModule
from uavseg.training.fit import build_task

pytestmark = pytest.mark.usefixtures("disable_reports")


@pytest.fixture
def make_realtime_run(compose_run, tmp_path):
    def make(*overrides, runs_dir="runs"):
        return compose_run(
            *("recipe=realtime", "dataset=synthetic", "dataset.train_scenes=24", "dataset.val_scenes=12"),
            *("dataset.size=64", "logger=none", "trainer.device=cpu", "trainer.precision=float32"),
            *("budget.batch=8", "budget.crop=32", "budget.steps=12", "augmentation.scale=[0.8,1.2]"),
            *(f"cache_dir={tmp_path / 'cache'}", f"runs_dir={tmp_path / runs_dir}", *overrides),
        )

    return make


def test_realtime_run_detects_drones_and_stores_threshold(make_realtime_run, tmp_path):
    run = make_realtime_run("budget.steps=200")
    train_run(run)
    metrics = run.read_metrics()
    index = run.dataset.index
    assert metrics["test"]["detection"]["f1"] > 0.6
    exported = export_model(
        run.directory, "openvino", tmp_path / "int8.xml", QuantizationConfig(index, max_loss=3, tile_count=8)
    )
    for file, tolerance in ((run.directory, 0), (exported, 0.15)):
        segmenter = uavseg.load(file, device="cpu")
        assert segmenter.info.threshold == metrics["protocol"]["threshold"] in CANDIDATE_THRESHOLDS
        assert segmenter.info.outline == 0.5
        scores = score_split(segmenter, run.dataset.index, "test")
        assert scores["detection"]["f1"] == pytest.approx(metrics["test"]["detection"]["f1"], abs=tolerance)


def test_realtime_resume_restores_best_threshold(make_realtime_run, stop_after, monkeypatch):
    """The scripted Dice losses make the first of two validations the best."""
    thresholds = iter([0.7, 0.8] * 2)
    get_metrics = DroneTask.get_validation_metrics
    monkeypatch.setattr("uavseg.evaluation.thresholds.select_threshold", lambda *_: next(thresholds))
    monkeypatch.setattr(
        DroneTask,
        "get_validation_metrics",
        lambda task, scores: get_metrics(task, scores) | {"dice_loss": task.step},
    )
    uninterrupted_run, interrupted_run = (
        make_realtime_run("budget.validations=2", runs_dir=name) for name in ("whole", "cut")
    )
    train_run(uninterrupted_run)
    stop_after(8)
    with pytest.raises(RunInterruptedError):
        train_run(interrupted_run)
    train_run(interrupted_run)
    assert interrupted_run.read_metrics()["validations"] == uninterrupted_run.read_metrics()["validations"]
    assert (
        uavseg.load(interrupted_run.directory, device="cpu").info.threshold
        == interrupted_run.read_metrics()["protocol"]["threshold"]
        == 0.7
    )


def test_realtime_run_keeps_configured_threshold(make_realtime_run):
    train_run(run := make_realtime_run("evaluation.threshold=0.123"))
    assert uavseg.load(run.directory, device="cpu").info.threshold == 0.123


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluation.feed=stretched", "whole or tiled"),
        ("loss.clutter=2", "loss.clutter"),
        ("student.width=12", "multiple of 8"),
    ],
)
def test_realtime_task_refuses_invalid_settings(make_realtime_run, override, message):
    with pytest.raises(UserError, match=message):
        train_run(make_realtime_run(override))


@pytest.mark.parametrize(
    ("budget", "crop", "specks", "scale"), [("full", 128, 0.5, [0.45, 3.2]), ("quick", 96, 0, [0.5, 2.2])]
)
def test_realtime_budget_selects_crop_settings(compose_run, tmp_path, budget, crop, specks, scale):
    run = compose_run(
        *("recipe=realtime", f"budget={budget}", "dataset=synthetic", "dataset.size=64"),
        *("dataset.train_scenes=2", "dataset.val_scenes=1", f"cache_dir={tmp_path}"),
    )
    values = run.values
    assert (values["budget"]["crop"], values["loss"]["specks"]) == (crop, specks)
    assert values["augmentation"]["scale"] == scale


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_realtime_loader_has_workers_on_gpu_and_same_batches(make_realtime_run, monkeypatch):
    monkeypatch.setattr("thindyunet.realtime.frame_buffer.BUFFER_BYTES", 5 * 4 * 64**2)  # The window slides.
    monkeypatch.setattr("pytorch_lightning.utilities.suggested_max_num_workers", lambda _: 16)
    run = make_realtime_run()
    task = build_task(run, run.prepare_data())
    cpu_loader = TaskDataModule(task).train_dataloader()
    task._device = torch.device("cuda:0")
    gpu_loader = TaskDataModule(task).train_dataloader()
    gpu_loader.pin_memory = False
    gpu_loader.multiprocessing_context = "fork"
    assert (cpu_loader.num_workers, gpu_loader.num_workers) == (0, 4)
    torch.testing.assert_close(list(gpu_loader), list(cpu_loader), rtol=0, atol=0)
