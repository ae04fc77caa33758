"""Any timm backbone as the student's encoder. The license of its weights is on its model card."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.layers import permute_to_nchw
from mekd.students.base import PYRAMID_STRIDES, Encoder
from mekd.students.fpn import FPNStudent
from uavseg.errors import UserError
from uavseg.runtime.pretrained import create_pretrained_timm_model

# A backbone with a fixed input size accepts other sizes only with one of these sets of options.
DYNAMIC_SIZE_OPTIONS: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


def create_backbone(name: str, **options: Any) -> Any:
    """Create a timm feature extractor that accepts any input size.

    Args:
        name: A name from ``timm.list_models()``, optionally with a weights tag.
        **options: Keyword arguments of ``timm.create_model``.

    Raises:
        UserError: If the name is unknown, or the model accepts only one input size.
    """
    # timm also accepts hub addresses and directories, which a model file must not be able to select.
    if ":" in name or not timm.is_model(name):
        raise UserError(
            f"timm has no backbone called '{name}'. Set student.backbone to a name from timm.list_models()."
        )
    pretrained_config = timm.get_pretrained_cfg(name)
    if pretrained_config is None or not pretrained_config.fixed_input_size:
        return timm.create_model(name, features_only=True, **options)
    for size_options in DYNAMIC_SIZE_OPTIONS:
        try:
            return timm.create_model(name, features_only=True, **size_options | options)
        except TypeError:
            continue
    raise UserError(f"student.backbone={name} accepts only one input size. Choose another backbone.")


def load_timm_weights(
    model: nn.Module, create_model: Callable[..., nn.Module], name: str, path: Path | None
) -> None:
    """Load all pretrained weights of a timm model.

    Args:
        model: The model, which is changed in place.
        create_model: Builds ``model`` again from ``name``, and forwards its keyword arguments to timm.
        name: The timm model name.
        path: A file of weights, or None to download them from huggingface.co.

    Raises:
        UserError: If the weights cannot be downloaded or read, or lack a tensor.
    """
    with torch.random.fork_rng(devices=[]):
        initial_parameters = dict(create_model(name).named_parameters())
    pretrained_model = create_pretrained_timm_model(create_model, name, path)
    # timm skips missing tensors in some model families. Both models were initialized from the same
    # random state, so such a tensor is equal in both.
    for key, parameter in pretrained_model.named_parameters():
        if parameter.ndim > 1 and parameter.std() > 0 and torch.equal(parameter, initial_parameters[key]):
            raise UserError(
                f"{path or 'The file on huggingface.co'} has no tensor for {key}. "
                f"Set student.pretrained to a file of {name} weights, or to false."
            )
    model.load_state_dict(pretrained_model.state_dict())


def _find_nearest_level(reductions: Sequence[int], stride: int) -> int:
    """Find the deepest level whose reduction has the smallest ratio to ``stride``."""
    levels = reversed(range(len(reductions)))
    return min(levels, key=lambda level: max(reductions[level] / stride, stride / reductions[level]))


class TimmEncoder(Encoder):
    """Selects, for each pyramid stride, the backbone's deepest features of the nearest stride.

    Args:
        name: The timm model name.
        **options: Keyword arguments of ``timm.create_model``.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.name = name
        self.options = options
        try:
            self.backbone = create_backbone(name, **options)
        except RuntimeError as error:
            raise UserError(
                f"timm cannot extract features from student.backbone={name} ({error}). "
                "Choose another backbone."
            ) from error
        feature_info = self.backbone.feature_info
        self.levels = [_find_nearest_level(feature_info.reduction(), stride) for stride in PYRAMID_STRIDES]
        self.channels = tuple(feature_info.channels()[level] for level in self.levels)
        self.mean = tuple(self.backbone.pretrained_cfg["mean"])
        self.std = tuple(self.backbone.pretrained_cfg["std"])
        self.has_nhwc_output = getattr(self.backbone, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to features at strides 4, 8, 16 and 32, resizing where necessary."""
        backbone_features = self.backbone(images)
        pyramid = []
        for level, stride in zip(self.levels, PYRAMID_STRIDES, strict=True):
            features = backbone_features[level]
            if self.has_nhwc_output:
                features = permute_to_nchw(features)
            size = (images.shape[2] // stride, images.shape[3] // stride)
            if features.shape[2:] != size:
                features = F.interpolate(features, size, mode="bilinear")
            pyramid.append(features)
        return pyramid

    def list_stem_modules(self) -> list[nn.Module]:
        """Return the backbone's modules up to the one whose output is at stride 4, if it has one."""
        feature_info = self.backbone.feature_info
        if feature_info.reduction(self.levels[0]) != PYRAMID_STRIDES[0]:
            return []
        # timm flattens the nested modules of some families, and joins their names with underscores.
        last_name = feature_info.module_name(self.levels[0]).replace(".", "_")
        modules = []
        for name, module in self.backbone.named_modules():
            flat_name = name.replace(".", "_")
            is_ancestor = not name or last_name.startswith(f"{flat_name}_")
            if not is_ancestor:
                modules.append(module)
            if flat_name == last_name:
                return modules
        return []

    def load_weights(self, path: Path | None) -> None:
        """Load the backbone's weights from ``path``, or download them if it is None."""
        load_timm_weights(self.backbone, partial(create_backbone, **self.options), self.name, path)


def timm_fpn(num_classes: int, *, backbone: str, width: int = 256) -> FPNStudent:
    """Build a student with a timm backbone.

    Args:
        num_classes: Number of classes K.
        backbone: The timm model name.
        width: Channels of the FPN.
    """
    return FPNStudent(TimmEncoder(backbone), num_classes, width=width)
