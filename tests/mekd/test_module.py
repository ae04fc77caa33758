"""The two stages, and that each variant does what its table's row says."""

import copy

import pytest
import torch

from mekd.experts.spatial import AxialBlock, DilatedBlock, ScanBlock
from uavseg.errors import UserError
from uavseg.runtime.normalization import normalize_images
from uavseg.sweeps.single_run import train_run
from uavseg.tables.definition import find_tables
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task

SUPERVISED = {"cross_entropy", "dice"}
EXPERTS = {"transformer", "transformer_prototype", "mamba", "density"}
DISTILLATION = {"logit", "feature", "boundary", "routing"}


@pytest.fixture
def make_task(make_tiny_run):
    def make(*overrides, warmup=False):
        run = make_tiny_run(*overrides)
        return build_task(run.warmup if warmup else run, run.prepare_data())

    return make


def list_row_overrides(number):
    return [row.overrides for row in find_tables(f"mekd/table{number}")[f"mekd/table{number}"].rows]


def compute_terms(task, step):
    task.step = step
    batch = next(iter(build_train_loader(task, range(step, step + 1))))
    torch.manual_seed(step)
    return task.losses(normalize_images(batch["image"], task.info), batch)


def list_loss_names(task, step=5):
    return {
        name.removeprefix("loss/") for name in compute_terms(task, step).logged if name.startswith("loss/")
    }


def find_modules_with_gradients(task, loss):
    """The parts of the task that get a gradient from ``loss``."""
    task.zero_grad()
    loss.backward(retain_graph=True)
    return {
        ".".join(name.split(".")[:2]) for name, weight in task.named_parameters() if weight.grad is not None
    }


def test_warmup_loss_matches_equation_42(make_task):
    task = make_task(warmup=True)
    assert list_loss_names(task, 0) == SUPERVISED | EXPERTS - {"transformer_prototype"}
    task.initialize_prototypes()
    terms = compute_terms(task, 2)
    weights = {
        "cross_entropy": 1,
        "dice": 0.5,
        "transformer": 1,
        "transformer_prototype": 0.05,
        "mamba": 1,
        "density": 0.1,
    }
    assert terms.logged["loss/transformer_prototype"] > 0
    torch.testing.assert_close(
        terms.compute_total(), sum(weight * terms.logged[f"loss/{name}"] for name, weight in weights.items())
    )
    assert find_modules_with_gradients(task, sum(terms.weighted[2:])) == {
        "student.encoder",
        "panel.experts",
        "panel.density",
    }


@pytest.mark.parametrize(("step", "ramp"), [(80, 0.1), (84, 0.5), (89, 1), (200, 1)])
def test_distillation_loss_matches_equation_43_with_ramp(make_task, step, ramp):
    terms = compute_terms(make_task("budget.steps=300"), step)
    weights = {
        "cross_entropy": 1,
        "dice": 0.5,
        "routing": 0.05,
        "logit": ramp,
        "feature": 0.5 * ramp,
        "boundary": 0.2 * ramp,
    }
    torch.testing.assert_close(
        terms.compute_total(), sum(weight * terms.logged[f"loss/{name}"] for name, weight in weights.items())
    )


def test_full_budget_matches_paper_epochs(make_task):
    task = make_task("budget.steps=30000")
    assert (task.prototype_step, task.config.warmup_steps) == (2000, 8000)
    assert [task.compute_ramps(step) for step in (8000, 8999, 9000)] == [(0.001, 0), (1, 0), (1, 1)]


@pytest.mark.parametrize("schedule", ["two_stage", "online"])
def test_distillation_terms_reach_only_their_modules(make_task, schedule):
    task = make_task(f"schedule={schedule}")
    terms = compute_terms(task, 5)
    by_name = dict(
        zip([name for name in terms.logged if name.startswith("loss/")], terms.weighted, strict=True)
    )
    assert find_modules_with_gradients(task, by_name["loss/routing"]) == {"distillation.router"}
    assert find_modules_with_gradients(task, by_name["loss/feature"]) == {
        "student.encoder",
        "distillation.adapters",
    }
    assert find_modules_with_gradients(task, by_name["loss/logit"] + by_name["loss/boundary"]) == {
        "student.encoder",
        "student.decoder",
    }


def test_teacher_stays_frozen_after_warmup(make_tiny_run, disable_reports):
    run = make_tiny_run("budget.validations=3")
    train_run(run)
    warmup_state, final_state = (
        read_checkpoint(stage.checkpoint_file).state_dict for stage in (run.warmup, run)
    )
    frozen = [name for name in final_state if name.startswith(("panel.", "teacher_encoder."))]
    assert sum(name.endswith("running_mean") for name in frozen) > 10
    for name in frozen:
        assert torch.equal(
            final_state[name], warmup_state[name.replace("teacher_encoder", "student.encoder")]
        ), name
    assert not torch.equal(
        *(state["student.decoder.classifier.weight"] for state in (warmup_state, final_state))
    )
    assert warmup_state["supervision.memories.transformer.seen"].any()
    assert set(run.read_metrics()["experts"]) == {"transformer", "mamba", "experts_average"}


def test_table6_adds_one_component_per_row(make_task):
    def list_components(task):
        terms = compute_terms(task, 5)
        component_names = {name.split("/")[1] for name in terms.logged} & (DISTILLATION | {"gate"})
        if component_names and task.panel.density is not None and task.distillation.settings.hard_regions:
            component_names.add("priors")
        return component_names, terms.compute_total().item()

    component_names, totals = zip(
        *(list_components(make_task(*row)) for row in list_row_overrides(6)), strict=True
    )
    order = ["logit", "feature", "priors", "routing", "gate", "boundary"]
    assert list(component_names) == [set(order[:count]) for count in range(7)]
    assert len(set(totals)) == 7


def test_table7_has_single_twin_and_mixed_experts(make_task):
    tasks = [make_task(*row, warmup=True) for row in list_row_overrides(7)[1:]]
    roles = [sorted(task.panel.roles.values()) for task in tasks]
    assert roles == [["semantic"], ["spatial"], ["semantic"] * 2, ["spatial"] * 2, ["semantic", "spatial"]]
    assert [len(task.supervision.memories) for task in tasks] == [1, 0, 2, 0, 1]
    for twins in tasks[2:4]:
        assert not torch.equal(*(expert.projection[0].weight for expert in twins.panel.experts.values()))
    assert [list_loss_names(make_task(*row)) for row in list_row_overrides(7)[1:]] == [
        SUPERVISED | {"logit", "feature"}
    ] * 5


def test_table8_changes_only_the_global_path(make_task):
    blocks = (DilatedBlock, AxialBlock, ScanBlock)
    tasks = [make_task(*row) for row in list_row_overrides(8)]
    assert [{type(part) for part in task.modules()} & set(blocks) for task in tasks] == [
        {block} for block in blocks
    ]
    assert [list_loss_names(task) for task in tasks] == [SUPERVISED | DISTILLATION] * 3


def test_table9_rows_match_their_protocols(make_task):
    tasks = [make_task(*row) for row in list_row_overrides(9)]
    all_terms = SUPERVISED | EXPERTS | DISTILLATION
    assert [task.config.warmup_steps for task in tasks] == [0, 0, 3, 3, 3]
    assert [list_loss_names(task) for task in tasks] == [
        SUPERVISED,
        all_terms,
        SUPERVISED,
        all_terms,
        SUPERVISED | DISTILLATION,
    ]
    assert [task.teacher_encoder is not None for task in tasks[1:]] == [False, False, False, True]


@pytest.mark.parametrize("number", [11, 12, 13])
def test_sensitivity_rows_differ_in_short_runs(make_task, number):
    totals = [compute_terms(make_task(*row), 3).compute_total().item() for row in list_row_overrides(number)]
    assert len(set(totals)) == len(totals) >= 3


def test_mixed_precision_and_channels_last_preserve_losses_and_gradients(make_task):
    def step(task, reduced):
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            terms = compute_terms(task, 5)
        terms.compute_total().backward()
        losses = torch.stack([value for name, value in terms.logged.items() if name.startswith("loss/")])
        return losses, torch.cat([weight.grad.flatten() for weight in task.parameters()])

    task = make_task("schedule=online", "budget.batch=4", "budget.crop=96")
    losses, gradient = step(copy.deepcopy(task), False)
    for reduced, tolerance, cosine in [(False, 1e-4, 0.9999), (True, 3e-2, 0.9)]:
        fast_losses, fast_gradient = step(copy.deepcopy(task).to(memory_format=torch.channels_last), reduced)
        torch.testing.assert_close(fast_losses, losses, rtol=tolerance, atol=tolerance / 10)
        assert torch.cosine_similarity(fast_gradient, gradient, dim=0) > cosine


def test_feature_similarity_is_summarized_over_epochs_after_ramp(make_task):
    history = torch.cat([torch.full((180,), torch.nan), torch.tensor([0.4, 0.6, 0.8, 1.0]).repeat(105)])
    summary = make_task("budget.steps=600").summarize_history({"train/feature_similarity": history})
    assert summary == {"feature_similarity": pytest.approx({"mean": 0.7, "std": 0.2})}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("expert=none", "recipe=student_only"),
        ("schedule.warmup=0", "schedule=direct"),
        ("schedule=single_stage", "two_stage"),
    ],
)
def test_mekd_task_refuses_invalid_settings(make_task, override, message):
    with pytest.raises(UserError, match=message):
        make_task(override)
