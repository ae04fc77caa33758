"""The PyTorch engine."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.uavseg.runtime.helpers import (
    INFO,
)
from uavseg.runtime.backends.pytorch import TorchEngine


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torch_engine_does_not_modify_network(dtype):
    network = nn.Sequential(nn.Conv2d(3, 2, 4, 4), nn.BatchNorm2d(2)).eval()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    logits = TorchEngine(network, INFO, "cpu", dtype)(np.zeros((1, 32, 32, 3), np.uint8))
    assert (logits.shape, logits.dtype) == ((1, 2, 8, 8), np.float32)
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0, check_stride=True)
