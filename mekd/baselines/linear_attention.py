"""Attention whose cost is linear in the number of positions, as in ABCNet, BANet, DC-Swin and MANet."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.layers import permute_to_nchw, permute_to_nhwc

EPSILON = 1e-6


class GatedAttention(nn.Module, ABC):
    """Computes x + γ·attention(x), where γ is learned and starts at 0.

    Args:
        has_residual: Whether to add x.
    """

    def __init__(self, *, has_residual: bool = True) -> None:
        super().__init__()
        self.has_residual = has_residual
        self.gamma = nn.Parameter(torch.zeros(1))

    @abstractmethod
    def compute_attention(self, tokens: Tensor) -> Tensor:
        """Map float32 tokens (N, h·w, C) to the same shape."""

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        # The sums over all positions would overflow float16.
        with torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False):
            tokens = self.gamma * self.compute_attention(permute_to_nhwc(features).flatten(1, 2).float())
        output = permute_to_nchw(tokens.unflatten(1, features.shape[2:])).to(features.dtype)
        return features + output if self.has_residual else output


class LinearAttention(GatedAttention):
    """Attention with the similarity φ(q)·φ(k), which needs no matrix over pairs of positions.

    Args:
        channels: Channels of the input and the output.
        has_residual: Whether to add the input to the output.
    """

    def __init__(self, channels: int, *, has_residual: bool = True) -> None:
        super().__init__(has_residual=has_residual)
        self.query = nn.Linear(channels, channels // 8)
        self.key = nn.Linear(channels, channels // 8)
        self.value = nn.Linear(channels, channels)

    @abstractmethod
    def apply_feature_map(self, vectors: Tensor) -> Tensor:
        """Apply φ to queries or keys (N, h·w, C/8)."""

    def compute_attention(self, tokens: Tensor) -> Tensor:
        """Compute the similarity-weighted mean of the values for tokens (N, h·w, C)."""
        queries = self.apply_feature_map(self.query(tokens))
        keys = self.apply_feature_map(self.key(tokens))
        denominators = queries @ (keys.sum(dim=1)[..., None] + EPSILON)
        return (queries / denominators) @ (keys.mT @ self.value(tokens))


class CosineAttention(LinearAttention):
    """Linear attention with the similarity 1 + cos(q, k)."""

    def apply_feature_map(self, vectors: Tensor) -> Tensor:
        """Normalize the vectors, and append a constant 1."""
        return F.pad(F.normalize(vectors, dim=-1, eps=EPSILON), (0, 1), value=1.0)


class SoftplusAttention(LinearAttention):
    """Linear attention with the similarity softplus(q)·softplus(k)."""

    def apply_feature_map(self, vectors: Tensor) -> Tensor:
        """Apply the softplus, which makes every similarity positive."""
        return F.softplus(vectors)
