"""Multiply-accumulate counts and latency."""

import pytest
import torch
from torch import nn

from mekd.scan import selective_scan
from uavseg.profiling.efficiency import count_macs, measure_efficiency
from uavseg.runtime.serialization import read_model


def test_count_macs_of_grouped_convolutions():
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, 1, 1, groups=8))
    assert count_macs(network.eval(), torch.zeros(1, 3, 32, 32)) == 16 * 16 * 8 * 9 * (3 + 1)


def test_count_macs_of_attention():
    token_count = 10
    channels = 16
    hidden_channels = 24
    layer = nn.TransformerEncoderLayer(channels, 2, hidden_channels, batch_first=True).eval()
    expected = token_count * (4 * channels**2 + 2 * channels * hidden_channels + 2 * token_count * channels)
    assert count_macs(layer, torch.zeros(1, token_count, channels)) == expected


def test_count_macs_of_selective_scan():
    def run_scan(u):
        return selective_scan(u, u, -torch.ones(8, 4), torch.ones(1, 4, 10), torch.ones(1, 4, 10))

    assert count_macs(run_scan, torch.ones(1, 8, 10)) == 4 * 8 * 10 * 4


def test_measure_efficiency_of_model_file(scene_model, monkeypatch):
    monkeypatch.setattr(
        "uavseg.profiling.efficiency.measure_durations", lambda call: [call() or 0.02, 0.01, 0.5]
    )
    network, info = read_model(scene_model)
    weights = nn.utils.parameters_to_vector(network.parameters())
    result = measure_efficiency(network, info, 50, "cpu")
    assert result["parameters"] == len(weights)
    assert result["macs"] == count_macs(network, torch.zeros(1, 3, 64, 64))
    assert (result["latency_ms"], result["fps"]) == pytest.approx((20, 50))
