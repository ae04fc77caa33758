"""The small TransUNet of Tables 3 to 5, as the paper's authors built it. It differs from Chen et al.'s."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thindyunet.networks.layers import DroneNetwork, FusedConvHead, build_conv_block, build_double_conv

STAGE_CHANNELS = (64, 128, 256)
TOKEN_CHANNELS = 32
NUM_LAYERS = 12


def _build_transformer_layer() -> nn.Module:
    """Build a layer with the third LayerNorm that the authors' parameter count implies, placed last here."""
    return nn.Sequential(
        nn.TransformerEncoderLayer(
            TOKEN_CHANNELS, nhead=4, dim_feedforward=64, dropout=0.1, batch_first=True, norm_first=True
        ),
        nn.LayerNorm(TOKEN_CHANNELS),
    )


class TransUNet(DroneNetwork):
    """Three convolutional stages, a Transformer over all positions at stride 8, and a U-Net decoder.

    Args:
        num_classes: Number of output channels.

    Attributes:
        unused: An MLP that the authors' network contains but never calls. It is frozen, and exists only so
            that the parameter count is the published one.
    """

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        in_channels = (3, *STAGE_CHANNELS[:-1])
        decoder_channels = STAGE_CHANNELS[::-1]
        self.encoder = nn.ModuleList(map(build_conv_block, in_channels, STAGE_CHANNELS, strict=True))
        self.embedding = nn.Linear(STAGE_CHANNELS[-1], TOKEN_CHANNELS)
        self.transformer = nn.Sequential(*(_build_transformer_layer() for _ in range(NUM_LAYERS)))
        self.unused = nn.Sequential(nn.Linear(TOKEN_CHANNELS, 1024), nn.Linear(1024, 512))
        self.unused.requires_grad_(False)
        self.bridge = build_conv_block(TOKEN_CHANNELS, 2 * STAGE_CHANNELS[-1])
        self.enlargers = nn.ModuleList(  # The upsampling layers. Model files store this name.
            nn.ConvTranspose2d(2 * channels, channels, 2, stride=2) for channels in decoder_channels
        )
        self.decoder = nn.ModuleList(
            build_double_conv(2 * channels, channels) for channels in decoder_channels
        )
        self.head = FusedConvHead(STAGE_CHANNELS[0], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to logits (N, num_classes, H, W). H and W must be multiples of 8."""
        features = images
        skips = []
        for block in self.encoder:
            skips.append(block(features))
            features = F.max_pool2d(skips[-1], 2)
        tokens = self.transformer(self.embedding(features.permute(0, 2, 3, 1).flatten(1, 2)))
        features = self.bridge(tokens.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2))
        for upsampler, stage in zip(self.enlargers, self.decoder, strict=True):
            features = stage(torch.cat([upsampler(features), skips.pop()], dim=1))
        return self.head(features)


def transunet(num_classes: int) -> TransUNet:
    """Build the small TransUNet, which has no pretrained weights."""
    return TransUNet(num_classes)
