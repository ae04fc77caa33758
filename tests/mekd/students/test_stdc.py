import pytest
import torch

from mekd.students.stdc import STDCEncoder, stdc_fpn
from uavseg.errors import UserError


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def list_stdc1_keys(layout):
    """List the keys of a published file, in the order of the state dict of ``STDCEncoder``."""
    prefix_pairs = [("features.0", "stages.0"), ("features.1", "stages.1")]
    for index, (stage, module) in enumerate([(2, 0), (2, 1), (3, 0), (3, 1), (4, 0), (4, 1)], start=2):
        official = f"features.{index}"
        openmmlab = f"stages.{stage}.{module}"
        prefix_pairs += [(f"{official}.conv_list.{unit}", f"{openmmlab}.layers.{unit}") for unit in range(4)]
        if module == 0:
            prefix_pairs.append((f"{official}.avd_layer", f"{openmmlab}.downsample"))
    keys = []
    for official, openmmlab in prefix_pairs:
        prefix = openmmlab if layout == "openmmlab" else official
        conv, norm = ("0", "1") if prefix.endswith("avd_layer") else ("conv", "bn")
        norm_tensors = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
        keys += [f"{prefix}.{conv}.weight", *(f"{prefix}.{norm}.{name}" for name in norm_tensors)]
    return [f"cp.backbone.{key}" for key in keys] if layout == "cityscapes" else keys


def test_stdc_matches_published_parameter_counts():
    with torch.device("meta"):
        assert count_parameters(STDCEncoder([2, 2, 2])) == 5_318_304
        assert count_parameters(STDCEncoder([4, 5, 3])) == 9_348_768
        assert count_parameters(stdc_fpn(8, depths=[4, 5, 3])) == 10_103_464


@pytest.mark.parametrize("layout", ["official", "openmmlab", "cityscapes"])
def test_stdc_loads_published_layout(layout, tmp_path):
    expected = STDCEncoder([2, 2, 2]).state_dict()
    state_dict = dict(zip(list_stdc1_keys(layout), expected.values(), strict=True))
    state_dict["fc.weight"] = torch.ones(1)
    path = tmp_path / "weights.pth"
    torch.save({"state_dict": state_dict} if layout == "official" else state_dict, path)
    encoder = STDCEncoder([2, 2, 2])
    encoder.load_weights(path)
    assert all(torch.equal(tensor, expected[key]) for key, tensor in encoder.state_dict().items())
    with pytest.raises(UserError, match=r"weights\.pth has no tensor features\."):
        STDCEncoder([2, 3, 2]).load_weights(path)


def test_stdc_rejects_download_for_unpublished_depths():
    with pytest.raises(UserError, match=r"student\.depths=\[1, 1, 1\]"):
        STDCEncoder([1, 1, 1]).load_weights(None)
