"""Time and peak memory of the selective scan, forward and backward.

On the CPU, the baselines are mambapy and a PyTorch loop. On CUDA, they are the other kernels.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from benchmarks.report import BenchmarkTable
from mekd.scan import ScanInputs, backends, mamba_ssm_scan, scan_groups, selective_scan
from mekd.scan.verification import ScanSignature
from uavseg.profiling.timing import measure_durations
from uavseg.utils.device import describe_hardware, format_dtype, select_fastest_dtype

type ScanFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
"""Takes u and delta (batch, length, channels), A (channels, state), and B and C (batch, length, state)."""


class ScanShape(NamedTuple):
    """The dimensions of a scan's inputs."""

    batch_size: int
    channels: int
    length: int
    state_size: int


class ScanCost(NamedTuple):
    """The time and the peak memory of one forward and backward pass."""

    seconds: float
    peak_bytes: int


SHAPES = (ScanShape(2, 128, 256, 16), ScanShape(4, 512, 1024, 16), ScanShape(8, 640, 1024, 16))
PAPER_SHAPE = ScanShape(16, 640, 1024, 16)
GPU_SHAPES = (PAPER_SHAPE, ScanShape(8, 640, 256, 16), ScanShape(2, 640, 1024, 16))
DIRECTION_COUNT = 4


def run_uavseg_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run ``mekd.scan.selective_scan`` as a ``ScanFunction``."""
    return selective_scan(u.mT, delta.mT, A, B.mT, C.mT).mT


def run_mambapy_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run mambapy's parallel scan as a ``ScanFunction``."""
    from mambapy.pscan import pscan

    states = pscan((delta.unsqueeze(-1) * A).exp(), (delta * u).unsqueeze(-1) * B.unsqueeze(2))
    return (states @ C.unsqueeze(-1)).squeeze(-1)


def run_loop_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run a ``ScanFunction`` one time step at a time, which keeps the state in the CPU cache."""
    state = u.new_zeros(len(u), *A.shape)
    outputs = []
    sequences = (delta.unsqueeze(-1), (delta * u).unsqueeze(-1), B.unsqueeze(2), C.unsqueeze(-1))
    # Indexing instead of unbind would make the backward pass quadratic in the length.
    time_steps = zip(*(sequence.unbind(1) for sequence in sequences), strict=True)
    for step_delta, step_input, step_b, step_c in time_steps:
        state = torch.addcmul(step_input * step_b, (step_delta * A).exp(), state)
        outputs.append(torch.bmm(state, step_c))
    return torch.stack(outputs, 1).squeeze(-1)


SCANS: dict[str, ScanFunction] = {
    "uavseg": run_uavseg_scan,
    "mambapy": run_mambapy_scan,
    "PyTorch loop": run_loop_scan,
}


def measure_scan(scan: ScanFunction, shape: ScanShape, device: torch.device) -> ScanCost:
    """Measure a forward and backward pass on random inputs.

    Args:
        scan: The implementation.
        shape: The dimensions of the inputs.
        device: The device to run on.
    """
    return _measure_passes(scan, _make_random_inputs(shape, device))


def measure_gpu_scans(device: torch.device, shape: ScanShape = PAPER_SHAPE) -> dict[str, ScanCost]:
    """Measure the four gated scans of a block in mixed precision, with each kernel in its own memory layout.

    Args:
        device: A CUDA device.
        shape: The dimensions of one direction.

    Returns:
        The cost of "sequential", of "associative" and, if it is installed, of "mamba-ssm". A kernel that
        fails, or whose results are wrong, is left out with a warning.
    """
    inputs = _make_block_inputs(shape, device)
    names = [*backends.TRITON_BACKENDS, *([backends.MAMBA_SSM] * mamba_ssm_scan.is_available(device))]
    costs = {}
    for name in names:
        if not backends.passes_check(name, ScanSignature.from_inputs(inputs, use_softplus=True)):
            continue
        if name == backends.MAMBA_SSM:
            from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

            scan = partial(selective_scan_fn, delta_softplus=True)
            costs[name] = _measure_passes(scan, mamba_ssm_scan.convert_inputs(inputs))
        else:
            with patch("mekd.scan.backends.select_backend", return_value=backends.import_backend(name)):
                costs[name] = _measure_passes(lambda *tensors: scan_groups(ScanInputs(*tensors))[0], inputs)
    return costs


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table for CUDA if it is available, and otherwise for the CPU. ``arguments`` are not used."""
    columns = ["Shape", "Scan", "Time (ms)", "Time ratio", "Peak (MiB)", "Memory ratio"]
    if torch.cuda.is_available():
        device = torch.device("cuda")
        dtype_name = format_dtype(select_fastest_dtype(device))
        yield BenchmarkTable(
            "scan_cuda",
            f"Selective scan in {dtype_name}, four directions, forward and backward",
            describe_hardware(device),
            columns,
            [row for shape in GPU_SHAPES for row in _format_rows(shape, measure_gpu_scans(device, shape))],
            "The shape is batch, channels, length, state. Ratios are to the first kernel.",
        )
        return
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler otherwise logs each start and stop.
    device = torch.device("cpu")
    rows: list[list[str]] = []
    for shape in SHAPES:
        rows += _format_rows(shape, {name: measure_scan(scan, shape, device) for name, scan in SCANS.items()})
    yield BenchmarkTable(
        "scan",
        "Selective scan, forward and backward",
        describe_hardware(device),
        columns,
        rows,
        "The shape is batch, channels, length, state. Ratios are to uavseg; the target is 10× in both.",
    )


def _format_rows(shape: ScanShape, costs: dict[str, ScanCost]) -> Iterator[list[str]]:
    for name, cost in costs.items():
        first_cost = next(iter(costs.values()))
        yield [
            ", ".join(map(str, shape)),
            name,
            f"{cost.seconds * 1e3:.1f}",
            f"{cost.seconds / first_cost.seconds:.1f}×",
            f"{cost.peak_bytes / 2**20:.1f}",
            f"{cost.peak_bytes / first_cost.peak_bytes:.1f}×",
        ]


def _measure_passes(scan: Callable[..., Tensor], tensors: Sequence[Any]) -> ScanCost:
    inputs = [tensor.detach().requires_grad_() for tensor in tensors]
    run_passes = partial(_run_forward_and_backward, scan, inputs, torch.randn_like(inputs[0]))
    seconds = min(measure_durations(run_passes))
    return ScanCost(seconds, _measure_peak_bytes(run_passes, inputs[0].device))


def _make_block_inputs(shape: ScanShape, device: torch.device) -> ScanInputs:
    """Return the inputs of all directions, with the dtypes that they have under autocast."""
    dtype = select_fastest_dtype(device)
    u, delta, A, B, C = (
        torch.stack([tensor] * DIRECTION_COUNT) for tensor in _make_random_inputs(shape, device)
    )
    u, delta, B, C = (tensor.to(dtype) for tensor in (u, delta.log(), B, C))
    D = A.new_ones(A.shape[:2])
    return ScanInputs(u, delta, A, B, C, D, torch.randn_like(u), torch.zeros_like(D))


def _make_random_inputs(shape: ScanShape, device: torch.device) -> list[Tensor]:
    """Return u, delta, A, B and C, with the step sizes and decay rates of a newly initialized mixer."""
    torch.manual_seed(0)
    u = torch.randn(shape.batch_size, shape.length, shape.channels)
    delta = torch.empty_like(u).uniform_(math.log(0.001), math.log(0.1)).exp()
    A = -torch.arange(1.0, shape.state_size + 1).repeat(shape.channels, 1)
    B, C = torch.randn(2, shape.batch_size, shape.length, shape.state_size)
    return [tensor.to(device) for tensor in (u, delta, A, B, C)]


def _run_forward_and_backward(scan: ScanFunction, inputs: list[Tensor], output_gradient: Tensor) -> None:
    torch.autograd.grad(scan(*inputs), inputs, output_gradient)
    if output_gradient.is_cuda:
        torch.cuda.synchronize()


def _measure_peak_bytes(function: Callable[[], None], device: torch.device) -> int:
    """Return the peak memory of the tensors that a call allocates: output and gradients, but not inputs."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - initial_bytes
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function()
    assert profiler.profiler is not None and profiler.profiler.kineto_results is not None
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))
