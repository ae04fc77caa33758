"""What becomes of the processes that cut crops when a run is stopped or killed."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest

from uavseg.errors import INTERRUPTED_EXIT_CODE

pytestmark = pytest.mark.slow

SAVING = "trainer.checkpoint_seconds=0"


@pytest.fixture
def training(run_cli, preload_libraries, tiny_student_overrides, tmp_path):
    """A process that leads its own group, and is past its first steps."""
    overrides = ("recipe=student_only", "budget.steps=100000", "trainer.workers=1", SAVING)
    process = run_cli("train", *tiny_student_overrides, *overrides, wait=False, start_new_session=True)
    while not any(tmp_path.glob("runs/*/last.ckpt")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    yield process
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def test_signal_to_process_group_saves(training):
    """Slurm signals every process of a job, as does `timeout`."""
    os.killpg(training.pid, signal.SIGTERM)
    assert "Stopped and saved" in training.communicate(timeout=60)[1]
    assert training.returncode == INTERRUPTED_EXIT_CODE


def test_loader_processes_end_with_killed_trainer(training):
    assert psutil.Process(training.pid).children()
    training.kill()
    training.communicate(timeout=30)  # returns once every process has closed the pipes
