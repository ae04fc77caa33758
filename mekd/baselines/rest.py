"""ResT-Lite, the backbone of BANet and UNetMamba. Its layer names follow the published weights.

Zhang and Yang, "ResT: An efficient Transformer for visual recognition", 2021.
"""

import re
from collections import OrderedDict
from pathlib import Path

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from mekd.baselines.layers import init_normal_weights
from mekd.layers import permute_to_nchw, permute_to_nhwc
from mekd.students.base import Encoder
from uavseg.errors import UserError
from uavseg.runtime.pretrained import load_remapped_state_dict, read_state_dict

STAGE_CHANNELS = (64, 128, 256, 512)
STAGE_REDUCTIONS = (8, 4, 2, 1)
HEAD_CHANNELS = 64


class PixelAttention(nn.Module):
    """A depthwise gate that replaces a position embedding, for any input size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pa_conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        return features * self.pa_conv(features).sigmoid()


def _build_stem(out_channels: int) -> nn.Sequential:
    hidden_channels = out_channels // 2
    layers = OrderedDict(
        conv1=nn.Conv2d(3, hidden_channels, 3, stride=2, padding=1, bias=False),
        norm1=nn.BatchNorm2d(hidden_channels),
        act1=nn.ReLU(inplace=True),
        conv2=nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1, bias=False),
        norm2=nn.BatchNorm2d(hidden_channels),
        act2=nn.ReLU(inplace=True),
        conv3=nn.Conv2d(hidden_channels, out_channels, 3, stride=2, padding=1, bias=False),
        pos=PixelAttention(out_channels),
    )
    return nn.Sequential(layers)


def _build_patch_embedding(out_channels: int) -> nn.Sequential:
    layers = OrderedDict(
        conv=nn.Conv2d(out_channels // 2, out_channels, 3, stride=2, padding=1),
        norm=nn.BatchNorm2d(out_channels),
        pos=PixelAttention(out_channels),
    )
    return nn.Sequential(layers)


class EfficientAttention(nn.Module):
    """Spatial-reduction attention with interaction between the heads.

    Args:
        channels: Channels of the tokens, a multiple of 64.
        reduction: Downsampling factor of the keys and values.
    """

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.num_heads = channels // HEAD_CHANNELS
        self.reduction = reduction
        self.q = nn.Linear(channels, channels)
        self.kv = nn.Linear(channels, 2 * channels)
        self.proj = nn.Linear(channels, channels)
        if reduction > 1:
            self.sr = nn.Conv2d(
                channels, channels, reduction + 1, stride=reduction, padding=reduction // 2, groups=channels
            )
            self.sr_norm = nn.LayerNorm(channels)
        if self.num_heads > 1:
            self.transform_conv = nn.Conv2d(self.num_heads, self.num_heads, 1)
            # The published weights have this bias, but the softmax cancels it, so it is never added.
            self.transform_conv.bias = nn.Parameter(torch.zeros(self.num_heads), requires_grad=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        context = tokens
        if self.reduction > 1:
            context = self.sr_norm(permute_to_nhwc(self.sr(permute_to_nchw(tokens))))
        query = self.q(tokens.flatten(1, 2)).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        key_value = self.kv(context.flatten(1, 2)).unflatten(-1, (2, self.num_heads, -1))
        key, value = key_value.permute(2, 0, 3, 1, 4)
        if self.num_heads > 1:
            output = self.compute_cross_head_attention(query, key, value)
        else:
            output = F.scaled_dot_product_attention(query, key, value)
        return self.proj(output.transpose(1, 2).reshape(tokens.shape))

    def compute_cross_head_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Mix the scores across heads, apply the softmax, and instance-normalize the attention weights.

        Args:
            query: (N, heads, L, 64). The result has the same shape.
            key: (N, heads, M, 64).
            value: (N, heads, M, 64).
        """
        key_count = key.shape[2]
        scores = (query * HEAD_CHANNELS**-0.5) @ key.mT
        mixing_matrix = self.transform_conv.weight.flatten(1).expand(scores.shape[0], -1, -1)
        scores = torch.bmm(mixing_matrix, scores.flatten(2)).view_as(scores)
        # The mean weight is always 1/M. Half precision would lose the small differences from it.
        centered_weights = scores.softmax(dim=-1, dtype=torch.float32) - 1 / key_count
        squared_norms = torch.linalg.vector_norm(centered_weights, dim=-1, keepdim=True).square()
        mean_squared_norm = squared_norms.mean(dim=2, keepdim=True)
        return centered_weights @ value * (mean_squared_norm / key_count + 1e-5).rsqrt()


class ResTBlock(nn.Module):
    """A pre-norm Transformer block.

    Args:
        channels: Channels of the tokens.
        reduction: Downsampling factor of the keys and values.
    """

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels)
        self.attn = EfficientAttention(channels, reduction)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = Mlp(channels, 4 * channels)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        tokens = tokens + self.attn(self.norm1(tokens))
        return tokens + self.mlp(self.norm2(tokens))


class ResTLite(Encoder):
    """Four stages of two blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = STAGE_CHANNELS
        self.embeddings = nn.ModuleList(
            [_build_stem(STAGE_CHANNELS[0]), *map(_build_patch_embedding, STAGE_CHANNELS[1:])]
        )
        self.stages = nn.ModuleList(
            nn.Sequential(ResTBlock(channels, reduction), ResTBlock(channels, reduction))
            for channels, reduction in zip(STAGE_CHANNELS, STAGE_REDUCTIONS, strict=True)
        )
        self.norm = nn.LayerNorm(STAGE_CHANNELS[-1])
        init_normal_weights(self, nn.Conv2d, nn.Linear)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to features at strides 4, 8, 16 and 32. Only the last are normalized."""
        features = images
        pyramid = []
        for embedding, stage in zip(self.embeddings, self.stages, strict=True):
            tokens = stage(permute_to_nhwc(embedding(features)))
            features = permute_to_nchw(tokens)
            pyramid.append(features)
        pyramid[-1] = permute_to_nchw(self.norm(tokens))
        return pyramid

    def load_weights(self, path: Path | None) -> None:
        """Load the authors' rest_lite.pth from ``path``. The file has no direct download URL."""
        if path is None:
            raise UserError(
                "The weights of ResT-Lite cannot be downloaded automatically. Download rest_lite.pth from "
                "github.com/wofmanaf/ResT and set student.pretrained=FILE, or set student.pretrained=false."
            )
        load_remapped_state_dict(
            self, read_state_dict(path), get_source_keys=_get_source_keys, source=path, model_name="ResT-Lite"
        )


def _get_source_keys(key: str) -> list[str]:
    key = re.sub(r"^stages\.(\d)", lambda match: f"stage{int(match[1]) + 1}", key)
    key = re.sub(r"^embeddings\.(\d)", lambda match: f"patch_embed_{int(match[1]) + 1}", key)
    return [key.replace("patch_embed_1", "stem")]
