import pytest
import torch

from mekd.config import PriorSettings
from mekd.targets import Targets
from uavseg.structures import IGNORE_INDEX


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def targets(seeded):
    """Two 32×64 label maps of ragged blocks, with an ignored corner. The last of four classes is absent."""
    labels = torch.randint(0, 3, (2, 6, 10), dtype=torch.uint8)
    labels = labels.repeat_interleave(6, 1).repeat_interleave(7, 2)[:, :32, :64].contiguous()
    labels[0, :9, :18] = IGNORE_INDEX
    return Targets(labels, torch.tensor([1.5, 4.0, 9.0, 30.0]))


@pytest.fixture
def ignored_targets(targets):
    return Targets(torch.full_like(targets.labels, IGNORE_INDEX), targets.class_weights)


@pytest.fixture
def prior_settings():
    return PriorSettings(dilation=5, entropy_windows=[5, 9, 17], clip_quantile=0.99, clip_floor=0.1)
