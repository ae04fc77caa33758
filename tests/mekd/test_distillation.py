"""Without any supervised loss, each distillation term alone moves a student toward an accurate teacher."""

import copy
from dataclasses import replace
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

from mekd.config import MEKDLossSettings
from mekd.distillation import Distillation, build_adapter
from mekd.experts.base import ExpertOutput
from mekd.experts.ensemble import EnsembleOutput
from mekd.losses import compute_edge_magnitude
from mekd.priors import Priors
from mekd.students.base import Student
from mekd.students.timm_backbone import timm_fpn
from mekd.targets import Targets
from uavseg.config.parsing import parse_settings

NUM_CLASSES = 3
EXPERT_CHANNELS = 12
STEP_COUNT = 120
CLASS_COLORS = torch.eye(3)


class TrainingResult(NamedTuple):
    initial_student: Student
    student: Student
    distillation: Distillation


@pytest.fixture
def settings(make_tiny_run):
    return parse_settings(MEKDLossSettings, make_tiny_run().config.loss)


def generate_batch(seed):
    """Generate images of noisy blocks whose color determines their class, and their labels."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(0, NUM_CLASSES, (4, 4, 4), generator=generator)
    labels = labels.repeat_interleave(16, 1).repeat_interleave(16, 2)
    images = CLASS_COLORS[labels].permute(0, 3, 1, 2) + 0.3 * torch.randn(4, 3, 64, 64, generator=generator)
    return images, Targets(labels.byte(), torch.ones(NUM_CLASSES))


def run_accurate_expert(images):
    projection = torch.randn(EXPERT_CHANNELS, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    return ExpertOutput(F.conv2d(F.avg_pool2d(images, 16), projection), 8 * F.avg_pool2d(images, 4))


def run_experts(images, *, is_second_wrong=False):
    first = run_accurate_expert(images)
    second = first._replace(logits=first.logits.roll(1, dims=1)) if is_second_wrong else first
    return EnsembleOutput({"first": first, "second": second}, torch.zeros(4, 1, 8, 8))


def train_with_term(settings, term, *, is_second_wrong=False):
    student = timm_fpn(NUM_CLASSES, backbone="test_resnet", width=16)
    weights = dict.fromkeys(["logit", "feature", "boundary", "routing"], 0.0) | {term: 1.0}
    distillation = Distillation(
        student.encoder.channels,
        num_experts=2,
        expert_channels=EXPERT_CHANNELS,
        settings=replace(settings.distill, **weights),
    )
    initial_student = copy.deepcopy(student)
    optimizer = torch.optim.Adam([*student.parameters(), *distillation.parameters()], 3e-3)
    for step in range(STEP_COUNT):
        images, targets = generate_batch(step)
        pyramid = student.encoder(images)
        priors = Priors(targets, torch.zeros_like(targets.labels), settings.priors)
        ensemble_output = run_experts(images, is_second_wrong=is_second_wrong)
        optimizer.zero_grad()
        distillation(pyramid, student.decoder(pyramid), ensemble_output, priors).compute_total().backward()
        optimizer.step()
    return TrainingResult(initial_student, student, distillation)


def compute_accuracy(student):
    images, _ = generate_batch(STEP_COUNT)
    expected = run_accurate_expert(images).logits.argmax(dim=1)
    return (student(images).argmax(dim=1) == expected).float().mean()


def test_logit_term_transfers_classes(settings):
    result = train_with_term(settings, "logit")
    assert compute_accuracy(result.initial_student) < 0.6
    assert compute_accuracy(result.student) > 0.9


def compute_unexplained_variance(encoder):
    """Compute the variance fraction of the teacher's features that a linear probe on ``encoder`` misses."""
    batches = [generate_batch(STEP_COUNT + index)[0] for index in range(12)]
    student_features = torch.cat([encoder(images)[2] for images in batches])
    teacher_features = torch.cat([run_accurate_expert(images).features for images in batches])
    inputs = F.pad(student_features.movedim(1, -1).flatten(0, 2).double(), (0, 1), value=1)
    target = teacher_features.movedim(1, -1).flatten(0, 2).double()
    return (inputs @ torch.linalg.pinv(inputs) @ target - target).square().mean() / target.var(dim=0).mean()


@pytest.mark.parametrize("normalize_adapters", [False, True])
def test_feature_term_trains_encoder(settings, normalize_adapters):
    settings.distill.normalize_adapters = normalize_adapters
    result = train_with_term(settings, "feature")
    initial_variance = compute_unexplained_variance(result.initial_student.encoder)
    assert compute_unexplained_variance(result.student.encoder) < initial_variance / 3


def test_normalized_adapter_starts_at_zero_and_ignores_feature_scale():
    adapter = build_adapter(8, EXPERT_CHANNELS, normalize=True)
    features = torch.randn(2, 8, 4, 4)
    assert not adapter(features).any()
    for parameter in adapter.parameters():
        torch.nn.init.normal_(parameter)
    torch.testing.assert_close(adapter(30 * features + 5), adapter(features), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], False),
        (["student=mobilenetv3_narrow"], True),
        (["student=mobilenetv3_narrow", "student.pretrained=false"], False),
        (["student=mobilenetv3_narrow", "loss.distill.feature=0"], False),
        (["student.pretrained=true"], True),
    ],
)
def test_adapters_are_normalized_for_pretrained_student(compose_run, overrides, expected):
    run = compose_run("dataset=synthetic", *overrides)
    assert run.values["loss"]["distill"]["normalize_adapters"] is expected


def compute_edge_correlation(student):
    images, _ = generate_batch(STEP_COUNT)
    edges = [
        compute_edge_magnitude(logits.softmax(dim=1)).sum(dim=1).flatten()
        for logits in (student(images), run_accurate_expert(images).logits)
    ]
    return torch.corrcoef(torch.stack(edges))[0, 1]


def test_boundary_term_transfers_edges(settings):
    result = train_with_term(settings, "boundary")
    assert compute_edge_correlation(result.initial_student) < 0.4
    assert compute_edge_correlation(result.student) > 0.7


def test_routing_term_trains_only_router(settings):
    result = train_with_term(settings, "routing", is_second_wrong=True)
    images, targets = generate_batch(STEP_COUNT)
    expert_features = [output.features for output in run_experts(images).experts.values()]
    density = torch.full((4, 1, 8, 8), 0.5)
    scores = result.distillation.router(expert_features, density, targets.valid_fraction / 2)
    assert scores.softmax(dim=1)[:, 0].mean() > 0.9
    assert all(map(torch.equal, result.student.parameters(), result.initial_student.parameters()))


def test_distill_logits_matches_forward(settings, targets):
    logit_settings = replace(settings.distill, feature=0.0, routing=0.0)
    student_logits = torch.randn(2, 4, 8, 16)
    expert_logits = [torch.randn(2, 4, 8, 16) for _ in range(3)]
    priors = Priors(targets, torch.zeros_like(targets.labels), settings.priors)
    zeros = torch.zeros(2, 1, 8, 16)
    outputs = {str(index): ExpertOutput(zeros, logits) for index, logits in enumerate(expert_logits)}
    expected = Distillation(settings=logit_settings)(
        [], student_logits, EnsembleOutput(outputs, zeros), priors
    )
    actual = Distillation(settings=logit_settings).distill_logits(student_logits, expert_logits, priors)
    assert list(actual.logged) == ["train/gate", "loss/logit", "loss/boundary"]
    torch.testing.assert_close(actual.logged, expected.logged, rtol=0, atol=0)
    assert torch.equal(actual.compute_total(), expected.compute_total())
