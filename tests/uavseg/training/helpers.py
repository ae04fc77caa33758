"""Shared by the tests of the training loop."""

import pytest
import torch
from safetensors.torch import load_file

from uavseg.errors import RunInterruptedError
from uavseg.sweeps.single_run import train_run

STUDENT_ONLY = ("recipe=student_only", "budget.steps=6", "budget.validation_images=1")


def train_and_load_weights(run):
    train_run(run)
    return load_file(run.model_file)


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_resumes_exactly(make_tiny_run, stop_after, overrides, stop_steps):
    """Train once without interruption and once with, and return the second run."""
    expected = train_and_load_weights(make_tiny_run(*overrides, runs_dir="uninterrupted"))
    stop_after(*stop_steps)
    for step in stop_steps:
        with pytest.raises(RunInterruptedError, match=f"step {step}"):
            train_run(make_tiny_run(*overrides))
    run = make_tiny_run(*overrides)
    assert_equal_weights(train_and_load_weights(run), expected)
    return run
