import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from segmentation_models_pytorch.losses import DiceLoss

import uavseg
from thindyunet import plateau
from thindyunet.crops import StretchedFrameDataset, TargetedCropDataset
from thindyunet.losses import compute_binary_cross_entropy, compute_dice_loss
from thindyunet.module import DroneTask
from uavseg.errors import RunInterruptedError, UserError
from uavseg.evaluation.scoring import score_split
from uavseg.io.resize import resize_to_square
from uavseg.runtime.serialization import read_model
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.validation import list_scored_indices


@pytest.fixture
def make_drone_run(compose_run, tmp_path):
    def make(*overrides, runs_dir="runs"):
        return compose_run(
            *("recipe=thindyunet", "dataset=synthetic", "dataset.train_scenes=5", "dataset.val_scenes=2"),
            *("dataset.size=64", "logger=none", "trainer.device=cpu", "trainer.precision=float32"),
            *(f"cache_dir={tmp_path / 'cache'}", f"runs_dir={tmp_path / runs_dir}", *overrides),
        )

    return make


SMALL = ("student.width=8", "student.depth=2", "budget.batch=2", "budget.crop=32")


def test_losses_match_references_and_skip_ignored_pixels():
    torch.manual_seed(0)
    logits = torch.randn(2, 6, 7)
    labels = torch.randint(2, (2, 6, 7), dtype=torch.uint8)
    labels[:, :2] = 255
    assert compute_dice_loss(logits, labels) == pytest.approx(
        DiceLoss("binary")(logits[:, 2:].contiguous(), labels[:, 2:].contiguous())
    )
    expected = F.binary_cross_entropy_with_logits(logits[:, 2:], labels[:, 2:].float())
    assert compute_binary_cross_entropy(logits, labels) == pytest.approx(expected)
    assert (
        compute_dice_loss(logits, torch.zeros_like(labels))
        == compute_binary_cross_entropy(logits, torch.full_like(labels, 255))
        == 0
    )


def test_full_budget_matches_paper(make_drone_run):
    config = make_drone_run("dataset.train_scenes=25", "dataset.size=32").config
    assert (config.budget.steps, config.budget.validations) == (50 * 2, 50)
    assert config.describe_budget() == "full, 100 steps of 24 frames stretched to 512×512"
    assert (config.schedule.learning_rate, config.evaluation.tile, config.evaluation.threshold) == (
        1e-4,
        512,
        0.9,
    )
    quick = make_drone_run("budget=quick", "schedule.learning_rate=0.5").config
    assert (quick.evaluation.feed, quick.evaluation.tile, quick.schedule.learning_rate) == (
        "tiled",
        1024,
        0.5,
    )
    assert make_drone_run("budget=quick").key != make_drone_run("budget=quick", "budget.validations=2").key


def test_plateau_lowers_rate_and_stops_run(make_drone_run):
    schedule = make_drone_run().config.schedule
    factors = [plateau.compute_lr_factor([0.5] * count, schedule) for count in (11, 12, 27, 28)]
    assert factors == pytest.approx([1, 0.15, 0.15, 0.15**2])
    assert not plateau.should_stop([0.5, *[0.5005] * 20], schedule)
    assert not plateau.should_stop([0.5, *[0.6] * 9, 0.4, *[0.6] * 9], schedule)
    assert plateau.should_stop([0.5, *[0.6] * 10], schedule)


def test_crops_target_drones_and_stretched_frames_match_inference():
    image = np.full((200, 300, 3), 90, np.uint8)
    labels = np.zeros((200, 300), np.uint8)
    labels[20:24, 250:254] = 1
    image[20:24, 250:254] = 100
    image[148:152, 40:44] = 255
    frames = [SimpleNamespace(image=image, labels=labels)]
    crop_options = {"batch": 2, "seed": 0, "flip": 0, "jitter": 0}

    def measure_fractions(focus):
        crops = [
            TargetedCropDataset(frames, focus_probability=focus, crop=32, scale=(1, 1), **crop_options)[item]
            for item in range(60)
        ]
        return np.mean([(crop["labels"].any(), crop["image"].max() == 255) for crop in crops], axis=0)

    assert measure_fractions(1) == pytest.approx([2 / 3, 1 / 3], abs=0.15)
    assert max(measure_fractions(0)) < 0.1
    assert np.array_equal(
        StretchedFrameDataset(frames, crop=64, **crop_options)[0]["image"], resize_to_square(image, 64)
    )


def test_drone_run_stops_early_and_resumes_exactly(make_drone_run, monkeypatch, stop_after):
    """The validation losses are scripted: the second is the best, and the rate falls after the third."""
    get_metrics = DroneTask.get_validation_metrics
    scripted_losses = {3: 0.9, 6: 0.5, 9: 0.7, 12: 0.8}
    monkeypatch.setattr(
        DroneTask,
        "get_validation_metrics",
        lambda task, scores: get_metrics(task, scores) | {"dice_loss": scripted_losses[task.step]},
    )
    compute_losses = DroneTask.losses
    rates = {}

    def record_rate(task, *arguments):
        rates[task.step] = task.trainer.optimizers[0].param_groups[0]["lr"]
        return compute_losses(task, *arguments)

    monkeypatch.setattr(DroneTask, "losses", record_rate)
    settings = (*SMALL, "schedule.stop_patience=2", "schedule.patience=0", "schedule.learning_rate=0.01")
    uninterrupted_run = make_drone_run(*settings)
    train_run(uninterrupted_run)
    metrics = uninterrupted_run.read_metrics()
    assert (metrics["steps"], metrics["best_step"], metrics["protocol"]["checkpoint"]) == (12, 6, "best")
    assert list(rates.values()) == pytest.approx([0.01] * 9 + [0.0015] * 3)
    best, last = (read_checkpoint(uninterrupted_run.directory / name) for name in ("best.ckpt", "last.ckpt"))
    network, info = read_model(uninterrupted_run.model_file)
    assert (best.step, last.step, info.feed, info.tile, info.threshold) == (6, 12, "stretched", 32, 0.9)
    name = "head.classifier.weight"
    assert torch.equal(network.state_dict()[name], best.state_dict[f"student.{name}"])
    assert not torch.equal(network.state_dict()[name], last.state_dict[f"student.{name}"])
    scored = score_split(
        uavseg.load(uninterrupted_run.directory, device="cpu"), uninterrupted_run.dataset.index, "test"
    )
    assert scored["dice_loss"] == pytest.approx(metrics["test"]["dice_loss"], abs=1e-4)
    assert "Stopped early, at step 12" in uninterrupted_run.report_file.read_text(encoding="utf-8")

    monkeypatch.setattr("uavseg.training.results.render_run_page", lambda *_: "")
    interrupted_run = make_drone_run(*settings, runs_dir="cut")
    stop_after(9, 12)
    for _ in range(2):
        with pytest.raises(RunInterruptedError):
            train_run(interrupted_run)
    train_run(interrupted_run)
    resumed = read_checkpoint(interrupted_run.checkpoint_file).state_dict
    assert all(torch.equal(weight, resumed[name]) for name, weight in last.state_dict.items())
    assert json.dumps(interrupted_run.read_metrics()["test"]) == json.dumps(metrics["test"])


def test_drone_run_learns_to_detect_from_crops(make_drone_run, disable_reports):
    scenes = ("dataset.train_scenes=24", "dataset.val_scenes=12", "student.width=16", "student.depth=2")
    run = make_drone_run(
        "budget=quick", *scenes, "budget.crop=32", "budget.steps=80", "schedule.learning_rate=0.01"
    )
    train_run(run)
    assert run.read_metrics()["test"]["detection"]["f1"] > 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.kind=aerial"], "needs two classes"),
        (["schedule=single_stage"], "needs schedule=plateau"),
        (["loss=supervised"], "need loss=dice"),
        (["augmentation.focus=0.5"], "focus=0.5 must be 0"),
        (["evaluation.threshold=1.5"], "threshold=1.5 is invalid: it should be less than 1"),
    ],
)
def test_drone_task_refuses_invalid_settings(make_drone_run, overrides, message):
    with pytest.raises(UserError, match=message):
        train_run(make_drone_run(*SMALL, *overrides))


def test_capped_validation_samples_whole_split(make_drone_run):
    run = make_drone_run(*SMALL, "budget.validation_images=4")
    task = DroneTask(run.config, run.prepare_data(), warmup=False)
    for frame_count, expected in [(100, [12, 37, 62, 87]), (3, [0, 1, 2])]:
        task.data = SimpleNamespace(splits={"val": range(frame_count)})
        assert list(list_scored_indices(task, "val")) == expected


def test_missing_data_is_reported_from_step_resolver(compose_run, tmp_path):
    with pytest.raises(UserError, match=r"^There is no directory .*dataset\.root=DIR"):
        compose_run("recipe=thindyunet", "dataset=drones", f"data_dir={tmp_path}")
