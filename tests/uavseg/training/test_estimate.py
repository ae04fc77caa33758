"""Estimates of time and memory, before a run and at its start."""

import re

import pytest
import torch

from uavseg.runs.duration import DAY, HOUR, describe_shorter_run, format_duration
from uavseg.sweeps.single_run import train_run
from uavseg.training.callbacks import estimate as estimate_callback
from uavseg.training.estimate import StepCost, estimate_training
from uavseg.training.memory import TensorMemoryTracker


def test_estimate_training_caches_busy_and_idle_times_separately(make_tiny_run, tmp_path, monkeypatch):
    run = make_tiny_run("recipe=student_only", f"cache_dir={tmp_path / 'cache'}")

    def estimate_step(loads, seconds):
        cost = StepCost(seconds / (2 * 64**2), 0, 0, 0, 0, 1)
        monkeypatch.setattr("psutil.cpu_percent", lambda **_: loads)
        monkeypatch.setattr("uavseg.training.estimate._measure_step", lambda *_: cost)
        return estimate_training([run]).step_seconds[run.key]

    assert estimate_step([100, 0], seconds=20) == 20
    assert estimate_step([3, 0], seconds=1) == 1
    assert estimate_step([0, 5], seconds=2) == 1


def test_tensor_memory_tracker_counts_each_live_storage_once():
    existing = torch.zeros(1000)
    with TensorMemoryTracker() as memory:
        first = existing + 1
        view = first[:10].add_(1)
        temporary = torch.zeros(500)
        del temporary, first
    assert memory.peak_bytes == 6000
    assert memory.live_bytes == view.untyped_storage().nbytes() == 4000


def test_format_duration_selects_unit():
    durations = [0.1, 89, 600, 2 * HOUR, 4 * DAY]
    assert list(map(format_duration, durations)) == ["1 s", "89 s", "10 min", "2.0 h", "4.0 days"]


@pytest.mark.parametrize(
    ("days", "expected"),
    [(2, "budget.steps=7500"), (40, "budget.steps=3000 budget.batch=8 budget.crop=256")],
)
def test_describe_shorter_run_fits_twelve_hours(make_tiny_run, days, expected):
    config = make_tiny_run("budget.steps=30000", "budget.batch=16", "budget.crop=512").config
    assert f"With {expected} it takes about 12.0 h" in describe_shorter_run(config, days * DAY)
    assert describe_shorter_run(config, DAY) is None


def test_duration_estimator_reports_once_from_first_steps(make_tiny_run, disable_reports, monkeypatch):
    messages = []
    clock = iter(range(0, 100 * HOUR, 5 * HOUR))
    monkeypatch.setattr(estimate_callback.logger, "info", messages.append)
    monkeypatch.setattr(estimate_callback.DurationEstimator, "_read_clock", lambda _: next(clock))
    train_run(make_tiny_run("recipe=student_only", "budget.steps=6"))
    estimate, alternative = messages
    assert re.fullmatch(r"Time estimate: 30.0 h for 6 steps on .*", estimate)
    assert "budget.steps=2 it takes about 10.0 h" in alternative
