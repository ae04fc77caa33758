"""A frozen DINOv2-small with a lightweight segmentation head.

Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision", 2023. The weights are Meta's
facebook/dinov2-small, under the Apache License 2.0.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from mekd.layers import build_conv_bn_relu, permute_to_nchw, permute_to_nhwc
from uavseg.errors import UserError
from uavseg.runtime.pretrained import read_state_dict, wrap_loading_errors

HUB_REPOSITORY = "facebook/dinov2-small"
NUM_LAYERS = 12
EMBED_CHANNELS = 384
NUM_HEADS = 6
PATCH_SIZE = 16
POSITION_GRID_SIZE = 37
MIN_HEAD_CHANNELS = 8
# Parts of the keys of timm's blocks, and their equivalents in the published file.
_BLOCK_KEY_REPLACEMENTS = {
    "attn.proj": "attention.output.dense",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
}


class DINOv2Backbone(nn.Module):
    """The frozen ViT, with 16-pixel patches and no blocks after the last selected layer.

    Args:
        layers: The layers whose tokens are returned, counted from 1.
    """

    def __init__(self, layers: Sequence[int]) -> None:
        super().__init__()
        self.layers = layers
        norm_layer: Any = partial(nn.LayerNorm, eps=1e-6)
        self.patches = nn.Conv2d(3, EMBED_CHANNELS, PATCH_SIZE, stride=PATCH_SIZE)
        self.positions = nn.Parameter(
            0.02 * torch.randn(1, EMBED_CHANNELS, POSITION_GRID_SIZE, POSITION_GRID_SIZE)
        )
        self.class_token = nn.Parameter(torch.zeros(1, 1, EMBED_CHANNELS))
        self.blocks = nn.ModuleList(
            Block(EMBED_CHANNELS, NUM_HEADS, qkv_bias=True, init_values=1.0, norm_layer=norm_layer)
            for _ in range(max(layers))
        )
        self.norm = norm_layer(EMBED_CHANNELS)
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to normalized patch tokens (N, len(layers)·384, H/16, W/16)."""
        patches = self.patches(images)
        grid_size = patches.shape[2:]
        patches = patches + F.interpolate(self.positions, grid_size, mode="bicubic")
        class_tokens = self.class_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([class_tokens, permute_to_nhwc(patches).flatten(1, 2)], dim=1)
        layer_outputs = []
        for layer, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if layer in self.layers:
                layer_outputs.append(self.norm(tokens[:, 1:]))
        return permute_to_nchw(torch.cat(layer_outputs, dim=2).unflatten(1, grid_size))

    def load_weights(self, path: Path | None, key: str) -> None:
        """Load the published model.safetensors.

        Args:
            path: A copy of the file, or None to download it.
            key: The setting that selects the file, for error messages.
        """
        source = path or f"{HUB_REPOSITORY} from huggingface.co"
        advice = f"Set {key} to a copy of the model.safetensors of {HUB_REPOSITORY}."
        with wrap_loading_errors(source, advice):
            published = read_state_dict(path or Path(hf_hub_download(HUB_REPOSITORY, "model.safetensors")))
            self.load_state_dict(self.convert_state_dict(published))

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Convert the state dict of the transformers library's ``Dinov2Model`` to that of this module."""
        # The published patches have 14 pixels. Resizing from 16 to 14 is linear, so it folds into the kernel.
        kernel = published["embeddings.patch_embeddings.projection.weight"].float()
        resize_matrix = F.interpolate(torch.eye(PATCH_SIZE)[None], kernel.shape[-1], mode="linear")[0]
        positions = published["embeddings.position_embeddings"]
        patch_positions = positions[:, 1:].unflatten(1, (POSITION_GRID_SIZE, POSITION_GRID_SIZE))
        state_dict = {
            "patches.weight": resize_matrix @ kernel @ resize_matrix.T,
            "patches.bias": published["embeddings.patch_embeddings.projection.bias"],
            "positions": permute_to_nchw(patch_positions),
            "class_token": published["embeddings.cls_token"] + positions[:, :1],
            "norm.weight": published["layernorm.weight"],
            "norm.bias": published["layernorm.bias"],
        }
        for key in self.blocks.state_dict():
            state_dict[f"blocks.{key}"] = torch.cat([published[name] for name in _get_published_keys(key)])
        return state_dict


def _get_published_keys(block_key: str) -> list[str]:
    """Return the keys of the published tensors whose concatenation is a tensor of the blocks."""
    key = f"encoder.layer.{block_key}"
    for timm_name, published_name in _BLOCK_KEY_REPLACEMENTS.items():
        key = key.replace(timm_name, published_name)
    if "attn.qkv" not in key:
        return [key]
    return [key.replace("attn.qkv", f"attention.attention.{name}") for name in ("query", "key", "value")]


class DetailRefinementHead(nn.Module):
    """Classifies the tokens at stride 16, and refines the edges with a shallow branch on the image.

    Args:
        in_channels: Channels of the tokens.
        num_classes: Number of classes K.
        channels: Channels of the context branch. The detail branch has a quarter of them.
    """

    def __init__(self, in_channels: int, num_classes: int, channels: int) -> None:
        super().__init__()
        detail_channels = channels // 4
        self.context = nn.Sequential(
            nn.Dropout2d(0.1),
            build_conv_bn_relu(in_channels, channels),
            build_conv_bn_relu(channels, channels, 3),
        )
        self.spread = nn.Sequential(nn.Conv2d(channels, 4 * detail_channels, 1), nn.PixelShuffle(2))
        self.detail = nn.Sequential(
            build_conv_bn_relu(3, detail_channels // 2, 3, stride=2),
            build_conv_bn_relu(detail_channels // 2, detail_channels, 3, stride=2),
        )
        self.merge = nn.Sequential(
            build_conv_bn_relu(2 * detail_channels, detail_channels, 3),
            build_conv_bn_relu(detail_channels, detail_channels, 3),
        )
        self.coarse = nn.Conv2d(channels, num_classes, 1)
        self.correction = nn.Conv2d(detail_channels, num_classes, 1)

    def forward(self, tokens: Tensor, images: Tensor) -> Tensor:
        """Compute logits (N, K, H/4, W/4).

        Args:
            tokens: The backbone's output (N, in_channels, H/16, W/16).
            images: The backbone's input (N, 3, H, W).
        """
        context = self.context(tokens)
        upsampled_context = F.interpolate(self.spread(context), scale_factor=2, mode="bilinear")
        features = self.merge(torch.cat([upsampled_context, self.detail(images)], dim=1))
        coarse_logits = F.interpolate(self.coarse(context), scale_factor=4, mode="bilinear")
        return coarse_logits + self.correction(features)


class DINOv2Segmenter(nn.Module):
    """The frozen backbone and the trainable head.

    Args:
        num_classes: Number of classes K.
        layers: The backbone layers that feed the head, counted from 1.
        width: Channels of the head.
    """

    prefers_winograd = True

    def __init__(self, num_classes: int, layers: Sequence[int], width: int) -> None:
        super().__init__()
        self.backbone = DINOv2Backbone(layers)
        self.head = DetailRefinementHead(len(layers) * EMBED_CHANNELS, num_classes, width)

    def forward(self, images: Tensor) -> Tensor:
        """Map normalized images (N, 3, H, W) to logits (N, K, H/4, W/4)."""
        return self.head(self.backbone(images), images)

    def load_backbone(self, path: Path | None) -> None:
        """Load the published model.safetensors from ``path``, or download it if ``path`` is None."""
        self.backbone.load_weights(path, "student.pretrained")


def check_layers(layers: Sequence[int], key: str) -> None:
    """Refuse a value of the setting ``key`` that does not list distinct layers of the backbone."""
    valid_layers = set(layers) & set(range(1, NUM_LAYERS + 1))
    if not layers or len(valid_layers) != len(layers):
        raise UserError(f"{key} must list distinct layers from 1 to {NUM_LAYERS}, but is {list(layers)}.")


def dinov2(num_classes: int, *, layers: Sequence[int], width: int) -> DINOv2Segmenter:
    """Build the DINOv2 segmentation network.

    Args:
        num_classes: Number of classes K.
        layers: Distinct backbone layers from 1 to 12 that feed the head.
        width: Channels of the head, at least 8.

    Raises:
        UserError: If ``layers`` or ``width`` is out of range.
    """
    check_layers(layers, "student.layers")
    if width < MIN_HEAD_CHANNELS:
        raise UserError(f"student.width must be at least {MIN_HEAD_CHANNELS}, but is {width}.")
    return DINOv2Segmenter(num_classes, layers, width)
