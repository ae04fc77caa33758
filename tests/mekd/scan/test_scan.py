"""Every backend of the selective scan against a float64 reference, and the CPU kernel's guarantees."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from mekd.scan import backends, mamba_ssm_scan, selective_scan

SEQUENCE_NAMES = ("u", "delta", "B", "C", "z")
needs_triton = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs triton")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def run_reference_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False, **_):
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta, threshold=50)
    B, C = (x[:, None] if x.ndim == 3 else x for x in (B, C))
    B, C = (x.repeat_interleave(len(A) // x.shape[1], 1) for x in (B, C))
    state = 0
    outputs = []
    for u_t, step, input_projection, output_projection in zip(
        *(x.unbind(-1) for x in (u, delta, B, C)), strict=True
    ):
        state = torch.exp(step[..., None] * A) * state + (step * u_t)[..., None] * input_projection
        outputs.append((state * output_projection).sum(-1))
    out = torch.stack(outputs, -1)
    if D is not None:
        out = out + D[:, None] * u
    return out if z is None else out * F.silu(z), state


@dataclass(frozen=True)
class ScanCase:
    batch: int = 2
    channels: int = 6
    length: int = 70
    state: int = 3
    groups: int | None = None
    optional: tuple[str, ...] = ("D", "z", "delta_bias")
    softplus: bool = True
    deltas: tuple[float, float] = (-5, 1)
    channels_last: bool = True
    dtype: torch.dtype = torch.float32

    def make_arguments(self, device="cpu"):
        torch.manual_seed(0)
        sequence = (self.batch, self.channels, self.length)
        selection = (self.batch, *([self.groups] if self.groups else []), self.state, self.length)
        optional = {
            "D": torch.randn(self.channels),
            "z": 3 * torch.randn(sequence),
            "delta_bias": torch.rand(self.channels),
        }
        tensors = {
            "u": torch.randn(sequence),
            "delta": torch.empty(sequence).uniform_(*self.deltas),
            "A": -torch.randn(self.channels, self.state).exp(),
            "B": torch.randn(selection),
            "C": torch.randn(selection),
            **{name: optional[name] for name in self.optional},
        }
        for name in tensors.keys() & SEQUENCE_NAMES:
            tensor = tensors[name].to(self.dtype)
            tensors[name] = tensor.mT.contiguous().mT if self.channels_last else tensor
        return {name: tensor.to(device).requires_grad_() for name, tensor in tensors.items()}


SMALL_CASES = {
    "everything": ScanCase(),
    "nothing_optional": ScanCase(optional=(), softplus=False, deltas=(0, 1)),
    "only_D": ScanCase(optional=("D",), softplus=False, deltas=(0, 1)),
    "only_z": ScanCase(optional=("z",), softplus=False, deltas=(0, 1)),
    "only_bias": ScanCase(optional=("delta_bias",), softplus=False, deltas=(0, 1)),
    "only_softplus": ScanCase(optional=()),
    "groups": ScanCase(groups=2),
    "length_last": ScanCase(groups=3, channels_last=False),
    "single_element": ScanCase(batch=1, channels=1, length=1, state=1),
    "tiny_steps": ScanCase(optional=(), deltas=(-30, -12)),
    "huge_steps": ScanCase(deltas=(1e3, 1e4)),
    "mixed_steps": ScanCase(deltas=(-200, 200)),
    "negative_steps": ScanCase(optional=(), softplus=False, deltas=(-0.05, 0.05)),
    "float16": ScanCase(dtype=torch.float16),
    "bfloat16": ScanCase(dtype=torch.bfloat16),
}
CASES = {
    **SMALL_CASES,
    "several_blocks": ScanCase(channels=2 * 275, groups=2, length=67, state=5),
    "whole_vectors": ScanCase(channels=64, groups=2, length=128, state=16, channels_last=False),
    "long_memory": ScanCase(batch=1, channels=16, length=1000, deltas=(-9, -6)),
}


def compute_results(scan, arguments, softplus=True):
    """Return the output, the last state and every gradient, by name."""
    out, last = scan(**arguments, delta_softplus=softplus, return_last_state=True)
    weights = torch.randint(-4, 5, out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    grads = torch.autograd.grad(out, list(arguments.values()), weights)
    return {"out": out, "last": last, **dict(zip(arguments, grads, strict=True))}


def assert_matches_reference(case, device="cpu"):
    arguments = case.make_arguments(device)
    actual = compute_results(selective_scan, arguments, case.softplus)
    expected = compute_results(
        run_reference_scan, {name: x.cpu().double() for name, x in arguments.items()}, case.softplus
    )
    assert actual["out"].dtype == case.dtype
    assert actual["last"].dtype == torch.float32 and not actual["last"].requires_grad
    for name, value in actual.items():
        tolerance = max(2e-5, torch.finfo(value.dtype).eps) * expected[name].abs().max().item() + 1e-30
        torch.testing.assert_close(
            {name: value.cpu().double()}, {name: expected[name]}, rtol=0, atol=tolerance
        )
    with torch.no_grad():
        torch.testing.assert_close(selective_scan(**arguments, delta_softplus=case.softplus), actual["out"])


def check_triton_interpreter():
    from mekd.scan import associative_scan, inputs, sequential_scan

    associative_scan.MAX_TILE_ELEMENTS = 16
    sequential_scan.MAX_BLOCK_CHANNELS = 2
    # The sequential kernel has no code of its own for the other cases.
    sequential_names = [
        "everything",
        "nothing_optional",
        "groups",
        "single_element",
        "huge_steps",
        "bfloat16",
    ]
    for backend, chunk_length, names in (
        (associative_scan, 4, SMALL_CASES),
        (sequential_scan, 8, sequential_names),
    ):
        backends.select_backend = lambda *_, backend=backend: backend
        inputs.CPU_CHUNK_LENGTH = chunk_length
        for name in names:
            case = SMALL_CASES[name]
            print(backend.__name__, name, flush=True)
            sizes = {"batch": 2 if name == "groups" else 1, "length": min(case.length, 6), "state": 2}
            if name == "everything":
                sizes |= {"channels": 3, "length": chunk_length + 5, "state": 3}
            elif case.groups:
                sizes["channels"] = 2 * case.groups
            else:
                sizes["channels"] = min(case.channels, 2)
            assert_matches_reference(ScanCase(**vars(case) | sizes))


@pytest.fixture
def set_threads():
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


@pytest.mark.parametrize("name", CASES)
def test_numba_matches_reference(name):
    assert_matches_reference(CASES[name])


@needs_triton
def test_interpreted_triton_matches_reference():
    """Triton chooses its interpreter on import, so this runs in a subprocess."""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.gpu
@needs_cuda
@needs_triton
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", backends.TRITON_BACKENDS)
def test_triton_on_gpu_matches_reference(name, backend, monkeypatch):
    monkeypatch.setattr(backends, "select_gpu_backend", lambda _: backend)
    assert_matches_reference(CASES[name], "cuda")


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("name", ["everything", "nothing_optional", "groups", "whole_vectors"])
def test_mamba_ssm_on_gpu_matches_reference(name, monkeypatch):
    if not mamba_ssm_scan.is_available(torch.device("cuda")):
        pytest.skip("needs mamba-ssm")
    monkeypatch.setattr(backends, "select_gpu_backend", lambda _: backends.MAMBA_SSM)
    assert_matches_reference(CASES[name], "cuda")


@pytest.mark.parametrize("openmp", [True, False])
def test_scan_is_independent_of_thread_count(openmp, set_threads, monkeypatch):
    if not openmp:
        monkeypatch.setattr("uavseg.ops.host._find_openmp_parallel", lambda: None)
    arguments = CASES["several_blocks"].make_arguments()
    set_threads(1)
    expected = compute_results(selective_scan, arguments)
    set_threads(3)
    torch.testing.assert_close(compute_results(selective_scan, arguments), expected, rtol=0, atol=0)
    assert torch.get_num_threads() == 3


def test_scan_restores_denormal_mode():
    selective_scan(**ScanCase().make_arguments())
    assert sys.float_info.min / 2 > 0


def test_scan_saves_channels_last_inputs_without_copies():
    arguments = ScanCase(channels=64, length=256, state=16).make_arguments()
    arguments["u"], arguments["z"] = (half.mT for half in torch.randn(2, 256, 128).chunk(2, -1))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        out = selective_scan(**arguments)
    inputs = {tensor.data_ptr() for tensor in arguments.values()}
    assert sum(tensor.numel() for tensor in saved if tensor.data_ptr() not in inputs) < out.numel() / 2
    assert out.mT.is_contiguous()


@pytest.mark.parametrize("name", ["u", "delta", "A", "B", "C", "D", "z", "delta_bias"])
def test_scan_propagates_nan(name):
    arguments = ScanCase().make_arguments()
    arguments[name] = torch.full_like(arguments[name], torch.nan)
    assert selective_scan(**arguments, delta_softplus=True).isnan().all()


@pytest.mark.parametrize("case", [ScanCase(batch=0), ScanCase(length=0)])
def test_scan_accepts_empty_input(case):
    arguments = case.make_arguments()
    assert compute_results(selective_scan, arguments)["out"].shape == arguments["u"].shape


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("delta", torch.ones(2, 6, 69), r"delta must have the shape \(2, 6, 70\)"),
        ("C", torch.ones(2, 2, 3, 70), "C must have the shape"),
        ("B", torch.ones(2, 4, 3, 70), "4 groups"),
        ("B", torch.ones(6, 3), "Expected u as"),
        ("A", torch.ones(6, 3, dtype=torch.complex64), "must be real"),
        ("D", torch.ones(6, device="meta"), "D is on meta"),
    ],
)
def test_scan_names_invalid_argument(name, value, message):
    with pytest.raises(ValueError, match=message):
        selective_scan(**ScanCase().make_arguments() | {name: value})


if __name__ == "__main__":
    check_triton_interpreter()
