"""RS3Mamba: a VMamba encoder that is fused into a ResNet after every stage, and UNetFormer's decoder.

Ma et al., "RS3Mamba: Visual state space model for remote sensing image semantic segmentation", 2024.
"""

import logging
import re
from pathlib import Path

from timm.models.swin_transformer import PatchMerging
from torch import Tensor, nn

from mekd.baselines.global_local import GlobalLocalBlock
from mekd.baselines.layers import init_normal_weights
from mekd.baselines.unetformer import UNetFormerDecoder
from mekd.baselines.vss import VSSBlock, compute_drop_path_rates
from mekd.layers import permute_to_nchw, permute_to_nhwc
from mekd.students.base import Student
from mekd.students.timm_backbone import TimmEncoder
from uavseg.errors import UserError
from uavseg.runtime.pretrained import load_remapped_state_dict, read_state_dict

logger = logging.getLogger(f"uavseg.{__name__}")

VMAMBA_CHANNELS = (96, 192, 384, 768)
VMAMBA_DEPTHS = (2, 2, 9, 2)


class VMambaStages(nn.Module):
    """The stages of the first release of VMamba-Tiny."""

    def __init__(self) -> None:
        super().__init__()
        drop_path_rates = compute_drop_path_rates(VMAMBA_DEPTHS, first_rate=0, last_rate=0.2)
        self.stages = nn.ModuleList(
            nn.Sequential(*(VSSBlock(channels, 2 * channels, drop_path=rate) for rate in stage_rates))
            for channels, stage_rates in zip(VMAMBA_CHANNELS, drop_path_rates, strict=True)
        )
        self.merges = nn.ModuleList(PatchMerging(channels) for channels in VMAMBA_CHANNELS[:-1])
        init_normal_weights(self, nn.Linear)

    def forward(self, tokens: Tensor) -> list[Tensor]:
        """Map tokens (N, H/4, W/4, 96) to features (N, C, h, w) at strides 4, 8, 16 and 32."""
        stage_outputs = [self.stages[0](tokens)]
        for merge, stage in zip(self.merges, self.stages[1:], strict=True):
            stage_outputs.append(stage(merge(stage_outputs[-1])))
        return [permute_to_nchw(output) for output in stage_outputs]


class DualEncoder(TimmEncoder):
    """A ResNet and VMamba in parallel.

    Each fused feature map is both an output and the input of the next ResNet stage. VMamba receives no input
    from the ResNet.

    Args:
        name: The timm name of a ResNet.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if "layer4" not in self.backbone:
            raise UserError(f"student.backbone must be one of timm's ResNets, but is {name}.")
        stem_channels = VMAMBA_CHANNELS[0] // 2
        self.stem = nn.Sequential(
            nn.Conv2d(3, stem_channels, 7, stride=2, padding=3),
            nn.GroupNorm(stem_channels, stem_channels),  # InstanceNorm2d would not preserve channels-last.
            nn.Conv2d(stem_channels, VMAMBA_CHANNELS[0], 2, stride=2),
        )
        self.stem_norm = nn.LayerNorm(VMAMBA_CHANNELS[0])
        self.scans = VMambaStages()
        self.fusions = nn.ModuleList(
            GlobalLocalBlock(resnet_channels, num_heads=16, local_channels=vmamba_channels)
            for resnet_channels, vmamba_channels in zip(self.channels, VMAMBA_CHANNELS, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to fused features at strides 4, 8, 16 and 32."""
        vmamba_pyramid = self.scans(self.stem_norm(permute_to_nhwc(self.stem(images))))
        features = images
        pyramid: list[Tensor] = []
        for name, layer in self.backbone.items():
            features = layer(features)
            if name.startswith("layer"):
                level = len(pyramid)
                features = self.fusions[level](features, vmamba_pyramid[level])
                pyramid.append(features)
        return pyramid

    def load_weights(self, path: Path | None) -> None:
        """Load the weights of one encoder from ``path``.

        If it is a VMamba file, the ResNet's weights are downloaded. Otherwise VMamba stays untrained.
        """
        state_dict = {} if path is None else read_state_dict(path)
        if path is not None and any(key.startswith("layers.") for key in state_dict):
            load_remapped_state_dict(
                self.scans,
                state_dict,
                get_source_keys=_get_vmamba_keys,
                source=path,
                model_name="VMamba-Tiny (first release)",
            )
            super().load_weights(None)
        else:
            logger.info(
                "The VMamba encoder of RS3Mamba starts from random weights. "
                "To load it, set student.pretrained to a file of VMamba-Tiny weights."
            )
            super().load_weights(path)


def _get_vmamba_keys(key: str) -> list[str]:
    key = re.sub(r"^merges\.(\d)", r"layers.\1.downsample", key)
    key = re.sub(r"^stages\.(\d)", r"layers.\1.blocks", key)
    return [re.sub(r"\.(A_log|D)$", r".\1s", key)]


def rs3mamba(num_classes: int, *, backbone: str = "resnet18.a1_in1k") -> Student:
    """Build RS3Mamba.

    Args:
        num_classes: Number of classes K.
        backbone: The timm name of a ResNet.
    """
    encoder = DualEncoder(backbone)
    return Student(encoder, UNetFormerDecoder(encoder.channels, num_classes, has_auxiliary_head=False))
