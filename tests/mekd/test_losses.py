"""Each loss against a float64 implementation of its equation in NumPy, SciPy and OpenCV."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.special import expit, log_softmax, rel_entr, softmax

from mekd import losses
from uavseg.structures import IGNORE_INDEX


def convert_to_float64(tensor):
    return tensor.detach().double().numpy()


def upsample_array(array, factor):
    return np.array([[cv2.resize(plane, None, fx=factor, fy=factor) for plane in image] for image in array])


def pool_array(array, size):
    *leading_shape, height, width = array.shape
    return array.reshape(*leading_shape, height // size, size, width // size, size).mean(axis=(-3, -1))


def compute_valid_mask(targets):
    return (targets.labels != IGNORE_INDEX).double().numpy()


def compute_pixel_weights(targets):
    return np.append(convert_to_float64(targets.class_weights), np.zeros(252))[targets.labels.numpy()]


def create_logits():
    return (3 * torch.randn(2, 4, 8, 16)).requires_grad_()


def test_cross_entropy_matches_torch(targets):
    logits = create_logits()
    reference_logits = logits.detach().double().requires_grad_()
    upsampled = F.interpolate(reference_logits, scale_factor=4, mode="bilinear")
    expected = F.cross_entropy(
        upsampled, targets.labels.long(), targets.class_weights.double(), ignore_index=IGNORE_INDEX
    )
    actual, _ = losses.compute_segmentation_losses(logits, targets)
    (actual + expected).backward()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    cross_entropy = losses.compute_balanced_cross_entropy(logits, targets)
    assert cross_entropy.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(logits.grad, reference_logits.grad.float(), rtol=1e-4, atol=1e-8)


def test_dice_averages_present_classes(targets):
    logits = create_logits()
    probabilities = softmax(upsample_array(convert_to_float64(logits), 4), axis=1)
    labels = targets.labels.numpy()
    class_losses = []
    for class_index in range(3):
        prediction = probabilities[:, class_index][labels != IGNORE_INDEX]
        class_mask = labels[labels != IGNORE_INDEX] == class_index
        class_losses.append(1 - 2 * prediction[class_mask].sum() / (prediction.sum() + class_mask.sum()))
    _, actual = losses.compute_segmentation_losses(logits, targets)
    assert actual.item() == pytest.approx(np.mean(class_losses), rel=1e-5)


def test_density_loss_balances_dense_and_sparse_mass(targets):
    density_logits = torch.randn(2, 1, 4, 8)
    density_target = torch.rand(2, 1, 8, 16) ** 4
    density = expit(convert_to_float64(density_logits))[:, 0]
    target = convert_to_float64(density_target)[:, 0]
    valid_fraction = pool_array(compute_valid_mask(targets), 4)
    dense_loss = -np.average(np.log(density), weights=pool_array(target * valid_fraction, 2))
    sparse_loss = -np.average(np.log(1 - density), weights=pool_array((1 - target) * valid_fraction, 2))
    actual = losses.compute_density_loss(density_logits, density_target, targets)
    assert actual.item() == pytest.approx((dense_loss + sparse_loss) / 2, rel=1e-5)


def test_logit_loss_preserves_emphasis_scale(targets):
    student_logits = create_logits()
    teacher_logits = create_logits()
    emphasis = torch.rand(2, 1, 8, 16)
    divergences = rel_entr(
        softmax(convert_to_float64(teacher_logits) / 4, axis=1),
        softmax(convert_to_float64(student_logits) / 4, axis=1),
    ).sum(axis=1)
    weights = pool_array(compute_pixel_weights(targets), 4)
    expected = 16 * np.average(convert_to_float64(emphasis)[:, 0] * divergences, weights=weights)
    actual = losses.compute_logit_loss(
        student_logits, teacher_logits, targets, emphasis=emphasis, temperature=4
    )
    assert actual.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("has_mask", [True, False])
def test_feature_loss_matches_numpy(targets, has_mask):
    teacher_features = torch.randn(2, 5, 2, 4)
    hard_regions = torch.rand(2, 1, 8, 16)
    adapted_features = [torch.randn(2, 5, 32 // stride, 64 // stride) for stride in (8, 16, 32)]
    teacher_array = convert_to_float64(teacher_features)
    teacher_pyramid = [upsample_array(teacher_array, 2), teacher_array, pool_array(teacher_array, 2)]
    expected = 0
    for stride, features, target in zip((8, 16, 32), adapted_features, teacher_pyramid, strict=True):
        mask = pool_array(convert_to_float64(hard_regions)[:, 0], stride // 4) if has_mask else 1
        weights = pool_array(compute_pixel_weights(targets), stride) * mask
        errors = ((convert_to_float64(features) - target) ** 2).mean(axis=1)
        expected += np.average(errors, weights=weights) / 3
    actual = losses.compute_feature_loss(
        adapted_features, teacher_features, targets, hard_regions if has_mask else None
    )
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def compute_sobel_magnitude(logits):
    planes = softmax(convert_to_float64(logits), axis=1).reshape(-1, 8, 16)
    squares = [sum(ndimage.sobel(plane, axis, mode="nearest") ** 2 for axis in (0, 1)) for plane in planes]
    return np.sqrt(np.reshape(squares, logits.shape) + 1e-6)


def test_boundary_loss_matches_scipy_sobel(targets):
    student_logits = create_logits()
    teacher_logits = create_logits()
    errors = abs(compute_sobel_magnitude(student_logits) - compute_sobel_magnitude(teacher_logits))
    expected = np.average(errors.mean(axis=1), weights=pool_array(compute_valid_mask(targets), 4))
    actual = losses.compute_boundary_loss(student_logits, teacher_logits, targets)
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def test_routing_loss_prefers_lower_error(targets):
    expert_logits = [create_logits(), create_logits()]
    scores = torch.randn(2, 2, 2, 4)
    valid_mask = compute_valid_mask(targets)
    labels = targets.labels.numpy().clip(max=3)[:, None].astype(int)
    errors = []
    for logits in expert_logits:
        log_probabilities = log_softmax(upsample_array(convert_to_float64(logits), 4), axis=1)
        pixel_errors = -np.take_along_axis(log_probabilities, labels, axis=1)[:, 0]
        errors.append(pool_array(pixel_errors * valid_mask, 16) / pool_array(valid_mask, 16))
    first_weight = expit((errors[1] - errors[0]) / 0.7)
    target = np.stack([first_weight, 1 - first_weight], axis=1)
    divergences = rel_entr(target, softmax(convert_to_float64(scores), axis=1)).sum(axis=1)
    expected = np.average(divergences, weights=pool_array(valid_mask, 16))
    actual = losses.compute_routing_loss(scores, expert_logits, targets, temperature=0.7)
    assert actual.item() == pytest.approx(expected, rel=1e-4)


LOSS_FUNCTIONS = {
    "segmentation": lambda student, _, targets: sum(losses.compute_segmentation_losses(student, targets)),
    "density": lambda student, _, targets: losses.compute_density_loss(
        student[:, :1], torch.rand(2, 1, 8, 16), targets
    ),
    "logit": lambda student, teacher, targets: losses.compute_logit_loss(
        student, teacher, targets, emphasis=1.0, temperature=4
    ),
    "feature": lambda student, teacher, targets: losses.compute_feature_loss(
        [student], teacher, targets, None
    ),
    "boundary": losses.compute_boundary_loss,
    "routing": lambda student, teacher, targets: losses.compute_routing_loss(
        student[:, :2], [teacher] * 2, targets, temperature=1
    ),
}


@pytest.mark.parametrize("name", LOSS_FUNCTIONS)
def test_loss_is_differentiable_zero_without_labels(name, ignored_targets):
    student_logits = create_logits()
    loss = LOSS_FUNCTIONS[name](student_logits, create_logits(), ignored_targets)
    loss.backward()
    assert loss.item() == 0
    assert not student_logits.grad.any()


@pytest.mark.parametrize("name", LOSS_FUNCTIONS)
def test_loss_is_float32_and_detaches_teacher(name, targets):
    student_logits = create_logits()
    teacher_logits = create_logits()
    with torch.autocast("cpu", torch.bfloat16):
        loss = LOSS_FUNCTIONS[name](student_logits.bfloat16(), teacher_logits.bfloat16(), targets)
    loss.backward()
    assert loss.dtype == torch.float32
    assert teacher_logits.grad is None
    assert student_logits.grad.any()


@pytest.mark.parametrize("name", ["logit", "feature", "boundary"])
def test_loss_is_zero_for_equal_inputs(name, targets):
    logits = create_logits()
    assert LOSS_FUNCTIONS[name](logits, logits, targets).item() == pytest.approx(0, abs=1e-6)
