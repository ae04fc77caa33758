"""UNet, PAN and PSPNet with a ResNet encoder, from segmentation-models-pytorch (section 5.1).

The pretrained weights are torchvision's ImageNet weights (BSD-3-Clause), downloaded through timm.
"""

from pathlib import Path

import segmentation_models_pytorch
import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from thindyunet.networks.layers import DroneNetwork
from uavseg.errors import UserError
from uavseg.runtime.pretrained import create_pretrained_timm_model

# The minimum input height and width of each decoder. PAN halves its stride-16 features three times.
MIN_INPUT_SIZES = {"unet": 32, "pan": 128, "pspnet": 32}
BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101")


class SMPNetwork(DroneNetwork):
    """An smp model that pads inputs which are too small for its decoder.

    Args:
        num_classes: Number of output channels.
        decoder: A key of ``MIN_INPUT_SIZES``.
        backbone: One of ``BACKBONES``.
    """

    def __init__(self, num_classes: int, *, decoder: str, backbone: str) -> None:
        super().__init__()
        if decoder not in MIN_INPUT_SIZES:
            raise UserError(f"student.decoder must be one of {', '.join(MIN_INPUT_SIZES)}, but is {decoder}.")
        if backbone not in BACKBONES:
            raise UserError(f"student.backbone must be one of {', '.join(BACKBONES)}, but is {backbone}.")
        self.backbone_name = backbone
        self.min_input_size = MIN_INPUT_SIZES[decoder]
        self.model = segmentation_models_pytorch.create_model(
            decoder, backbone, encoder_weights=None, classes=num_classes
        )
        if decoder == "pspnet":
            # PSPNet stops at stride 8, but the published parameter count includes the deeper stages.
            self.model.encoder.layer3.requires_grad_(False)
            self.model.encoder.layer4.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to logits (N, num_classes, H, W). H and W must be multiples of 32."""
        height, width = images.shape[2:]
        bottom_padding = torch.sym_max(self.min_input_size - height, 0)
        right_padding = torch.sym_max(self.min_input_size - width, 0)
        padded = F.pad(images, (0, right_padding, 0, bottom_padding))  # type: ignore[arg-type]
        features = self.model.decoder(self.model.encoder(padded))
        return self.model.segmentation_head(features)[..., :height, :width]

    def load_backbone(self, path: Path | None) -> None:
        """Load the ResNet's weights from ``path``, or download torchvision's if it is None."""
        resnet = create_pretrained_timm_model(timm.create_model, f"{self.backbone_name}.tv_in1k", path)
        self.model.encoder.load_state_dict(resnet.state_dict())


def smp(num_classes: int, *, decoder: str, backbone: str = "resnet34") -> SMPNetwork:
    """Build a baseline of section 5.1.

    Args:
        num_classes: Number of output channels.
        decoder: ``unet``, ``pan`` or ``pspnet``.
        backbone: One of ``BACKBONES``.
    """
    return SMPNetwork(num_classes, decoder=decoder, backbone=backbone)
