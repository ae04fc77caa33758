"""timm's Swin block in a form that traces quickly, and holds for every input size."""

import copy
from typing import Any

import torch
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn

_MASKED_SCORE = -100.0


class GatheringSwinBlock(nn.Module):
    """Computes a ``SwinTransformerBlock`` with one gather for its shift, padding and window partition."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (N, h, w, C) to the same shape."""
        block = self.block
        batch_size, height, width, channels = tokens.shape
        rows, columns = map(_WindowAxis, (height, width), block.window_size, block.shift_size, strict=True)
        area = block.window_area

        source_indices = _add_window_grids(rows.sources * width, columns.sources)
        is_valid = _add_window_grids(rows.is_padding, columns.is_padding) == 0
        windows = block.norm1(tokens).flatten(1, 2).index_select(1, source_indices) * is_valid[:, None]
        mask = None
        if any(block.shift_size):
            regions = _add_window_grids(3 * rows.regions, columns.regions).view(-1, area)
            mask = _MASKED_SCORE * (regions[:, None] != regions[:, :, None]).float()
        windows = block.attn(windows.reshape(-1, area, channels), mask=mask).reshape(windows.shape)

        row_offsets = (
            rows.window_indices * (columns.window_count * area) + rows.offsets * block.window_size[1]
        )
        target_indices = row_offsets[:, None] + columns.window_indices * area + columns.offsets
        attended = windows.index_select(1, target_indices.flatten())
        tokens = tokens + attended.reshape(batch_size, height, width, channels)
        return tokens + block.mlp(block.norm2(tokens))


class _WindowAxis:
    """The correspondence between the positions of one axis and those of its shifted, padded windows.

    Attributes:
        window_count: The number of windows.
        sources: (window_count, window_size): the position that each element of a window reads.
        is_padding: Like ``sources``: 1 for padding, and otherwise 0.
        regions: Like ``sources``: 0, 1 or 2. Attention is limited to elements of the same region.
        window_indices: For each position, its window.
        offsets: For each position, its index in that window.
    """

    def __init__(self, length: int, window_size: int, shift: int) -> None:
        self.window_count = (length + window_size - 1) // window_size
        padded_length = self.window_count * window_size
        padded = torch.arange(padded_length).view(-1, window_size)
        modulus = torch.full((), length)  # The exporter cannot translate a remainder by a symbolic size.
        self.sources = (padded + shift) % modulus
        self.is_padding = (padded >= length).long()
        regions = (padded >= padded_length - window_size).long() + (padded >= padded_length - shift).long()
        self.regions = regions * (shift > 0)
        shifted = (torch.arange(length) + shift * (length - 1)) % modulus
        self.window_indices = shifted // window_size
        self.offsets = shifted % window_size


def _add_window_grids(row_values: Tensor, column_values: Tensor) -> Tensor:
    """Return the sum of the row's and the column's value for each element, window by window."""
    return (row_values[:, None, :, None] + column_values[None, :, None, :]).flatten()


def replace_swin_blocks(network: nn.Module) -> nn.Module:
    """Return a copy of a network with a :class:`GatheringSwinBlock` for each Swin block, if it has any."""
    names = [
        name
        for name, module in network.named_modules()
        if type(module) is SwinTransformerBlock and module.dynamic_mask
    ]
    if names:
        network = copy.deepcopy(network)
    for name in names:
        network.set_submodule(name, GatheringSwinBlock(network.get_submodule(name)))
    return network
