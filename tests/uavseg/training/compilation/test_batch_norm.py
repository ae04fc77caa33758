"""The traceable synchronized BatchNorm, on two processes, against BatchNorm on their whole batch."""

import copy

import torch
import torch.distributed as dist
from timm.layers import BatchNormAct2d
from torch import nn

from uavseg.training.fit import synchronize_batch_norms

RANK_COUNT = 2


def compare_on_rank(rank, store_file):
    dist.init_process_group("gloo", init_method=f"file://{store_file}", rank=rank, world_size=RANK_COUNT)
    torch.manual_seed(0)
    reference = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 4, 1), BatchNormAct2d(4, momentum=0.5))
    for parameter in reference.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    network = copy.deepcopy(reference)
    synchronize_batch_norms(network)
    images = (100 + torch.randn(4, 3, 2, 2)).requires_grad_()
    output_gradient = torch.randn(4, 4, 2, 2)
    expected = reference(images)
    expected.backward(output_gradient)

    rows = slice(rank, None, RANK_COUNT)
    local_images = images.detach()[rows].requires_grad_()
    actual = torch.compile(network, fullgraph=True, backend="eager")(local_images)
    actual.backward(output_gradient[rows])
    for parameter in network.parameters():
        dist.all_reduce(parameter.grad)
    torch.testing.assert_close(
        [actual, local_images.grad, [tensor.grad for tensor in network.parameters()], network.state_dict()],
        [
            expected[rows],
            images.grad[rows],
            [tensor.grad for tensor in reference.parameters()],
            reference.state_dict(),
        ],
        rtol=1e-3,
        atol=1e-3,
    )


def test_compiled_sync_batch_norm_matches_whole_batch(tmp_path):
    torch.multiprocessing.start_processes(
        compare_on_rank, (tmp_path / "store",), RANK_COUNT, start_method="fork"
    )
