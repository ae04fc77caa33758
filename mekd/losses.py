"""The supervised and distillation losses. Each is a float32 mean over the labeled pixels.

The paper writes Eqs. 36 to 38 as sums, which its weights near 1 could not balance against Eq. 6.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.layers import resize_tensor
from mekd.targets import Targets, compute_weighted_mean


def convert_to_planar(logits: Tensor) -> Tensor:
    """Convert logits (N, K, h, w) to contiguous float32, since a channels-last softmax does not vectorize."""
    return logits.float().contiguous()


def _compute_log_probabilities(logits: Tensor, targets: Targets) -> Tensor:
    """Convert logits (N, K, h, w) to log-probabilities at label resolution (N, K, H, W)."""
    return resize_tensor(convert_to_planar(logits), targets.labels.shape[-2:]).log_softmax(dim=1)


def compute_pixel_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """Compute the cross-entropy of each pixel (Eq. 39).

    Args:
        logits: (N, K, h, w). They are resized to the labels.
        targets: Labels of the batch.

    Returns:
        (N, 1, H, W). The values at ignored pixels are meaningless.
    """
    return -targets.select_labeled_class(_compute_log_probabilities(logits, targets))


def compute_balanced_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """Compute the class-balanced cross-entropy L_cb-ce of Eqs. 13 and 24.

    Args:
        logits: (N, K, h, w). They are resized to the labels.
        targets: Labels of the batch.
    """
    return compute_weighted_mean(compute_pixel_cross_entropy(logits, targets), targets.pixel_weights)


def compute_segmentation_losses(logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Compute the two terms of Eq. 6.

    Args:
        logits: (N, K, h, w). They are resized to the labels.
        targets: Labels of the batch.

    Returns:
        L_cb-ce, and the soft Dice loss of the whole batch, averaged over the classes that are present.
    """
    log_probabilities = _compute_log_probabilities(logits, targets)
    log_likelihoods = targets.select_labeled_class(log_probabilities)
    predicted_areas = (log_probabilities.exp() * targets.valid_mask).sum((0, 2, 3))
    intersections = targets.sum_by_class(log_likelihoods.exp())
    pixels_per_cell = targets.labels[0].numel() / targets.soft_labels[0, 0].numel()
    target_areas = targets.soft_labels.sum((0, 2, 3)) * pixels_per_cell
    class_dice_losses = 1 - 2 * intersections / (predicted_areas + target_areas).clamp(min=1e-6)
    cross_entropy = compute_weighted_mean(-log_likelihoods, targets.pixel_weights)
    return cross_entropy, compute_weighted_mean(class_dice_losses, target_areas > 0)


def compute_density_loss(density_logits: Tensor, density_target: Tensor, targets: Targets) -> Tensor:
    """Compute a binary cross-entropy in which the dense and the sparse mass have equal weight (Eq. 21).

    Args:
        density_logits: Output of the density head (N, 1, H/8, W/8).
        density_target: D* (N, 1, H/4, W/4).
        targets: Labels of the batch.
    """
    logits = density_logits.float()
    size = logits.shape[-2:]
    dense_weights = resize_tensor(density_target * targets.valid_fraction, size)
    sparse_weights = resize_tensor((1 - density_target) * targets.valid_fraction, size)
    dense_loss = compute_weighted_mean(F.softplus(-logits), dense_weights)
    sparse_loss = compute_weighted_mean(F.softplus(logits), sparse_weights)
    return (dense_loss + sparse_loss) / 2


def compute_kl_divergence(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Compute KL(teacher ‖ student) over the classes at each position.

    Args:
        teacher_logits: (N, K, h, w). They receive no gradient.
        student_logits: (N, K, h, w).

    Returns:
        (N, 1, h, w), in nats.
    """
    target = convert_to_planar(teacher_logits.detach()).log_softmax(dim=1)
    prediction = convert_to_planar(student_logits).log_softmax(dim=1)
    return F.kl_div(prediction, target, reduction="none", log_target=True).sum(dim=1, keepdim=True)


def compute_logit_loss(
    student_logits: Tensor,
    teacher_logits: Tensor,
    targets: Targets,
    *,
    emphasis: Tensor | float,
    temperature: float,
) -> Tensor:
    """Compute the logit distillation loss (Eq. 36).

    Args:
        student_logits: (N, K, H/4, W/4).
        teacher_logits: (N, K, H/4, W/4).
        targets: Labels of the batch.
        emphasis: The factor g(1 + βM), (N, 1, H/4, W/4) or a scalar. The mean is not normalized by it.
        temperature: The softmax temperature τ.
    """
    divergence = compute_kl_divergence(teacher_logits / temperature, student_logits.float() / temperature)
    return temperature**2 * compute_weighted_mean(emphasis * divergence, targets.cell_weights)


def compute_feature_loss(
    adapted_features: Sequence[Tensor],
    teacher_features: Tensor,
    targets: Targets,
    hard_regions: Tensor | None,
) -> Tensor:
    """Compute the squared feature error, weighted by ω·M and averaged over scales (Eq. 37).

    Args:
        adapted_features: The student's features after their adapters, (N, C, h, w) at each scale.
        teacher_features: The fused features (N, C, H/16, W/16). They are only resized, because a projection
            under the stop-gradient could not be trained.
        targets: Labels of the batch.
        hard_regions: M_uav (N, 1, H/4, W/4), or None to weight by ω alone.
    """
    scale_losses = []
    for features in adapted_features:
        size = features.shape[-2:]
        differences = features.float() - resize_tensor(teacher_features.detach(), size)
        errors = differences.square().mean(dim=1, keepdim=True)
        weights = resize_tensor(targets.cell_weights, size)
        if hard_regions is not None:
            weights = weights * resize_tensor(hard_regions, size)
        scale_losses.append(compute_weighted_mean(errors, weights))
    return torch.stack(scale_losses).mean()


def compute_edge_magnitude(probabilities: Tensor) -> Tensor:
    """Apply the Sobel operator Edge of Eq. 18 to each channel of (N, K, h, w).

    The border is replicated. A unit step has magnitude 4.
    """
    padded = F.pad(probabilities, (1, 1, 1, 1), mode="replicate")
    x_differences = padded[..., 2:] - padded[..., :-2]
    y_differences = padded[..., 2:, :] - padded[..., :-2, :]
    x_gradient = x_differences[..., :-2, :] + 2 * x_differences[..., 1:-1, :] + x_differences[..., 2:, :]
    y_gradient = y_differences[..., :-2] + 2 * y_differences[..., 1:-1] + y_differences[..., 2:]
    return (x_gradient.square() + y_gradient.square() + 1e-6).sqrt()


def compute_boundary_loss(student_logits: Tensor, teacher_logits: Tensor, targets: Targets) -> Tensor:
    """Compute the L1 distance between the edge magnitudes of the class probabilities (Eq. 38).

    Args:
        student_logits: (N, K, H/4, W/4).
        teacher_logits: (N, K, H/4, W/4).
        targets: Labels of the batch.
    """
    student_edges = compute_edge_magnitude(convert_to_planar(student_logits).softmax(dim=1))
    teacher_edges = compute_edge_magnitude(convert_to_planar(teacher_logits.detach()).softmax(dim=1))
    errors = (student_edges - teacher_edges).abs().mean(dim=1, keepdim=True)
    return compute_weighted_mean(errors, targets.valid_fraction)


def compute_routing_loss(
    routing_scores: Tensor, expert_logits: Sequence[Tensor], targets: Targets, *, temperature: float
) -> Tensor:
    """Compute the loss that trains the router to prefer the expert with the lower error (Eqs. 39 to 41).

    Args:
        routing_scores: The router's output before its softmax (N, E, H/16, W/16).
        expert_logits: E tensors (N, K, H/4, W/4).
        targets: Labels of the batch.
        temperature: Temperature of the softmax that converts the errors to routing targets.
    """
    size = routing_scores.shape[-2:]
    valid_fraction = resize_tensor(targets.valid_fraction, size)
    pooled_errors = [
        resize_tensor(compute_pixel_cross_entropy(logits.detach(), targets) * targets.valid_mask, size)
        for logits in expert_logits
    ]
    mean_errors = torch.cat(pooled_errors, dim=1) / valid_fraction.clamp(min=1e-6)
    divergence = compute_kl_divergence(-mean_errors / temperature, routing_scores)
    return compute_weighted_mean(divergence, valid_fraction)
