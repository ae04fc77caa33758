"""A student whose decoder projects each level of the pyramid, and sums them at stride 4."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from mekd.students import Decoder, Student, TimmEncoder


class SumDecoder(Decoder):
    """Fuses a pyramid with ``channels`` into ``width`` channels, and classifies each position."""

    def __init__(self, channels: Sequence[int], num_classes: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.projections = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.fusion = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.dropout = nn.Dropout2d(0.1)
        self.classifier = nn.Conv2d(width, num_classes, 1)

    def forward_features(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Map features at strides 4, 8, 16 and 32 to the classifier's input."""
        size = pyramid[0].shape[2:]
        levels = [project(level) for project, level in zip(self.projections, pyramid, strict=True)]
        return [self.fusion(sum(F.interpolate(level, size, mode="bilinear") for level in levels))]


def build_student(num_classes: int, backbone: str = "resnet18.a1_in1k", width: int = 64) -> Student:
    """Put a ``SumDecoder`` with ``width`` channels on the timm model ``backbone``."""
    encoder = TimmEncoder(backbone)
    return Student(encoder, SumDecoder(encoder.channels, num_classes, width))
