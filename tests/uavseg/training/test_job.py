import json

import numpy as np
import pytest
import torch

import uavseg
from mekd.module import MEKDTask
from mekd.supervised import SupervisedTask
from tests.uavseg.training.helpers import train_and_load_weights
from uavseg.errors import RunInterruptedError, UserError
from uavseg.evaluation.scoring import score_split
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def test_run_writes_its_files_and_matches_eval(make_tiny_run, capsys):
    run = make_tiny_run()
    weights = train_and_load_weights(run)
    assert {file.name for file in run.directory.iterdir()} >= {
        *("config.yaml", "last.ckpt", "model.safetensors", "metrics.json", "report.html", "history.csv")
    }
    assert {name.split(".")[0] for name in weights} == {"encoder", "decoder"}
    metrics = json.loads(run.metrics_file.read_text())
    assert (metrics["format"], metrics["steps"]) == (1, 12)
    assert metrics["experts"].keys() >= {"transformer", "mamba"}
    scored = score_split(uavseg.load(run.model_file, device="cpu"), run.dataset.index, "val")
    assert scored["miou"] == pytest.approx(metrics["val"]["miou"], abs=2e-3)
    assert np.sum(scored["confusion"]) == np.sum(metrics["val"]["confusion"])
    logged = (run.directory / "history.csv").read_text().splitlines()[0].split(",")
    assert {f"loss/{term}" for term in ("dice", "logit", "feature", "boundary", "routing")} < set(logged)
    assert "train/gate" in logged
    assert 'src="http' not in run.report_file.read_text()

    before = run.model_file.stat().st_mtime_ns
    train_run(make_tiny_run())
    assert run.model_file.stat().st_mtime_ns == before
    assert "already finished" in capsys.readouterr().err


def test_repeated_interruptions_give_same_weights(make_tiny_run, disable_reports, stop_after):
    expected = train_and_load_weights(make_tiny_run(runs_dir="unbroken"))
    stops = [1, 3, 4, 9]  # the warm-up ends at step 3
    stop_after(*stops)
    for stop in stops:
        with pytest.raises(RunInterruptedError, match=f"step {stop}"):
            train_run(make_tiny_run())
    assert are_weights_equal(train_and_load_weights(make_tiny_run()), expected)


def test_shared_warmup_gives_same_weights(make_tiny_run, disable_reports):
    first = make_tiny_run()
    second = make_tiny_run("schedule=online", "loss.distill.routing=0")
    assert first.warmup.directory == second.warmup.directory
    assert not are_weights_equal(train_and_load_weights(first), shared := train_and_load_weights(second))
    unshared_weights = train_and_load_weights(
        make_tiny_run("schedule=online", "loss.distill.routing=0", runs_dir="own")
    )
    assert are_weights_equal(shared, unshared_weights)


def test_non_finite_loss_is_named_and_checkpoint_is_kept(make_tiny_run, monkeypatch):
    losses = SupervisedTask.losses

    def compute_failing_losses(task, images, batch):
        terms = losses(task, images, batch)
        terms.add("culprit", torch.tensor(torch.nan if task.step == 4 else 0.0))
        return terms

    monkeypatch.setattr(SupervisedTask, "losses", compute_failing_losses)
    run = make_tiny_run("recipe=student_only", "trainer.log_every=2", "trainer.checkpoint_seconds=0")
    with pytest.raises(UserError, match="loss/culprit became infinite or NaN at step 5"):
        train_run(run)
    assert read_checkpoint(run.checkpoint_file).step == 4
    assert not run.is_finished


def test_student_init_loads_model(make_tiny_run, disable_reports):
    source = make_tiny_run("recipe=student_only")
    weights = train_and_load_weights(source)
    frozen_overrides = ("recipe=student_only", "schedule.learning_rate=1e-12", "budget.steps=1", "seed=5")
    tuned = train_and_load_weights(make_tiny_run(*frozen_overrides, f"student.init={source.model_file}"))
    for name in ("decoder.classifier.weight", "encoder.backbone.conv1.0.weight"):
        torch.testing.assert_close(tuned[name], weights[name])
    with pytest.raises(UserError, match="Choose the one it was trained as"):
        train_run(make_tiny_run(*frozen_overrides, f"student.init={source.directory}", "student.width=32"))


def test_student_init_with_other_classes_keeps_all_but_classifier(make_tiny_run, disable_reports):
    source = make_tiny_run("recipe=student_only", "budget.steps=2")
    source_weights = train_and_load_weights(source)
    overrides = ("recipe=student_only", "schedule.learning_rate=1e-12", "budget.steps=1", "seed=5")
    run = make_tiny_run(*overrides, "dataset.kind=drones", f"student.init={source.model_file}")
    weights = train_and_load_weights(run)
    assert len(weights["decoder.classifier.weight"]) == 2 < len(source_weights["decoder.classifier.weight"])
    for name, weight in weights.items():
        if name.endswith("weight") and "classifier" not in name:
            torch.testing.assert_close(weight, source_weights[name])


def test_teacher_is_copied_from_end_of_warmup(make_tiny_run, disable_reports):
    run = make_tiny_run()
    train_run(run)
    warmup_state, final_state = (
        read_checkpoint(stage.checkpoint_file).state_dict for stage in (run.warmup, run)
    )
    task = MEKDTask(run.config, run.prepare_data(), warmup=False)
    for name in task.teacher_encoder.state_dict():
        assert torch.equal(final_state[f"teacher_encoder.{name}"], warmup_state[f"student.encoder.{name}"])
    assert all(
        torch.equal(final_state[name], warmup_state[name])
        for name in final_state
        if name.startswith("panel.")
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "float16", "auto"])
def test_gpu_run_starts_with_cpu_losses_and_finishes(make_tiny_run, precision):
    runs = (
        make_tiny_run(runs_dir="cpu"),
        make_tiny_run("trainer.device=cuda", f"trainer.precision={precision}"),
    )
    for run in runs:
        train_run(run)
    expected, actual = (read_checkpoint(run.checkpoint_file).record.history for run in runs)
    # The experts have no dropout, whose draws differ between devices.
    for name in ("loss/mamba", "loss/density"):
        assert actual[name][0].item() == pytest.approx(expected[name][0].item(), rel=0.05)
    assert actual["loss/total"].isfinite().all()
