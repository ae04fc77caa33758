"""The blocks of the baselines, each against a direct implementation of its definition."""

import pytest
import torch
import torch.nn.functional as F

from mekd.baselines.dcswin import CosineChannelAttention
from mekd.baselines.global_local import WindowAttention
from mekd.baselines.linear_attention import CosineAttention, SoftplusAttention
from mekd.baselines.manet import SoftmaxChannelAttention
from mekd.baselines.rest import EfficientAttention
from mekd.baselines.unetmamba import PatchExpansion
from mekd.baselines.vss import SS2D

GAMMA = 0.5


def set_gamma(attention):
    torch.nn.init.constant_(attention.gamma, GAMMA)
    return attention


@pytest.mark.parametrize(
    ("attention_type", "compute_similarity"),
    [
        (CosineAttention, lambda query, key: 1 + F.cosine_similarity(query[:, None], key[None], dim=-1)),
        (SoftplusAttention, lambda query, key: F.softplus(query) @ F.softplus(key).T),
    ],
)
@pytest.mark.parametrize("has_residual", [True, False])
def test_linear_attention_matches_full_matrix(attention_type, compute_similarity, has_residual):
    attention = set_gamma(attention_type(32, has_residual=has_residual))
    batch = torch.randn(2, 32, 3, 5)
    for features, actual in zip(batch, attention(batch), strict=True):
        tokens = features.flatten(1).T
        weights = compute_similarity(attention.query(tokens), attention.key(tokens))
        output = weights / weights.sum(dim=1, keepdim=True) @ attention.value(tokens)
        residual = features if has_residual else 0
        torch.testing.assert_close(actual, residual + GAMMA * output.T.view_as(features))


def test_linear_attention_avoids_float16_overflow():
    attention = set_gamma(SoftplusAttention(16))
    features = 30 * torch.rand(1, 16, 128, 128)
    with torch.autocast("cpu", torch.float16):
        actual = attention(features.half())
    torch.testing.assert_close(actual.float(), attention(features), rtol=0.01, atol=0.05)


def test_softmax_channel_attention_matches_formula():
    features = torch.randn(1, 6, 3, 5)
    matrix = features[0].flatten(1)
    expected = matrix + GAMMA * (-matrix @ matrix.T).softmax(dim=1) @ matrix
    torch.testing.assert_close(set_gamma(SoftmaxChannelAttention())(features)[0].flatten(1), expected)


def test_cosine_channel_attention_matches_formula():
    features = torch.randn(1, 6, 3, 5)
    matrix = features[0].flatten(1)
    normalized = matrix / matrix.norm(dim=0)
    numerators = matrix.sum(dim=0) + matrix @ normalized.T @ normalized
    expected = matrix + GAMMA * numerators / (15 + normalized @ normalized.sum(dim=0))[:, None]
    torch.testing.assert_close(set_gamma(CosineChannelAttention())(features)[0].flatten(1), expected)


def test_efficient_attention_normalizes_weights():
    attention = EfficientAttention(128, 1)
    query, key, value = torch.randn(3, 2, 2, 12, 64)
    key = key[:, :, :5]
    value = value[:, :, :5] + 3
    weights = F.instance_norm(attention.transform_conv(query @ key.mT / 8).softmax(dim=-1))
    actual = attention.compute_cross_head_attention(query, key, value)
    torch.testing.assert_close(actual, weights @ value, rtol=1e-4, atol=1e-4)


def test_window_attention_uses_reflected_windows():
    attention = WindowAttention(8, num_heads=2)
    features = torch.randn(2, 8, 13, 16)
    bias_table = torch.nn.init.normal_(attention.position.relative_position_bias_table).view(15, 15, 2)
    padded = F.pad(features, (0, 0, 0, 3), mode="reflect")[1]
    actual = attention.compute_attention(features)[1]
    for row, column in [(0, 0), (3, 12), (12, 7)]:
        window = [(row // 8 * 8 + y, column // 8 * 8 + x) for y in range(8) for x in range(8)]
        query = attention.project(padded[:, row, column]).view(3, 2, 4)[0]
        projections = [attention.project(padded[:, y, x]).view(3, 2, 4) for y, x in window]
        _, keys, values = torch.stack(projections, dim=1)
        bias = torch.stack([bias_table[row - y + 7, column - x + 7] for y, x in window])
        weights = ((keys * query).sum(dim=-1) / 2 + bias).softmax(dim=0)
        torch.testing.assert_close(actual[:, row, column], (weights[..., None] * values).sum(dim=0).flatten())


def test_ss2d_sums_four_recurrences():
    block = SS2D(8, 6)
    tokens = torch.randn(1, 3, 4, 8)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    actual = block(tokens)[0]

    block.double()
    u, z = block.in_proj(tokens.double())[0].chunk(2, dim=-1)
    u = F.silu(block.conv2d(u.permute(2, 0, 1))).permute(1, 2, 0)
    row_major = [(y, x) for y in range(3) for x in range(4)]
    column_major = [(y, x) for x in range(4) for y in range(3)]
    total = torch.zeros_like(u)
    for direction, positions in enumerate([row_major, column_major, row_major[::-1], column_major[::-1]]):
        channels = slice(6 * direction, 6 * direction + 6)
        state = 0
        for position in positions:
            low_rank_delta, B, C = (block.x_proj_weight[direction] @ u[position]).split([1, 16, 16])
            delta = F.softplus(
                block.dt_projs_weight[direction] @ low_rank_delta + block.dt_projs_bias[channels]
            )
            decay = (-delta[:, None] * block.A_log[channels].exp()).exp()
            state = decay * state + (delta * u[position]).outer(B)
            total[position] += state @ C + block.D[channels] * u[position]
    expected = block.out_proj(block.out_norm(total) * F.silu(z))
    torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=1e-4)


def test_patch_expansion_is_row_major():
    expansion = PatchExpansion(4, 3, 2)
    tokens = torch.randn(1, 2, 3, 4)
    expected = expansion.norm(expansion.project(tokens[0, 1, 2])[6:9])
    torch.testing.assert_close(expansion(tokens)[0, 3, 4], expected)
