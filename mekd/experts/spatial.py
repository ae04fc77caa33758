"""The spatial expert (Eqs. 15, 16 and 23), with Mamba blocks or either alternative of Table 8."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from mekd.experts.base import Expert
from mekd.experts.mamba import Mamba, run_mixers
from mekd.experts.transformer import MultiHeadAttention
from mekd.layers import build_conv_bn, build_conv_bn_relu, permute_to_nchw, permute_to_nhwc


def blend_responses(responses: Iterable[Tensor], scores: Tensor) -> Tensor:
    """Sum the responses, weighted by the softmax of their scores at each position (Eq. 16).

    Args:
        responses: R tensors (N, h, w, C).
        scores: (N, R, h, w).

    Returns:
        (N, h, w, C).
    """
    weights = permute_to_nhwc(scores).softmax(dim=-1).split(1, dim=-1)
    weighted = [weight * response for weight, response in zip(weights, responses, strict=True)]
    return sum(weighted[1:], weighted[0])


class ScanBlock(nn.Module):
    """Four Mamba mixers that scan the rows and the columns in both directions, continuing across row ends."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.mixers = nn.ModuleList(Mamba(channels) for _ in range(4))
        self.scores = nn.Conv2d(channels, len(self.mixers), 1)

    def forward(self, tokens: Tensor, expert_inputs: Tensor) -> Tensor:
        """Add the blended scans to the tokens.

        Args:
            tokens: (N, h, w, C). The result has the same shape.
            expert_inputs: The expert's input (N, C, h, w), from which the blending scores are computed.
        """
        return tokens + blend_responses(self.scan_tokens(self.norm(tokens)), self.scores(expert_inputs))

    def scan_tokens(self, tokens: Tensor) -> list[Tensor]:
        """Apply the four mixers to tokens (N, h, w, C).

        Returns:
            The responses (N, h, w, C): left to right, right to left, top to bottom and bottom to top.
        """
        height, width = tokens.shape[1:3]
        if torch.is_autocast_enabled(tokens.device.type):
            # The stacked sequences are then cast and saved once, and not for each product.
            tokens = tokens.to(torch.get_autocast_dtype(tokens.device.type))
        rows = tokens.flatten(1, 2)
        columns = tokens.transpose(1, 2).flatten(1, 2)
        sequences = torch.stack([rows, rows.flip(1), columns, columns.flip(1)])
        rightward, leftward, downward, upward = run_mixers(
            cast("list[Mamba]", list(self.mixers)), sequences
        ).unbind()
        return [
            rightward.unflatten(1, (height, width)),
            leftward.flip(1).unflatten(1, (height, width)),
            downward.unflatten(1, (width, height)).transpose(1, 2),
            upward.flip(1).unflatten(1, (width, height)).transpose(1, 2),
        ]


class DilatedBlock(nn.Module):
    """Four dilated 3×3 convolutions instead of the four scans."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            build_conv_bn_relu(channels, channels, 3, dilation=dilation) for dilation in (1, 2, 4, 8)
        )
        self.scores = nn.Conv2d(channels, len(self.branches), 1)

    def forward(self, tokens: Tensor, expert_inputs: Tensor) -> Tensor:
        """Add the blended branches to the tokens.

        Args:
            tokens: (N, h, w, C). The result has the same shape.
            expert_inputs: The expert's input (N, C, h, w), from which the blending scores are computed.
        """
        responses = (permute_to_nhwc(branch(permute_to_nchw(tokens))) for branch in self.branches)
        return tokens + blend_responses(responses, self.scores(expert_inputs))


class AxialBlock(nn.Module):
    """Attention along each row, then along each column, then an MLP.

    Args:
        channels: Channels of the tokens.
        head_channels: Channels of each attention head.
    """

    def __init__(self, channels: int, head_channels: int = 64) -> None:
        super().__init__()
        num_heads = max(1, channels // head_channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))
        self.axes = nn.ModuleList(MultiHeadAttention(channels, num_heads) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 4 * channels),
            nn.GELU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, tokens: Tensor, expert_inputs: Tensor) -> Tensor:
        """Apply the three residual branches.

        Args:
            tokens: (N, h, w, C). The result has the same shape.
            expert_inputs: Unused. All blocks have the same signature.
        """
        for norm, attention in zip(self.norms, self.axes, strict=True):
            sequences = norm(tokens).flatten(0, 1)
            tokens = tokens + attention(sequences, sequences).view(tokens.shape)
            tokens = tokens.transpose(1, 2)
        return tokens + self.mlp(tokens)


BLOCK_TYPES = {"mamba": ScanBlock, "dilated": DilatedBlock, "attention": AxialBlock}


class SpatialExpert(Expert):
    """Fuses a local path, which dominates where the density is high, with a global path.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        width: Channels of the expert's features.
        depth: Number of blocks in the global path.
        block: The type of those blocks, a key of ``BLOCK_TYPES``.
    """

    role = "spatial"

    def __init__(
        self,
        channels: Sequence[int],
        num_classes: int,
        *,
        width: int = 320,
        depth: int = 2,
        block: str = "mamba",
    ) -> None:
        super().__init__(channels, num_classes, width=width)
        self.local = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), build_conv_bn_relu(width, width)
        )
        self.blocks = nn.ModuleList(BLOCK_TYPES[block](width) for _ in range(depth))
        self.local_gain = nn.Parameter(torch.ones(()))
        self.global_gain = nn.Parameter(torch.ones(()))
        self.interaction = build_conv_bn(2 * width + 1, width)

    def encode(self, inputs: Tensor, density: Tensor) -> Tensor:
        """Compute both paths and fuse them (Eqs. 15, 16 and 23).

        Args:
            inputs: (N, width, H/16, W/16). The result has the same shape.
            density: (N, 1, H/16, W/16) in [0, 1].
        """
        local_features = self.local(inputs)  # Eq. 15
        tokens = permute_to_nhwc(inputs)
        for block in self.blocks:
            tokens = block(tokens, inputs)  # Eq. 16
        global_features = permute_to_nchw(tokens)
        concatenated = torch.cat(
            [permute_to_nhwc(tensor) for tensor in (local_features, global_features, density)], dim=-1
        )
        return (  # Eq. 23
            inputs
            + local_features * (self.local_gain * density)
            + global_features * (self.global_gain * (1 - density))
            + self.interaction(permute_to_nchw(concatenated))
        )
