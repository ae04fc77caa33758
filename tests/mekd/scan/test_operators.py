"""The scan and the causal convolution as operators: registration, tracing and FLOP counts."""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from mekd.baselines.vss import VSSBlock
from mekd.experts.spatial import ScanBlock
from mekd.scan import ScanInputs, convolution, convolve_causally, scan_groups

# The fourth check, test_aot_dispatch_dynamic, is slow. The blocks below are traced instead.
OPERATOR_CHECKS = ("test_schema", "test_autograd_registration", "test_faketensor")
BLOCKS = {
    "mamba": lambda: (ScanBlock(8), torch.randn(2, 3, 5, 8), torch.randn(2, 8, 3, 5)),
    "vss": lambda: (VSSBlock(8, 16, drop_path=0), torch.randn(2, 3, 5, 8)),
}


def make_inputs(channels=5, dtype=torch.float32):
    u, delta, z = torch.randn(3, 2, 3, 7, channels, dtype=dtype)
    B, C = torch.randn(2, 2, 3, 7, 4, dtype=dtype)
    D, bias = torch.randn(2, 2, channels)
    tensors = (u, delta, -torch.rand(2, channels, 4), B, C, D, z, bias)
    return ScanInputs(*(tensor.clone().requires_grad_() for tensor in tensors))


def make_convolution_inputs(channels=5):
    shapes = ((2, 3, 7, channels), (2, 4, channels), (2, channels))
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    ("channels", "dtype", "is_gated"), [(5, torch.bfloat16, True), (16, torch.float32, False)]
)
def test_scan_operators_pass_opcheck(channels, dtype, is_gated):
    inputs = make_inputs(channels, dtype)
    inputs = inputs if is_gated else inputs._replace(z=None)
    torch.library.opcheck(torch.ops.mekd.selective_scan, (*inputs, True, True), test_utils=OPERATOR_CHECKS)
    inputs = [None if tensor is None else tensor.detach() for tensor in inputs]
    out, _, checkpoints = torch.ops.mekd.selective_scan(*inputs, True, True)
    arguments = (*inputs, True, checkpoints, out)
    torch.library.opcheck(torch.ops.mekd.selective_scan_backward, arguments, test_utils=OPERATOR_CHECKS)


def test_convolution_operators_pass_opcheck():
    inputs = make_convolution_inputs()
    torch.library.opcheck(torch.ops.mekd.causal_convolution, inputs, test_utils=OPERATOR_CHECKS)
    arguments = [tensor.detach() for tensor in (*inputs, inputs[0])]
    torch.library.opcheck(torch.ops.mekd.causal_convolution_backward, arguments, test_utils=OPERATOR_CHECKS)


def apply_conv1d_to_groups(*tensors):
    return torch.stack([convolution.apply_conv1d(*group) for group in zip(*tensors, strict=True)])


@pytest.mark.parametrize(
    "convolve", [convolve_causally, convolution.sum_shifted_products, apply_conv1d_to_groups]
)
def test_convolution_matches_sliding_window(convolve):
    x, weight, bias = inputs = make_convolution_inputs()
    windows = F.pad(x, (0, 0, 3, 0)).unfold(2, 4, 1)
    expected = F.silu(torch.einsum("gblct,gtc->gblc", windows, weight) + bias[:, None, None])
    actual = convolve(*inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, x), torch.autograd.grad(expected, inputs, x)
    )


def test_flop_counter_counts_both_passes():
    inputs = make_inputs()
    with FlopCounterMode(display=False) as counter:
        u = convolve_causally(*make_convolution_inputs())
        out, _ = scan_groups(inputs._replace(u=u))
        forward_flops = counter.get_total_flops()
        out.sum().backward()
    assert forward_flops == 2 * (2 * 3 * 7 * 5) * (4 + 4 * 4)
    assert counter.get_total_flops() == 3 * forward_flops


@pytest.mark.parametrize("name", BLOCKS)
def test_block_compiles_to_one_graph(name):
    block, *inputs = BLOCKS[name]()
    compiled_block = torch.compile(block, fullgraph=True, backend="aot_eager")
    outputs = [module(*inputs) for module in (compiled_block, block)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), list(block.parameters())) for out in outputs)
    )


def test_operators_trace_with_fake_cuda_tensors():
    def run_operators(inputs, weight, bias):
        return scan_groups(inputs._replace(u=convolve_causally(inputs.u, weight, bias)))[0]

    shapes = [tensor.shape for tensor in (*make_inputs(), *make_convolution_inputs()[1:])]
    with FakeTensorMode():
        *tensors, weight, bias = (torch.empty(shape, device="cuda") for shape in shapes)
        out = torch.compile(run_operators, fullgraph=True, backend="eager")(
            ScanInputs(*tensors), weight, bias
        )
    assert (out.device.type, out.shape) == ("cuda", shapes[0])
