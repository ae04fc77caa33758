"""The global-local block of UNetFormer, which RS3Mamba also uses to fuse its two encoders."""

import torch
import torch.nn.functional as F
from timm.layers import RelPosBias
from torch import Tensor, nn

from mekd.baselines.layers import build_conv1x1
from mekd.layers import build_conv_bn, permute_to_nchw, permute_to_nhwc

WINDOW_SIZE = 8


def _pad_features(features: Tensor, *, bottom: int = 0, right: int = 0) -> Tensor:
    """Pad (N, C, h, w) by reflection, or by replication if the tensor is too small to reflect."""
    if torch.compiler.is_exporting():
        return _pad_by_indexing(features, bottom, right)
    if not bottom and not right:
        return features
    can_reflect = bottom < features.shape[2] and right < features.shape[3]
    return F.pad(features, (0, right, 0, bottom), mode="reflect" if can_reflect else "replicate")


def _pad_by_indexing(features: Tensor, bottom: int, right: int) -> Tensor:
    """Compute :func:`_pad_features` without a branch on the size, which an export would fix."""
    height, width = features.shape[2:]
    rows = torch.arange(height + bottom, device=features.device)
    columns = torch.arange(width + right, device=features.device)
    can_reflect = (rows[-1] < 2 * height - 1) & (columns[-1] < 2 * width - 1)
    for dimension, indices, last_index in ((2, rows, height - 1), (3, columns, width - 1)):
        padding_indices = last_index - (indices - last_index) * can_reflect.long()
        features = features.index_select(
            dimension, torch.where(indices > last_index, padding_indices, indices)
        )
    return features


class WindowAttention(nn.Module):
    """Attention within unshifted 8×8 windows, followed by strip pooling that connects adjacent windows.

    Args:
        channels: Channels of the input and the output.
        num_heads: Number of attention heads.
    """

    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.project = nn.Linear(channels, 3 * channels, bias=False)
        self.position = RelPosBias((WINDOW_SIZE, WINDOW_SIZE), num_heads)

    def compute_attention(self, features: Tensor) -> Tensor:
        """Apply attention within the windows of features (N, C, h, w) of any size."""
        height, width = features.shape[2:]
        padded = _pad_features(features, bottom=-height % WINDOW_SIZE, right=-width % WINDOW_SIZE)
        tokens = permute_to_nhwc(padded)
        windows = tokens.unflatten(2, (-1, WINDOW_SIZE)).unflatten(1, (-1, WINDOW_SIZE)).transpose(2, 3)
        projected = self.project(windows.flatten(3, 4).flatten(0, 2))
        query, key, value = projected.unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        output = F.scaled_dot_product_attention(query, key, value, self.position.get_bias().to(query.dtype))
        tokens = output.transpose(1, 2).reshape(windows.shape).transpose(2, 3).reshape(tokens.shape)
        return permute_to_nchw(tokens[:, :height, :width])

    def forward(self, features: Tensor) -> Tensor:
        """Map features (N, C, h, w) to the same shape."""
        features = self.compute_attention(features)
        padding = WINDOW_SIZE // 2 - 1
        vertical = F.avg_pool2d(_pad_features(features, bottom=1), (WINDOW_SIZE, 1), 1, (padding, 0))
        horizontal = F.avg_pool2d(_pad_features(features, right=1), (1, WINDOW_SIZE), 1, (0, padding))
        return vertical + horizontal


class GlobalLocalBlock(nn.Module):
    """Window attention in parallel with local convolutions, followed by an MLP.

    Args:
        channels: Channels of the input and the output.
        num_heads: Number of attention heads.
        local_channels: Channels of a separate input to the local branch, or None to use the main input.
    """

    def __init__(self, channels: int, *, num_heads: int, local_channels: int | None = None) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.local_norm = nn.BatchNorm2d(local_channels) if local_channels else None
        self.local3 = build_conv_bn(local_channels or channels, channels, 3)
        self.local1 = build_conv_bn(local_channels or channels, channels)
        self.attention = WindowAttention(channels, num_heads)
        self.mix = nn.Sequential(
            nn.Conv2d(
                channels, channels, WINDOW_SIZE, padding=WINDOW_SIZE // 2 - 1, groups=channels, bias=False
            ),
            nn.BatchNorm2d(channels),
            build_conv1x1(channels, channels),
        )
        self.mlp = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, 4 * channels, 1),
            nn.ReLU6(inplace=True),
            nn.Conv2d(4 * channels, channels, 1),
        )

    def forward(self, features: Tensor, local_features: Tensor | None = None) -> Tensor:
        """Apply the block.

        Args:
            features: (N, channels, h, w). The result has the same shape.
            local_features: (N, local_channels, h, w), if ``local_channels`` was given.
        """
        normalized = self.norm(features)
        local_input = normalized if self.local_norm is None else self.local_norm(local_features)
        branch_sum = self.attention(normalized) + self.local3(local_input) + self.local1(local_input)
        features = features + self.mix(_pad_features(branch_sum, bottom=1, right=1))
        return features + self.mlp(features)
