"""The download addresses and key layouts of the published STDC weights."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torch import nn

from uavseg.errors import UserError
from uavseg.runtime.pretrained import download_state_dict, load_remapped_state_dict, read_state_dict

OPENMMLAB_URL = "https://download.openmmlab.com/mmsegmentation/v0.5/pretrain/stdc/"
FILE_NAMES_BY_DEPTHS = {(2, 2, 2): "stdc1_20220308-5368626c.pth", (4, 5, 3): "stdc2_20220308-7dbd9127.pth"}


def load_stdc_weights(encoder: nn.Module, depths: tuple[int, ...], path: Path | None) -> None:
    """Load every tensor of an STDC encoder.

    Args:
        encoder: The encoder to load into.
        depths: Its number of modules at strides 8, 16 and 32.
        path: A file in the authors' or OpenMMLab's layout, or None to download OpenMMLab's ImageNet weights.

    Raises:
        UserError: If the weights are unavailable or belong to another variant.
    """
    source = path or _get_download_url(depths)
    state_dict = download_state_dict(source) if isinstance(source, str) else read_state_dict(source)
    # The authors' segmentation checkpoints contain the encoder under this prefix.
    state_dict = {key.removeprefix("cp.backbone."): tensor for key, tensor in state_dict.items()}
    load_remapped_state_dict(
        encoder,
        state_dict,
        get_source_keys=partial(_get_source_keys, depths=depths),
        source=source,
        model_name=f"STDC (depths {list(depths)})",
    )


def _get_download_url(depths: tuple[int, ...]) -> str:
    if depths not in FILE_NAMES_BY_DEPTHS:
        raise UserError(
            f"No weights are published for student.depths={list(depths)}. Set student.pretrained=false."
        )
    return OPENMMLAB_URL + FILE_NAMES_BY_DEPTHS[depths]


def _get_source_keys(key: str, depths: Sequence[int]) -> list[str]:
    """Map ``stages.<stage>.<module>.….<layer>.<tensor>`` to the authors' key, then OpenMMLab's."""
    _, stage, module, *unit_path, layer, tensor_name = key.split(".")
    stage_index = int(stage)
    suffix = f"{('conv', 'bn')[int(layer)]}.{tensor_name}"
    if stage_index == 0:
        return [f"features.{module}.{suffix}", f"stages.{module}.{suffix}"]
    official_prefix = f"features.{2 + sum(depths[: stage_index - 1]) + int(module)}"
    openmmlab_prefix = f"stages.{stage_index + 1}.{module}"
    if unit_path == ["downsample"]:
        return [
            f"{official_prefix}.avd_layer.{layer}.{tensor_name}",
            f"{openmmlab_prefix}.downsample.{suffix}",
            f"{openmmlab_prefix}.avg_pool.{suffix}",
        ]
    _, unit = unit_path
    return [f"{official_prefix}.conv_list.{unit}.{suffix}", f"{openmmlab_prefix}.layers.{unit}.{suffix}"]
