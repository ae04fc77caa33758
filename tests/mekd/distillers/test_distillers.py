"""Each distiller against a worked example, or against a loop that implements its definition."""

import itertools
import math
from importlib.resources import files

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from hydra.utils import get_class
from scipy import ndimage

from mekd.distillers import relations
from mekd.distillers.base import DistillationInputs, FeatureDimensions
from mekd.distillers.bpkd import compute_edge_masks
from mekd.distillers.cirkd import ClassQueues
from mekd.distillers.relations import PairedEmbeddings, compute_relation_loss
from mekd.students.base import PYRAMID_STRIDES, NetworkOutputs
from mekd.targets import Targets
from uavseg.structures import IGNORE_INDEX

DISTILLER_NAMES = ["kd", "cwd", "cirkd", "bpkd", "brd"]
LN2 = math.log(2)
LN3 = math.log(3)
THREE_TO_ONE_KL = 0.75 * LN3 - LN2  # KL((¾, ¼) ‖ (½, ½))


def build_distiller(name, *, student_channels=6, **overrides):
    settings = yaml.safe_load((files("uavseg.conf") / f"loss/{name}.yaml").read_bytes())["distiller"]
    distiller_type = get_class(settings.pop("_target_"))
    return distiller_type(FeatureDimensions(4, student_channels, 5), **settings | overrides)


def create_outputs(channels, size=(32, 64), batch_size=2):
    def create_features(channel_count, stride):
        return torch.randn(
            batch_size, channel_count, size[0] // stride, size[1] // stride, requires_grad=True
        )

    pyramid = [create_features(channels, stride) for stride in PYRAMID_STRIDES]
    return NetworkOutputs(pyramid, [create_features(channels, 4)], create_features(4, 4))


def create_logit_inputs(teacher_logits, cell_labels):
    """Create one row of cells with uniform student logits. ``teacher_logits`` is (K, cells)."""
    logits = torch.tensor(teacher_logits)[None, :, None]
    labels = torch.tensor(cell_labels, dtype=torch.uint8).repeat_interleave(4).expand(1, 4, -1)
    targets = Targets(labels, torch.ones(logits.shape[1]))
    student = NetworkOutputs([], [], torch.zeros_like(logits))
    return DistillationInputs(student, NetworkOutputs([], [], logits), targets)


def list_tensors(outputs):
    return [*outputs.pyramid, *outputs.features, outputs.logits]


def get_loss_values(losses):
    return {name: loss.item() for name, (loss, _) in losses.items()}


def sum_weighted_losses(losses):
    return sum(loss * weight for loss, weight in losses.values())


def compute_reference_kl(teacher_scores, student_scores):
    target = teacher_scores.double().softmax(0)
    prediction = student_scores.double().softmax(0)
    return (target * (target / prediction).log()).sum()


def test_kd_matches_worked_example():
    inputs = create_logit_inputs([[2 * LN3, 0, 9], [0, 0, 0]], [0, 1, IGNORE_INDEX])
    actual = sum_weighted_losses(build_distiller("kd", temperature=2)(inputs))
    assert actual == pytest.approx(4 * (THREE_TO_ONE_KL + 0) / 2)


def test_cwd_matches_worked_example():
    inputs = create_logit_inputs([[4 * LN3, 0, 9], [5, 5, 0]], [0, 1, IGNORE_INDEX])
    actual = sum_weighted_losses(build_distiller("cwd")(inputs))
    assert actual == pytest.approx(3 * 16 * (THREE_TO_ONE_KL + 0) / 2, rel=1e-5)


def test_bpkd_matches_worked_example():
    """The band covers ¾ of the two middle cells, for both classes."""
    distiller = build_distiller("bpkd")
    edge_inputs = create_logit_inputs([[0, LN3 / 0.75, 0, 0], [0, 0, 0, 0]], [0, 0, 1, 1])
    expected_edge_loss = 2 * (2 / 2) * 0.75 * THREE_TO_ONE_KL
    assert get_loss_values(distiller(edge_inputs))["edge"] == pytest.approx(expected_edge_loss)
    # The teacher's distribution over the four cells of the first class is (½, ⅙, ⅙, ⅙).
    body_inputs = create_logit_inputs([[0, 4 * LN3 / 0.25, 0, 0], [0, 0, 0, 0]], [0, 0, 1, 1])
    expected_body_loss = 16 * (LN2 / 2 + math.log(2 / 3) / 2) / 2
    assert get_loss_values(distiller(body_inputs))["body"] == pytest.approx(expected_body_loss, rel=1e-5)


def test_edge_masks_match_dilation_minus_erosion(targets):
    masks = compute_edge_masks(targets, 7)
    structure = np.ones((7, 7))
    for image_index, class_index in itertools.product(range(2), range(4)):
        labels = targets.labels[image_index].numpy()
        class_mask = labels == class_index
        eroded = ndimage.binary_erosion(class_mask | (labels == IGNORE_INDEX), structure, border_value=1)
        band = ndimage.binary_dilation(class_mask, structure) & ~eroded & (labels != IGNORE_INDEX)
        assert np.array_equal(masks[image_index, class_index], band.reshape(8, 4, 16, 4).mean(axis=(1, 3)))


def test_relation_loss_and_gradients_match_loop(monkeypatch):
    monkeypatch.setattr(relations, "CPU_CHUNK_SIZE", 10)
    weights = torch.tensor([1, 0.5, 0, 1, 1.0])
    first, second = (
        PairedEmbeddings(torch.randn(5, 3, requires_grad=True), torch.randn(5, 4), weights) for _ in range(2)
    )
    pairs = [(first, second), (first, first)]
    expected = 0
    for (queries, keys), row in itertools.product(pairs, range(5)):
        teacher_scores = keys.teacher[weights > 0] @ queries.teacher[row] / 0.5
        student_scores = keys.student[weights > 0] @ queries.student[row] / 0.5
        expected = expected + weights[row] * compute_reference_kl(teacher_scores, student_scores) / (2 * 3.5)
    actual = compute_relation_loss(pairs, 0.5)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    leaves = (first.student, second.student)
    torch.testing.assert_close(
        torch.autograd.grad(3 * actual, leaves), torch.autograd.grad(3 * expected, leaves)
    )


def test_cirkd_matches_loop():
    """Three images of four positions form groups of two and one. The queues contain only this batch."""
    labels = torch.tensor([[0, 0, 1, IGNORE_INDEX], [1, 1, 1, 1], [0, 2, 2, 2]], dtype=torch.uint8)
    targets = Targets(labels.repeat_interleave(8, 1)[:, None].expand(3, 8, 32), torch.ones(4))
    student = create_outputs(6, (8, 32), 3)
    teacher = create_outputs(5, (8, 32), 3)
    cirkd = build_distiller("cirkd")
    actual = get_loss_values(cirkd(DistillationInputs(student, teacher, targets)))

    valid_mask = labels != IGNORE_INDEX
    student_features = F.avg_pool2d(student.features[0], 2)
    student_tokens, projected_tokens, teacher_tokens = (
        F.normalize(features[:, :, 0].mT, dim=-1)
        for features in (student_features, cirkd.head(student_features), F.avg_pool2d(teacher.features[0], 2))
    )
    divergences = {"batch": []}
    for query_image, key_image in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 2)]:
        for position in valid_mask[query_image].nonzero().flatten():
            teacher_scores, student_scores = (
                10 * tokens[key_image, valid_mask[key_image]] @ tokens[query_image, position]
                for tokens in (teacher_tokens, student_tokens)
            )
            divergences["batch"].append(compute_reference_kl(teacher_scores, student_scores))
    region_means = [
        teacher_tokens[image_index, labels[image_index] == class_index].mean(0)
        for image_index, class_index in [(0, 0), (0, 1), (1, 1), (2, 0), (2, 2)]
    ]
    memories = {"pixel": teacher_tokens[valid_mask], "region": F.normalize(torch.stack(region_means))}
    for name, memory in memories.items():
        anchors = zip(teacher_tokens[valid_mask], projected_tokens[valid_mask], strict=True)
        divergences[name] = [
            compute_reference_kl(10 * memory @ teacher_token, 10 * memory @ student_token)
            for teacher_token, student_token in anchors
        ]
    for name, values in divergences.items():
        assert actual[name] == pytest.approx(torch.stack(values).mean().item(), rel=1e-4)

    assert cirkd.pixels.written.tolist() == [3, 5, 3, 0]
    assert cirkd.regions.written.tolist() == [2, 2, 1, 0]
    for class_index in range(3):
        entries = cirkd.pixels.entries[class_index, : cirkd.pixels.written[class_index]]
        torch.testing.assert_close(entries.sum(0), teacher_tokens[labels == class_index].sum(0))


def test_class_queues_sample_newest_entries():
    queues = ClassQueues(2, 3, 1)
    embeddings = torch.arange(1.0, 11).view(2, 5, 1)
    queues.enqueue_embeddings(embeddings, torch.tensor([[1, 1, 0, 1, 1], [0, 1, 0, 0, 0]]).bool())
    queues.enqueue_embeddings(10 * embeddings, torch.tensor([[0, 0, 1, 0, 0], [0, 0, 0, 0, 0]]).bool())
    full_sample = queues.sample_embeddings(100)
    assert sorted(full_sample.teacher[full_sample.weights].flatten().tolist()) == [4, 5, 7, 30]
    assert queues.sample_embeddings(2).weights.tolist() == [True, True, True, False]


def embed_reference_pyramid(pyramid, valid_mask):
    levels = [F.avg_pool2d(pyramid[0], 2)[0], pyramid[1][0]]
    levels += [F.interpolate(level, (4, 8), mode="bilinear")[0] for level in pyramid[2:]]
    centered_levels = [level - level[:, valid_mask].mean(1)[:, None, None] for level in levels]
    return torch.cat([F.normalize(level, dim=0) for level in centered_levels]) / 2


def test_brd_matches_loop():
    labels = torch.zeros(1, 32, 64, dtype=torch.uint8)
    labels[:, :16, :16] = IGNORE_INDEX
    student = create_outputs(6, batch_size=1)
    teacher = create_outputs(5, batch_size=1)
    inputs = DistillationInputs(student, teacher, Targets(labels, torch.ones(4)), progress=0.25)
    losses = build_distiller("brd")(inputs)
    assert [weight for _, weight in losses.values()] == [7.5, 0.75]

    valid_mask = labels[0, ::8, ::8] == 0
    embeddings = [embed_reference_pyramid(outputs.pyramid, valid_mask) for outputs in (teacher, student)]
    directions = [(0, 1), (1, 0), (1, 1), (1, -1)]
    boundary_divergences = []
    for y, x, (y_step, x_step), distance in itertools.product(range(4), range(8), directions, (1, 2)):
        neighbor_y = y + distance * y_step
        neighbor_x = x + distance * x_step
        if neighbor_y < 4 and 0 <= neighbor_x < 8 and valid_mask[y, x] and valid_mask[neighbor_y, neighbor_x]:
            cosines = [embedding[:, y, x] @ embedding[:, neighbor_y, neighbor_x] for embedding in embeddings]
            scores = [torch.stack([(1 - cosine) / 2, (1 + cosine) / 2]).log() for cosine in cosines]
            boundary_divergences.append(compute_reference_kl(*scores))
    tokens = [F.normalize(F.avg_pool2d(embedding, 2)[:, valid_mask[::2, ::2]].T) for embedding in embeddings]
    relation_divergences = [
        compute_reference_kl(*(10 * vectors @ vectors[position] for vectors in tokens))
        for position in range(7)
    ]
    expected = {
        "boundary": torch.stack(boundary_divergences).mean().item(),
        "relation": torch.stack(relation_divergences).mean().item(),
    }
    assert get_loss_values(losses) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", DISTILLER_NAMES)
def test_distiller_loss_is_zero_for_equal_outputs(name, targets):
    distiller = build_distiller(name, student_channels=5)
    distiller.head = torch.nn.Identity()
    outputs = create_outputs(5)
    loss = sum_weighted_losses(distiller(DistillationInputs(outputs, outputs, targets)))
    assert loss.item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("name", DISTILLER_NAMES)
def test_distiller_detaches_teacher(name, targets):
    inputs = DistillationInputs(create_outputs(6), create_outputs(5), targets)
    sum_weighted_losses(build_distiller(name)(inputs)).backward()
    assert all(tensor.grad is None for tensor in list_tensors(inputs.teacher))
    assert any(tensor.grad is not None and tensor.grad.any() for tensor in list_tensors(inputs.student))


@pytest.mark.parametrize("name", DISTILLER_NAMES)
def test_distiller_loss_is_zero_without_labels(name, ignored_targets):
    inputs = DistillationInputs(create_outputs(6), create_outputs(5), ignored_targets)
    loss = sum_weighted_losses(build_distiller(name)(inputs))
    loss.backward()
    assert loss == 0
    assert not any(tensor.grad.any() for tensor in list_tensors(inputs.student) if tensor.grad is not None)


def convert_to_upsampled_bfloat16(outputs):
    return NetworkOutputs(
        [level.bfloat16() for level in outputs.pyramid],
        [features.bfloat16() for features in outputs.features],
        F.interpolate(outputs.logits, scale_factor=4).bfloat16(),
    )


@pytest.mark.parametrize("name", DISTILLER_NAMES)
def test_distiller_accepts_bfloat16_and_full_resolution(name, targets):
    outputs = [create_outputs(6), create_outputs(5)]
    converted_outputs = [convert_to_upsampled_bfloat16(network_outputs) for network_outputs in outputs]
    losses = []
    for student, teacher in (outputs, converted_outputs):
        torch.manual_seed(0)
        losses.append(
            sum_weighted_losses(build_distiller(name)(DistillationInputs(student, teacher, targets)))
        )
    torch.testing.assert_close(*losses, rtol=0.02, atol=0)
