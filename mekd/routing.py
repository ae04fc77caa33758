"""Expert routing, fusion and reliability gating (Eqs. 28 to 35)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.layers import build_conv_bn_relu, permute_to_nchw, permute_to_nhwc, resize_tensor
from mekd.losses import convert_to_planar
from mekd.quantiles import compute_masked_quantile
from uavseg.ops.buffers import copy_buffer
from uavseg.utils.distributed import sum_over_ranks


class ExpertRouter(nn.Module):
    """Eqs. 28 and 29 without the softmax.

    The last layer is zero-initialized, so all experts start with equal weights. The inputs are detached, so
    the routing loss trains only the router.

    Args:
        num_experts: Number of experts E.
        expert_channels: Channels C of each expert's features.
        hidden_channels: Channels of the hidden layer.
    """

    def __init__(self, num_experts: int, expert_channels: int, hidden_channels: int = 64) -> None:
        super().__init__()
        self.hidden = build_conv_bn_relu(num_experts * expert_channels + 2, hidden_channels)
        self.scores = nn.Conv2d(hidden_channels, num_experts, 3, padding=1)
        for parameter in self.scores.parameters():
            nn.init.zeros_(parameter)

    def forward(self, expert_features: Sequence[Tensor], density: Tensor, hard_regions: Tensor) -> Tensor:
        """Score the experts at each position.

        Args:
            expert_features: E tensors (N, C, H/16, W/16).
            density: Predicted density (N, 1, H/8, W/8).
            hard_regions: M_uav (N, 1, H/4, W/4).

        Returns:
            Routing scores (N, E, H/16, W/16).
        """
        size = expert_features[0].shape[-2:]
        inputs = [*expert_features, resize_tensor(density, size), resize_tensor(hard_regions, size)]
        concatenated = torch.cat([permute_to_nhwc(tensor.detach().float()) for tensor in inputs], dim=-1)
        return self.scores(self.hidden(permute_to_nchw(concatenated)))


@torch.no_grad()
def fuse_features(expert_features: Sequence[Tensor], routing_weights: Tensor) -> Tensor:
    """Compute the teacher's features (Eq. 30).

    No loss aligns the feature scales of the experts, so each is normalized over its channels first.

    Args:
        expert_features: E tensors (N, C, H/16, W/16).
        routing_weights: (N, E, H/16, W/16), summing to 1 over E.

    Returns:
        Float32 features (N, C, H/16, W/16).
    """
    weighted = []
    for index, features in enumerate(expert_features):
        tokens = permute_to_nhwc(features.float())
        normalized = permute_to_nchw(F.layer_norm(tokens, tokens.shape[-1:]))
        weighted.append(normalized * routing_weights[:, index, None])
    return sum(weighted[1:], weighted[0])


@torch.no_grad()
def fuse_logits(expert_logits: Sequence[Tensor], routing_weights: Tensor) -> Tensor:
    """Compute the teacher's logits (Eq. 31).

    Args:
        expert_logits: E tensors (N, K, H/4, W/4).
        routing_weights: (N, E, h, w), summing to 1 over E. They are resized to the logits.

    Returns:
        Float32 logits (N, K, H/4, W/4).
    """
    weights = resize_tensor(routing_weights, expert_logits[0].shape[-2:])
    weighted = [
        convert_to_planar(logits) * weights[:, index, None] for index, logits in enumerate(expert_logits)
    ]
    return sum(weighted[1:], weighted[0])


def compute_consistency(probabilities: Tensor) -> Tensor:
    """Compute one minus the Jensen-Shannon divergence of the experts (Eq. 32).

    Args:
        probabilities: Class probabilities (E, N, K, h, w).

    Returns:
        (N, 1, h, w) in [0, 1]. The divergence is divided by ln E, so it is in bits for two experts.
    """
    entropy_of_mean = _compute_entropy(probabilities.mean(dim=0))
    mean_entropy = _compute_entropy(probabilities).mean(dim=0)
    return 1 - (entropy_of_mean - mean_entropy) / math.log(max(len(probabilities), 2))


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=1e-12).log()).sum(dim=-3, keepdim=True)


def compute_confidence(probabilities: Tensor) -> Tensor:
    """Compute the maximum (N, 1, h, w) of probabilities (E, N, K, h, w) over experts and classes (Eq. 34)."""
    return probabilities.amax(dim=0).amax(dim=1, keepdim=True)


class SoftThreshold(nn.Module):
    """One factor of Eq. 35: a sigmoid centered on a running quantile of its input (Eq. 33).

    Args:
        temperature: Temperature of the sigmoid.
        quantile: Quantile of each batch that the threshold tracks, in [0, 1].
        momentum: Momentum of the threshold's exponential moving average.
    """

    threshold: Tensor

    def __init__(self, *, temperature: float, quantile: float, momentum: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.quantile = quantile
        self.momentum = momentum
        self.register_buffer("threshold", torch.tensor(-1.0))  # Negative until the first labeled batch.

    def forward(self, values: Tensor, valid_mask: Tensor) -> Tensor:
        """Update the threshold from all ranks, then apply it.

        Args:
            values: Values in [0, 1], of any shape.
            valid_mask: Boolean mask of the same shape, of the values that count toward the quantile.

        Returns:
            Factors in (0, 1), shaped like ``values``.
        """
        batch_quantile = compute_masked_quantile(values.flatten(), valid_mask.flatten(), self.quantile)
        contribution = torch.stack([batch_quantile, valid_mask.any().float()])
        quantile_sum, rank_count = sum_over_ranks(contribution)
        previous = copy_buffer(self.threshold)
        update_rate = torch.where(previous < 0, 1.0, 1 - self.momentum) * (rank_count > 0)
        threshold = previous.lerp(quantile_sum / rank_count.clamp(min=1), update_rate)
        self.threshold.copy_(threshold)
        return torch.sigmoid((values - threshold) / self.temperature)


class ReliabilityGate(nn.Module):
    """The gate g of Eq. 35, which is low where the experts disagree or none of them is confident.

    Args:
        consistency_temperature: Temperature of the sigmoid on Eq. 32.
        confidence_temperature: Temperature of the sigmoid on Eq. 34.
        quantile: Quantile that both thresholds track.
        momentum: Momentum of both thresholds.
    """

    def __init__(
        self,
        *,
        consistency_temperature: float,
        confidence_temperature: float,
        quantile: float,
        momentum: float,
    ) -> None:
        super().__init__()
        self.consistent = SoftThreshold(
            temperature=consistency_temperature, quantile=quantile, momentum=momentum
        )
        self.confident = SoftThreshold(
            temperature=confidence_temperature, quantile=quantile, momentum=momentum
        )

    @torch.no_grad()
    def forward(self, expert_logits: Sequence[Tensor], valid_mask: Tensor) -> Tensor:
        """Compute the gate and update its thresholds.

        Args:
            expert_logits: E tensors (N, K, h, w).
            valid_mask: Boolean mask of the labeled cells (N, 1, h, w).

        Returns:
            The gate (N, 1, h, w) in (0, 1).
        """
        probabilities = torch.stack([convert_to_planar(logits).softmax(dim=1) for logits in expert_logits])
        consistency_factor = self.consistent(compute_consistency(probabilities), valid_mask)
        confidence_factor = self.confident(compute_confidence(probabilities), valid_mask)
        return consistency_factor * confidence_factor
