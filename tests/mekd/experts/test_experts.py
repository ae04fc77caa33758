from functools import partial

import pytest
import torch
from torch import nn

from mekd.experts.base import Expert
from mekd.experts.spatial import BLOCK_TYPES, ScanBlock, SpatialExpert, blend_responses
from mekd.experts.transformer import MultiHeadAttention, SegFormerBlock, TransformerExpert

PYRAMID_CHANNELS = (4, 6, 8, 10)
EXPERT_FACTORIES = {
    "transformer": TransformerExpert,
    **{name: partial(SpatialExpert, block=name) for name in BLOCK_TYPES},
}


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("use_autocast", [False, True])
@pytest.mark.parametrize("name", EXPERT_FACTORIES)
def test_expert_output_shapes_and_gradients(name, use_autocast):
    expert = EXPERT_FACTORIES[name](PYRAMID_CHANNELS, 3, width=20)
    pyramid = [
        torch.randn(2, channels, 16 // 2**level, 24 // 2**level)
        for level, channels in enumerate(PYRAMID_CHANNELS)
    ]
    with torch.autocast("cpu", torch.bfloat16, enabled=use_autocast):
        features, logits = expert(pyramid, torch.rand(2, 1, 8, 12))
    assert features.shape == (2, 20, 4, 6)
    assert logits.shape == (2, 3, 16, 24)
    (logits.float() * torch.randn(logits.shape)).sum().backward()
    assert [key for key, parameter in expert.named_parameters() if not parameter.grad.isfinite().all()] == []


def test_expert_requires_encode():
    with pytest.raises(TypeError, match="encode"):
        Expert(PYRAMID_CHANNELS, 3, width=20)


def test_blocks_match_published_parameter_counts():
    assert count_parameters(SegFormerBlock(320, num_heads=5, reduction=2)) == 1_656_320
    assert count_parameters(ScanBlock(320).mixers) == 4 * 675_200


def test_attention_matches_torch():
    attention = MultiHeadAttention(20, 5)
    reference = nn.MultiheadAttention(20, 5, batch_first=True)
    reference.in_proj_weight.data = torch.cat([attention.query.weight, attention.key_value.weight])
    reference.in_proj_bias.data = torch.cat([attention.query.bias, attention.key_value.bias])
    reference.out_proj = attention.output
    queries = torch.randn(2, 7, 20)
    context = torch.randn(2, 3, 20)
    torch.testing.assert_close(attention(queries, context), reference(queries, context, context)[0])


@pytest.mark.parametrize("direction", range(4))
def test_scan_block_is_causal(direction):
    tokens = torch.randn(1, 3, 4, 16, requires_grad=True)
    ScanBlock(16).scan_tokens(tokens)[direction][0, 1, 2].sum().backward()
    row_major = torch.arange(12).view(3, 4)
    column_major = torch.arange(12).view(4, 3).T
    order = [row_major, -row_major, column_major, -column_major][direction]
    assert torch.equal(tokens.grad[0].any(dim=-1), order <= order[1, 2])


def test_blend_responses_weights_each_position():
    responses = torch.randn(4, 2, 3, 5, 6)
    scores = torch.randn(2, 4, 3, 5)
    expected = torch.einsum("rnhwc,nrhw->nhwc", responses, scores.softmax(1))
    torch.testing.assert_close(blend_responses(responses, scores), expected)


def test_spatial_expert_selects_path_by_density():
    expert = SpatialExpert(PYRAMID_CHANNELS, 3, width=16, depth=1).eval()
    nn.init.zeros_(expert.interaction[0].weight)
    nn.init.constant_(expert.local_gain, 2)
    nn.init.constant_(expert.global_gain, 3)
    inputs = torch.randn(1, 16, 4, 4)
    global_features = expert.blocks[0](inputs.permute(0, 2, 3, 1), inputs).permute(0, 3, 1, 2)
    torch.testing.assert_close(
        expert.encode(inputs, torch.ones(1, 1, 4, 4)), inputs + 2 * expert.local(inputs)
    )
    torch.testing.assert_close(expert.encode(inputs, torch.zeros(1, 1, 4, 4)), inputs + 3 * global_features)
