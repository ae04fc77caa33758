"""The names, input normalization and pretrained weights of segmentation-models-pytorch's encoders."""

from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from segmentation_models_pytorch import encoders
from timm import data as timm_data
from torch import nn

from mekd.students.timm_backbone import DYNAMIC_SIZE_OPTIONS, load_timm_weights
from uavseg.errors import UserError
from uavseg.runtime.pretrained import read_state_dict, wrap_loading_errors

TIMM_PREFIX = "tu-"

type Normalization = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET_NORMALIZATION = (timm_data.IMAGENET_DEFAULT_MEAN, timm_data.IMAGENET_DEFAULT_STD)
INCEPTION_NORMALIZATION = (timm_data.IMAGENET_INCEPTION_MEAN, timm_data.IMAGENET_INCEPTION_STD)
# smp downloads these constants with the weights, but a network must build offline. Keys are name prefixes.
NORMALIZATIONS: dict[str, Normalization] = {
    "dpn": (timm_data.IMAGENET_DPN_MEAN, timm_data.IMAGENET_DPN_STD),
    "inception": INCEPTION_NORMALIZATION,
    "xception": INCEPTION_NORMALIZATION,
    "timm-tf_efficientnet_lite": INCEPTION_NORMALIZATION,
}


def check_encoder_name(name: str) -> None:
    """Refuse a name that is neither an smp encoder nor ``tu-`` and a timm model."""
    if name.startswith(TIMM_PREFIX):
        # timm also accepts hub addresses and directories, which a model file must not be able to select.
        is_known = ":" not in name and timm.is_model(name.removeprefix(TIMM_PREFIX))
    else:
        is_known = name in encoders.get_encoder_names()
    if is_known:
        return
    known_names = [*encoders.get_encoder_names(), *(TIMM_PREFIX + model for model in timm.list_models())]
    similar_names = get_close_matches(name, known_names)
    suggestion = f" Similar names: {', '.join(similar_names)}." if similar_names else ""
    raise UserError(
        f"student.backbone={name} is not an encoder of segmentation-models-pytorch. Use a name from "
        f"smp.encoders.get_encoder_names(), or {TIMM_PREFIX} and a name from timm.list_models().{suggestion}"
    )


def get_normalization(name: str) -> Normalization:
    """Return the mean and the standard deviation of RGB in [0, 1] that an encoder's weights expect."""
    if timm_config := _get_timm_config(name):
        return tuple(timm_config.mean), tuple(timm_config.std)
    matches = (constants for prefix, constants in NORMALIZATIONS.items() if name.startswith(prefix))
    return next(matches, IMAGENET_NORMALIZATION)


def list_size_options(name: str) -> tuple[dict[str, Any], ...]:
    """Return the alternative sets of timm options, one of which may let an encoder accept any input size."""
    timm_config = _get_timm_config(name)
    return DYNAMIC_SIZE_OPTIONS if timm_config and timm_config.fixed_input_size else ({},)


def load_encoder_weights(
    encoder: nn.Module, name: str, path: Path | None, create_model: Callable[..., Any]
) -> None:
    """Load all of an encoder's pretrained weights.

    Args:
        encoder: The smp encoder, which is changed in place.
        name: Its name.
        path: A file of weights, or None to download them from huggingface.co.
        create_model: Builds the smp model of ``encoder``, with further keyword arguments.

    Raises:
        UserError: If the weights cannot be downloaded or read, or do not fit the encoder.
    """

    def create_timm_model(_name: str, *, pretrained: bool = False, **options: Any) -> nn.Module:
        return create_model(encoder_weights=pretrained or None, **options).encoder.model

    if name.startswith(TIMM_PREFIX):
        load_timm_weights(
            encoder.get_submodule("model"), create_timm_model, name.removeprefix(TIMM_PREFIX), path
        )
        return
    source = path or f"the weights of {name} from huggingface.co"
    with wrap_loading_errors(source, f"Set student.pretrained to a file of {name} weights, or to false."):
        if path is None:
            # smp lists the ImageNet weights first, if the encoder has them.
            weights_name = next(iter(encoders.encoders[name]["pretrained_settings"]))
            state_dict = create_model(encoder_weights=weights_name).encoder.state_dict()
        else:
            state_dict = read_state_dict(path)
        encoder.load_state_dict(state_dict)


def _get_timm_config(name: str) -> Any:
    return timm.get_pretrained_cfg(name.removeprefix(TIMM_PREFIX)) if name.startswith(TIMM_PREFIX) else None
