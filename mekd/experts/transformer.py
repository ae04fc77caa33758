"""The Transformer semantic expert (Eq. 9), with the dimensions of the stride-16 stage of SegFormer-B1.

Xie et al., "SegFormer: Simple and Efficient Design for Semantic Segmentation with Transformers", 2021.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from timm.layers import build_sincos2d_pos_embed
from torch import Tensor, nn

from mekd.experts.base import Expert
from mekd.layers import permute_to_nchw, permute_to_nhwc


class MultiHeadAttention(nn.Module):
    """Scaled dot-product attention with separate inputs for the queries and for the keys and values.

    Args:
        channels: Channels C of both inputs and the output.
        num_heads: Number of heads. It must divide ``channels``.
    """

    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.output = nn.Linear(channels, channels)

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        """Attend to the context.

        Args:
            queries: (N, L, C). The result has the same shape.
            context: (N, M, C).
        """
        query = self.query(queries).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        key, value = self.key_value(context).unflatten(-1, (2, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class SegFormerBlock(nn.Module):
    """Spatial-reduction attention, followed by the Mix-FFN.

    Args:
        channels: Channels of the tokens.
        num_heads: Number of attention heads.
        reduction: Downsampling factor of the keys and values.
    """

    def __init__(self, channels: int, *, num_heads: int, reduction: int) -> None:
        super().__init__()
        hidden_channels = 4 * channels
        self.attention_norm = nn.LayerNorm(channels, eps=1e-6)
        self.reduce = nn.Conv2d(channels, channels, reduction, stride=reduction)
        self.reduced_norm = nn.LayerNorm(channels)
        self.attention = MultiHeadAttention(channels, num_heads)
        self.mix_norm = nn.LayerNorm(channels, eps=1e-6)
        self.expand = nn.Linear(channels, hidden_channels)
        self.mix = nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1, groups=hidden_channels)
        self.contract = nn.Linear(hidden_channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        normalized = self.attention_norm(tokens)
        context = self.reduced_norm(permute_to_nhwc(self.reduce(permute_to_nchw(normalized))))
        tokens = tokens + self.attention(normalized.flatten(1, 2), context.flatten(1, 2)).view(tokens.shape)
        hidden = self.expand(self.mix_norm(tokens))
        hidden = permute_to_nhwc(self.mix(permute_to_nchw(hidden)))
        return tokens + self.contract(F.gelu(hidden))


class TransformerExpert(Expert):
    """SegFormer blocks on tokens with a sine-cosine position embedding.

    Args:
        channels: Channels of the encoder's features at strides 4, 8, 16 and 32.
        num_classes: Number of classes K.
        width: Channels of the expert's features.
        depth: Number of blocks.
        heads: Number of attention heads. It must divide ``width``.
        reduction: Downsampling factor of the keys and values.
    """

    role = "semantic"

    def __init__(
        self,
        channels: Sequence[int],
        num_classes: int,
        *,
        width: int = 320,
        depth: int = 2,
        heads: int = 5,
        reduction: int = 2,
    ) -> None:
        super().__init__(channels, num_classes, width=width)
        blocks = [SegFormerBlock(width, num_heads=heads, reduction=reduction) for _ in range(depth)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width, eps=1e-6))
        for module in self.blocks.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def encode(self, inputs: Tensor, density: Tensor) -> Tensor:
        """Apply the Transformer of Eq. 9.

        Args:
            inputs: (N, C, H/16, W/16). The result has the same shape.
            density: Unused.
        """
        tokens = permute_to_nhwc(inputs)
        _, height, width, channels = tokens.shape
        position_embedding = build_sincos2d_pos_embed([height, width], channels, device=tokens.device)
        return permute_to_nchw(self.blocks(tokens + position_embedding.view(height, width, channels)))
