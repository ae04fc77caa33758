"""Synchronized BatchNorm in a form that can be traced. PyTorch's own has data-dependent shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timm.layers import SyncBatchNormAct
from torch import Tensor, nn

from uavseg.utils.distributed import sum_over_ranks


def make_sync_batch_norms_traceable(network: nn.Module) -> None:
    """Make each ``SyncBatchNorm`` of ``network`` use :func:`normalize_over_ranks` when compiled, in place."""
    for layer in network.modules():
        if type(layer) in (nn.SyncBatchNorm, SyncBatchNormAct):
            layer.forward = partial(_dispatch_forward, layer, type(layer).forward)


def normalize_over_ranks(layer: nn.SyncBatchNorm, features: Tensor) -> Tensor:
    """Apply a layer in training mode, with the statistics of all ranks.

    Args:
        layer: Provides the parameters. Its running statistics are updated.
        features: (N, C, ...), with the same shape on every rank.
    """
    channel_shape = (-1, *[1] * (features.ndim - 2))
    local_variance, local_mean = torch.var_mean(features.float(), (0, *range(2, features.ndim)), correction=0)
    # The variance is a difference of moments, which float32 could cancel.
    local_mean = local_mean.double()
    local_moments = torch.stack(
        [torch.ones_like(local_mean), local_mean, local_variance + local_mean.square()]
    )
    rank_count, mean_sum, square_sum = _SumOverRanks.apply(local_moments)
    mean = mean_sum / rank_count.detach()
    variance = square_sum / rank_count.detach() - mean.square()
    if (
        layer.running_mean is not None
        and layer.running_var is not None
        and layer.num_batches_tracked is not None
    ):
        with torch.no_grad():
            count = rank_count * (features.numel() // features.shape[1])
            batch_count = layer.num_batches_tracked.add_(1)
            momentum = 1 / batch_count if layer.momentum is None else layer.momentum
            layer.running_mean.lerp_(mean.float(), momentum)
            layer.running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    scale = (variance + layer.eps).rsqrt().float()
    normalized = (features - mean.float().view(channel_shape)) * scale.view(channel_shape)
    if layer.affine:
        normalized = normalized * layer.weight.view(channel_shape) + layer.bias.view(channel_shape)
    return normalized.to(features.dtype)


def _dispatch_forward(layer: Any, forward: Callable[[Any, Tensor], Tensor], features: Tensor) -> Tensor:
    if not (torch.compiler.is_compiling() and layer.training):
        return forward(layer, features)
    features = normalize_over_ranks(layer, features)
    for name in ("drop", "act"):  # The further steps of timm's layer.
        if hasattr(layer, name):
            features = getattr(layer, name)(features)
    return features


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return sum_over_ranks(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient)
