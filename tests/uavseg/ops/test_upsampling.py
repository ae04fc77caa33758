import pytest
import torch
import torch.nn.functional as F

from uavseg.ops.upsampling import upsample_by_factors


@pytest.mark.parametrize("factors", [(2, 2), (4, 4), (3, 8), (1, 2)])
@pytest.mark.parametrize("size", [(1, 1), (3, 5)])
def test_upsample_by_factors_matches_interpolate(factors, size):
    tensor = torch.randn(2, 3, *size, requires_grad=True)
    expected = F.interpolate(tensor, scale_factor=factors, mode="bilinear")
    actual = upsample_by_factors(tensor, *factors)
    gradient = torch.randn_like(expected)
    torch.testing.assert_close(
        (actual, torch.autograd.grad(actual, tensor, gradient)),
        (expected, torch.autograd.grad(expected, tensor, gradient)),
    )
