import numpy as np
import pytest
import torch

from mekd.quantiles import compute_masked_quantile


@pytest.mark.parametrize("quantile", [0, 0.3, 0.99, 1])
def test_masked_quantile_matches_numpy(quantile):
    values = torch.rand(4, 50)
    mask = torch.rand(4, 50).argsort() < torch.tensor([0, 1, 17, 50])[:, None]
    expected = [0, *(np.quantile(values[row, mask[row]], quantile) for row in (1, 2, 3))]
    assert compute_masked_quantile(values, mask, quantile).tolist() == pytest.approx(expected, abs=1e-6)
