"""The DINOv2 network against that of the transformers library, and as an export."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import uavseg
from mekd.foundation.dinov2 import dinov2
from uavseg.errors import UserError
from uavseg.export.pipeline import export_model
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.serialization import save_model
from uavseg.structures import Classes


def test_backbone_matches_transformers_on_resized_image(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=384, num_hidden_layers=2, num_attention_heads=6, image_size=518)
    reference = Dinov2Model(config).eval().requires_grad_(False)
    for parameter in reference.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    network = dinov2(3, layers=[1, 2], width=8)
    network.load_backbone(tmp_path / "model.safetensors")

    images = torch.randn(2, 3, 32, 96)
    output = reference(F.interpolate(images, (28, 84), mode="bilinear"), output_hidden_states=True)
    expected = torch.cat([reference.layernorm(output.hidden_states[1]), output.last_hidden_state], dim=2)
    actual = network.backbone(images).flatten(2).transpose(1, 2)
    torch.testing.assert_close(actual, expected[:, 1:], atol=1e-3, rtol=0)


def test_dinov2_rejects_other_weights(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(UserError, match=r"other\.safetensors.*facebook/dinov2-small"):
        dinov2(3, layers=[1], width=8).load_backbone(tmp_path / "other.safetensors")


@pytest.mark.parametrize("layers", [[], [13], [6, 6]])
def test_dinov2_rejects_invalid_layers(layers):
    with pytest.raises(UserError, match="from 1 to 12"):
        dinov2(3, layers=layers, width=8)


def test_dinov2_export_supports_other_sizes(tmp_path):
    options = {"layers": [1], "width": 8}
    info = ModelInfo("dinov2", options, Classes(("a", "b"), ((0, 0, 0), (9, 9, 9))), "folder")
    model_path = tmp_path / "model.safetensors"
    save_model(model_path, dinov2(2, **options), info)
    image = np.random.default_rng(0).integers(0, 256, (70, 130, 3), np.uint8)
    onnx_segmenter = uavseg.load(export_model(model_path, "onnx", tmp_path / "model.onnx"))
    np.testing.assert_allclose(
        onnx_segmenter.compute_logits(image), uavseg.load(model_path).compute_logits(image), atol=0.02
    )
