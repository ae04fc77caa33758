"""Whole runs with ``trainer.compile``: the choice, the check of the first steps, and the fallback."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from mekd.supervised import SupervisedTask
from tests.uavseg.training.compilation.helpers import FALLBACK, MATCHED, use_backend
from tests.uavseg.training.helpers import assert_equal_weights, train_and_load_weights
from uavseg.errors import RunInterruptedError, UserError
from uavseg.training.callbacks.compilation import MIN_AUTO_BATCH_COUNT, should_compile
from uavseg.training.compilation.graph import CACHE_VARIABLE, use_compiler_cache

COMPILED = "trainer.compile=true"
STUDENT_ONLY = ("recipe=student_only", "budget.steps=7")


@pytest.fixture
def train_both(make_minimal_run):
    def train(*overrides):
        eager_weights = train_and_load_weights(make_minimal_run(*overrides, runs_dir="eager"))
        return train_and_load_weights(make_minimal_run(*overrides, COMPILED)), eager_weights

    return train


def replace_compiler(monkeypatch, wrap_function):
    monkeypatch.setattr(
        "uavseg.training.compilation.graph.compile_function", lambda function, **_: wrap_function(function)
    )


@pytest.mark.parametrize(
    ("setting", "device", "step", "batches_per_step", "expected"),
    [
        ("auto", "cuda", 0, 1, True),
        ("auto", "cuda", 1, 1, False),
        ("auto", "cuda", 1, 2, True),
        ("auto", "cpu", 0, 1, False),
        ("auto", "mps", 0, 1, False),
        (True, "cpu", 1, 1, True),
        (False, "cuda", 0, 1, False),
    ],
)
def test_should_compile_follows_setting_and_remaining_batches(
    setting, device, step, batches_per_step, expected
):
    config = SimpleNamespace(trainer=SimpleNamespace(compile=setting))
    task = SimpleNamespace(
        config=config, step=step, last_step=MIN_AUTO_BATCH_COUNT, batches_per_step=batches_per_step
    )
    assert should_compile(task, torch.device(device)) is expected


def test_compile_setting_is_validated_and_not_hashed(make_minimal_run):
    assert make_minimal_run(COMPILED).directory == make_minimal_run().directory
    with pytest.raises(UserError, match=r"trainer\.compile=always must be auto, true or false"):
        make_minimal_run("trainer.compile=always")


def test_compiler_cache_respects_user_directory(monkeypatch, tmp_path):
    use_compiler_cache(tmp_path / "shared")
    assert torch._inductor.runtime.cache_dir_utils.cache_dir() == str(tmp_path / "shared")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "own"))
    use_compiler_cache(tmp_path / "shared")
    assert os.environ[CACHE_VARIABLE] == str(tmp_path / "own")


class ScaledMeanTerm(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, inputs):
        return self.scale * inputs.logits.square().mean()


def test_run_compiles_once_in_each_stage_and_process(make_minimal_run, monkeypatch, stop_after, caplog):
    """With accumulation, EMA, clipping, a user's term, and validations between the compiled steps."""
    overrides = (
        *(
            "loss=supervised",
            "expert=none",
            "budget.steps=12",
            "schedule.warmup=0.25",
            "budget.validations=3",
        ),
        *("trainer.accumulate_grad_batches=2", "callbacks=ema", "trainer.gradient_clip_val=1"),
        f"+loss.terms.mean._target_={__name__}.ScaledMeanTerm",
    )
    expected = train_and_load_weights(make_minimal_run(*overrides, runs_dir="eager"))
    graphs = use_backend(monkeypatch, "eager")
    stop_after(9)
    with pytest.raises(RunInterruptedError):
        train_and_load_weights(make_minimal_run(*overrides, COMPILED))
    assert len(graphs) == 2
    actual = train_and_load_weights(make_minimal_run(*overrides, COMPILED))
    assert len(graphs) == caplog.text.count(MATCHED) == 3 and FALLBACK not in caplog.text
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)


def reuse_memory(function):
    """Like a CUDA graph, return the values and the gradients of every call in the same memory."""
    memory = {}

    def store(name, tensor):
        return memory.setdefault(name, torch.empty_like(tensor)).copy_(tensor).detach()

    class Replay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, loss, gradients, *parameters):
            ctx.gradients = gradients
            return loss.clone()

        @staticmethod
        def backward(ctx, scale):
            return (
                None,
                None,
                *(store(index, scale * gradient) for index, gradient in enumerate(ctx.gradients)),
            )

    def replay(task, batch):
        loss, logged = function(task, batch)
        parameters = list(task.parameters())
        loss = Replay.apply(loss.detach(), torch.autograd.grad(loss, parameters), *parameters)
        return loss, {name: store(name, value) for name, value in logged.items()}

    return replay


def test_accumulated_gradients_and_history_survive_reused_memory(make_minimal_run, monkeypatch, caplog):
    replace_compiler(monkeypatch, reuse_memory)
    overrides = (*STUDENT_ONLY, "trainer.accumulate_grad_batches=4")
    runs = [make_minimal_run(*overrides, COMPILED), make_minimal_run(*overrides, runs_dir="eager")]
    assert_equal_weights(*(train_and_load_weights(run) for run in runs))
    assert len({(run.directory / "history.csv").read_text() for run in runs}) == 1
    assert MATCHED in caplog.text


def keep_recorded_batch(function):
    batches = []

    def replay(task, batch):
        batches.append(batch)
        return function(task, batches[min(1, len(batches) - 1)])

    return replay


def keep_recorded_seed(function):
    def replay(task, batch):
        torch.manual_seed(0)
        return function(task, batch)

    return replay


def scale_one_gradient(function):
    def replay(task, batch):
        loss, logged = function(task, batch)
        stem = task.student.encoder.stem[0].weight
        (gradient,) = torch.autograd.grad(loss, stem, retain_graph=True)
        return loss + 0.1 * ((stem - stem.detach()) * gradient).sum(), logged

    return replay


def skip_buffer_update(function):
    def replay(task, batch):
        running_mean = task.student.encoder.stem[1].running_mean
        previous = running_mean.clone()
        output = function(task, batch)
        running_mean.data.copy_(previous)
        return output

    return replay


def return_nan(function):
    def replay(task, batch):
        loss, logged = function(task, batch)
        return loss * torch.nan, logged

    return replay


def fail_after_updating_buffers(function):
    def replay(task, batch):
        function(task, batch)
        raise OSError("No C compiler")

    return replay


@pytest.fixture(scope="module")
def eager_weights_cache():
    return {}


@pytest.mark.parametrize(
    ("wrap_function", "reason"),
    [
        (keep_recorded_batch, "it does not match the eager step"),
        (keep_recorded_seed, "it does not match the eager step"),
        (
            scale_one_gradient,
            "it does not match the eager step: the gradient of student.encoder.stem.0.weight",
        ),
        (skip_buffer_update, "it does not match the eager step: the update of"),
        (return_nan, "it does not match the eager step: the value of loss/total differs by nan"),
        (fail_after_updating_buffers, "compiling failed (OSError: No C compiler)"),
    ],
)
def test_wrong_step_falls_back_without_changing_result(
    wrap_function, reason, make_minimal_run, eager_weights_cache, monkeypatch, caplog
):
    if not eager_weights_cache:
        eager_weights_cache.update(train_and_load_weights(make_minimal_run(*STUDENT_ONLY, runs_dir="eager")))
    replace_compiler(monkeypatch, wrap_function)
    assert_equal_weights(
        train_and_load_weights(make_minimal_run(*STUDENT_ONLY, COMPILED)), eager_weights_cache
    )
    assert caplog.text.count(FALLBACK + reason) == 1 and MATCHED not in caplog.text


class LateTermTask(SupervisedTask):
    def compute_step_scalars(self):
        return {"weight": float(self.step == self.last_step - 1)}

    def losses(self, images, batch):
        terms = super().losses(images, batch)
        terms.add("late", terms.student.head_logits[0].square().mean(), self.step_scalars["weight"])
        return terms


def test_check_covers_term_that_starts_late(make_minimal_run, monkeypatch, caplog):
    def double_late_term(function):
        def replay(task, batch):
            loss, logged = function(task, batch)
            return loss * (1 + task.scalar_tensors["weight"]), logged

        return replay

    replace_compiler(monkeypatch, double_late_term)
    train_and_load_weights(make_minimal_run(*STUDENT_ONLY, COMPILED, f"loss.task={__name__}.LateTermTask"))
    assert FALLBACK + "it does not match" in caplog.text


class BranchingTerm(nn.Module):
    def forward(self, inputs):
        mean = inputs.logits.mean()
        return mean if mean > 0 else -mean


class CountingTerm(nn.Module):
    call_count = 0

    def forward(self, inputs):
        self.call_count += 1
        return self.call_count * inputs.logits.mean()


class StepReadingTask(SupervisedTask):
    def losses(self, images, batch):
        return super().losses(images * (1 + self.step), batch)


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        (
            f"+loss.terms.own._target_={__name__}.BranchingTerm",
            "compiling failed (Unsupported: Data-dependent",
        ),
        (f"+loss.terms.own._target_={__name__}.CountingTerm", "it assigns extra_terms.own.call_count"),
        (
            f"loss.task={__name__}.StepReadingTask",
            "it reads a Python value that changes between steps (it was compiled for task.step == 4",
        ),
    ],
    ids=["branch", "counter", "step"],
)
def test_untraceable_code_runs_eagerly(override, reason, train_both, monkeypatch, caplog):
    use_backend(monkeypatch, "eager")
    assert_equal_weights(*train_both(*STUDENT_ONLY, override))
    assert FALLBACK + reason in caplog.text
