"""Quantiles of masked values, with static shapes and without reading the device."""

import torch
from torch import Tensor


def compute_masked_quantile(values: Tensor, mask: Tensor, quantile: float) -> Tensor:
    """Compute a quantile along the last axis, with linear interpolation as in ``torch.quantile``.

    Args:
        values: (..., L).
        mask: Boolean mask (..., L) of the values that count.
        quantile: In [0, 1].

    Returns:
        (...), with 0 where the mask is empty.
    """
    sorted_values = values.where(mask, torch.inf).sort(dim=-1).values
    counts = mask.sum(dim=-1, keepdim=True)
    ranks = quantile * (counts - 1).clamp(min=0).to(values.dtype)
    lower = sorted_values.gather(-1, ranks.floor().long())
    upper = sorted_values.gather(-1, ranks.ceil().long())
    return lower.lerp(upper, ranks.frac()).where(counts > 0, 0).squeeze(-1)
