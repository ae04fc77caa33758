"""Runs whose steps Inductor compiles and a GPU replays."""

import pytest
import torch

from tests.uavseg.training.compilation.helpers import FALLBACK, MATCHED
from tests.uavseg.training.helpers import train_and_load_weights
from uavseg.errors import RunInterruptedError
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("disable_reports")]

GPU = ("trainer.device=cuda", "trainer.workers=0", "budget.steps=16")
COMPILED = "trainer.compile=true"
TEACHER = "teacher=['recipe=student_only']"


def assert_equal_curves(actual_run, expected_run):
    actual, expected = (
        read_checkpoint(run.checkpoint_file).record.history for run in (actual_run, expected_run)
    )
    torch.testing.assert_close(actual, expected, rtol=0.1, atol=0.05, equal_nan=True)


@pytest.mark.parametrize(
    "overrides",
    [
        ["schedule.warmup=0.5", "schedule.prototype_start=0.4"],
        ["recipe=student_only", "trainer.accumulate_grad_batches=3", "callbacks=ema"],
        ["recipe=student_only", "trainer.precision=float16", "trainer.gradient_clip_val=1"],
        ["recipe=student_only", "trainer.precision=float32"],
        *([f"loss={name}", TEACHER] for name in ("kd", "cwd", "cirkd", "bpkd", "brd")),
        ["recipe=foundation", TEACHER, "dataset.labeled_share=0.5"],
        ["recipe=thindyunet", "student=thindyunet", "student.depth=2"],
        ["recipe=realtime", "student=realtime"],
    ],
    ids=" ".join,
)
def test_replayed_run_follows_eager_run(overrides, make_minimal_run, caplog):
    options = {"student": ()} if any(override.startswith("student") for override in overrides) else {}
    eager_run, compiled_run = (
        make_minimal_run(*GPU, "trainer.precision=auto", *overrides, *mode, runs_dir=name, **options)
        for name, mode in {"eager": [], "compiled": [COMPILED]}.items()
    )
    train_run(eager_run)
    torch._dynamo.utils.counters.clear()
    train_run(compiled_run)
    assert MATCHED in caplog.text and FALLBACK not in caplog.text
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert_equal_curves(compiled_run, eager_run)


def test_replayed_run_resumes(make_minimal_run, stop_after):
    overrides = (*GPU, "recipe=student_only", COMPILED)
    expected = train_and_load_weights(make_minimal_run(*overrides, runs_dir="uninterrupted"))
    stop_after(8)
    with pytest.raises(RunInterruptedError):
        train_run(make_minimal_run(*overrides))
    torch.testing.assert_close(
        train_and_load_weights(make_minimal_run(*overrides)), expected, rtol=0.01, atol=0.01
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_compiled_run_trains_on_two_gpus(run_cli, tiny_overrides):
    result = run_cli(
        "train", *tiny_overrides, *GPU, COMPILED, "trainer=ddp", "schedule=direct", "budget.batch=4"
    )
    assert result.returncode == 0 and MATCHED in result.stdout + result.stderr, result.stderr
