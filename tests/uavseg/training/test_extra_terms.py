"""Terms that ``loss.terms`` adds."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.uavseg.training.helpers import STUDENT_ONLY, assert_equal_weights, train_and_load_weights
from uavseg.errors import UserError
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task

pytestmark = pytest.mark.usefixtures("disable_reports")

TEACHER = "teacher=['recipe=student_only','student=stdc1','budget.steps=1']"


class InputRecorder(nn.Module):
    def forward(self, inputs):
        self.inputs = inputs
        return inputs.logits.square().mean()


class ProbeLoss(nn.Module):
    """Cross-entropy of a linear head on the coarsest features."""

    def __init__(self, channels, num_classes, label_smoothing=0.0):
        super().__init__()
        self.head = nn.Conv2d(channels[-1], num_classes, 1)
        self.label_smoothing = label_smoothing

    def forward(self, inputs):
        logits = F.interpolate(self.head(inputs.features[-1]), inputs.labels.shape[1:])
        return F.cross_entropy(logits, inputs.labels, ignore_index=255, label_smoothing=self.label_smoothing)


class UnreducedLoss(nn.Module):
    def forward(self, inputs):
        return inputs.logits.mean(dim=(1, 2, 3))


def add_term(term_class, name="term"):
    return f"+loss.terms.{name}._target_={__name__}.{term_class.__name__}"


@pytest.mark.parametrize(
    ("overrides", "feature_count", "has_teacher"),
    [
        (["recipe=student_only"], 4, False),
        (["recipe=mekd"], 4, True),
        (["loss=kd", TEACHER], 4, True),
        (["recipe=foundation", TEACHER], 4, True),
        (["recipe=thindyunet"], 0, False),
    ],
)
def test_term_receives_outputs_and_is_weighted(make_tiny_run, overrides, feature_count, has_teacher):
    run = make_tiny_run(*overrides, add_term(InputRecorder), "+loss.terms.term.weight=3")
    if run.teacher is not None:
        train_run(run.teacher)
    task = build_task(run, run.prepare_data())
    (batch,) = build_train_loader(task, range(1))
    terms = task.compute_terms(batch)
    inputs = task.extra_terms["term"].inputs
    assert inputs.logits.shape == (2, task.info.channels, 64, 64) and inputs.logits.requires_grad
    assert torch.equal(inputs.labels, batch["labels"].long())
    assert len(inputs.features) == feature_count
    assert (inputs.teacher is not None) == has_teacher
    if has_teacher:
        assert inputs.teacher.logits.shape == inputs.logits.shape and not inputs.teacher.logits.requires_grad
    torch.testing.assert_close(terms.weighted[-1], 3 * inputs.logits.square().mean())


def test_term_after_warmup_shares_it_and_trains_its_parameters(make_tiny_run):
    base = ("budget.steps=6", "budget.validation_images=1")
    term = (add_term(ProbeLoss), "+loss.terms.term.label_smoothing=0.1")
    plain = make_tiny_run(*base)
    run = make_tiny_run(*base, *term, "+loss.terms.term.after_warmup=true")
    assert run.warmup.key == plain.warmup.key != make_tiny_run(*base, *term).warmup.key
    assert run.warmup.components == plain.warmup.components != run.components
    train_run(plain.warmup)
    train_run(run)
    assert np.isnan(run.read_history()["loss/term"]).tolist() == [True] * 2 + [False] * 4
    initial_weight = build_task(run, run.prepare_data()).extra_terms["term"].head.weight
    assert not torch.equal(
        read_checkpoint(run.checkpoint_file).state_dict["extra_terms.term.head.weight"], initial_weight
    )


def test_term_with_zero_weight_changes_no_weights(make_tiny_run):
    actual = train_and_load_weights(
        make_tiny_run(*STUDENT_ONLY, add_term(ProbeLoss), "+loss.terms.term.weight=0")
    )
    assert_equal_weights(actual, train_and_load_weights(make_tiny_run(*STUDENT_ONLY)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([add_term(UnreducedLoss)], r"must return a scalar tensor, but returned shape \(2,\)"),
        ([add_term(InputRecorder, "dice")], "name of one of the task's own terms"),
        (["+loss.terms.term.weight=2"], r"loss\.terms\.term\._target_ has no value"),
        ([add_term(ProbeLoss), "+loss.terms.term.gamma=2"], r"(?s)loss\.terms\.term\.\*.*gamma"),
    ],
)
def test_invalid_term_is_named(make_tiny_run, overrides, message):
    with pytest.raises(UserError, match=message):
        train_run(make_tiny_run(*STUDENT_ONLY, *overrides))
