"""The four-direction selective scan of VMamba and its block. Parameter names follow VMamba's first release.

Liu et al., "VMamba: Visual state space model", 2024.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from timm.layers import DropPath, Mlp
from torch import Tensor, nn

from mekd.experts.mamba import project_groups, sample_step_bias
from mekd.layers import permute_to_nchw, permute_to_nhwc
from mekd.scan import ScanInputs, scan_groups

STATE_SIZE = 16
NUM_DIRECTIONS = 4


class SS2D(nn.Module):
    """Sums four scans with separate parameters: by rows, by columns, and both in reverse.

    Args:
        channels: Channels of the input and the output.
        inner_channels: Number of scanned channels.
        gate: A module on the gating branch (N, inner_channels, h, w), before its SiLU.
    """

    def __init__(self, channels: int, inner_channels: int, *, gate: nn.Module | None = None) -> None:
        super().__init__()
        delta_rank = math.ceil(channels / 16)
        total_channels = NUM_DIRECTIONS * inner_channels
        self.selection_sizes = [delta_rank, STATE_SIZE, STATE_SIZE]
        self.in_proj = nn.Linear(channels, 2 * inner_channels, bias=False)
        self.conv2d = nn.Conv2d(inner_channels, inner_channels, 3, padding=1, groups=inner_channels)
        self.x_proj_weight = _create_projection_weights(inner_channels, sum(self.selection_sizes))
        self.dt_projs_weight = _create_projection_weights(delta_rank, inner_channels)
        self.dt_projs_bias = nn.Parameter(sample_step_bias(total_channels))
        self.A_log = nn.Parameter(torch.arange(1.0, STATE_SIZE + 1).log().repeat(total_channels, 1))
        self.D = nn.Parameter(torch.ones(total_channels))
        self.gate = gate or nn.Identity()
        self.out_norm = nn.LayerNorm(inner_channels)
        self.out_proj = nn.Linear(inner_channels, channels, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        u, z = (permute_to_nchw(F.linear(tokens, weight)) for weight in self.in_proj.weight.chunk(2))
        u = permute_to_nhwc(F.silu(self.conv2d(u)))
        y = self.out_norm(self._scan_tokens(u))
        return self.out_proj(y * F.silu(permute_to_nhwc(self.gate(z))))

    def _scan_tokens(self, tokens: Tensor) -> Tensor:
        """Sum the four scans of tokens (N, h, w, inner_channels), in float32."""
        height, width = tokens.shape[1:3]
        rows = tokens.flatten(1, 2)
        columns = tokens.transpose(1, 2).flatten(1, 2)
        u = torch.stack([rows, columns, rows.flip(1), columns.flip(1)])
        low_rank_delta, B, C = project_groups(u, self.x_proj_weight).split(self.selection_sizes, dim=-1)
        delta = project_groups(low_rank_delta, self.dt_projs_weight)
        A = -self.A_log.float().exp().view(NUM_DIRECTIONS, -1, STATE_SIZE)
        D = self.D.view(NUM_DIRECTIONS, -1)
        y, _ = scan_groups(
            ScanInputs(u, delta, A, B, C, D, None, self.dt_projs_bias.view(NUM_DIRECTIONS, -1))
        )
        rightward, downward, leftward, upward = y.unbind()
        row_scans = (rightward.float() + leftward.flip(1)).unflatten(1, (height, width))
        column_scans = (downward.float() + upward.flip(1)).unflatten(1, (width, height))
        return row_scans + column_scans.transpose(1, 2)


def _create_projection_weights(in_features: int, out_features: int) -> nn.Parameter:
    """Create one weight matrix for each direction, with the distribution that ``nn.Linear`` uses."""
    bound = in_features**-0.5
    return nn.Parameter(torch.empty(NUM_DIRECTIONS, out_features, in_features).uniform_(-bound, bound))


class VSSBlock(nn.Module):
    """A pre-norm residual :class:`SS2D`, optionally followed by a residual MLP.

    Args:
        channels: Channels of the tokens.
        inner_channels: Number of scanned channels.
        drop_path: Stochastic depth rate.
        has_mlp: Whether to add the MLP.
        gate: A module on the gating branch of the scan.
    """

    def __init__(
        self,
        channels: int,
        inner_channels: int,
        *,
        drop_path: float,
        has_mlp: bool = False,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(channels)
        self.self_attention = SS2D(channels, inner_channels, gate=gate)
        self.mlp = nn.Sequential(nn.LayerNorm(channels), Mlp(channels, 4 * channels)) if has_mlp else None
        self.drop_path = DropPath(drop_path)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        tokens = tokens + self.drop_path(self.self_attention(self.ln_1(tokens)))
        if self.mlp is not None:
            tokens = tokens + self.drop_path(self.mlp(tokens))
        return tokens


def compute_drop_path_rates(
    depths: Sequence[int], *, first_rate: float, last_rate: float
) -> list[list[float]]:
    """Interpolate the stochastic depth rate linearly over all blocks.

    Args:
        depths: Number of blocks in each stage.
        first_rate: Rate of the first block.
        last_rate: Rate of the last block.

    Returns:
        For each stage, the rates of its blocks.
    """
    rates = torch.linspace(first_rate, last_rate, sum(depths), device="cpu")
    return [stage_rates.tolist() for stage_rates in rates.split(list(depths))]
