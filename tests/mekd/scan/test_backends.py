"""The check that a GPU backend must pass, and the fallbacks. CPU tensors stand in for CUDA tensors."""

import sys
from types import SimpleNamespace

import pytest
import torch

from mekd.scan import backends, mamba_ssm_scan, numba_scan
from mekd.scan.verification import ScanSignature, verify_backend
from tests.mekd.scan.test_scan import run_reference_scan

SIGNATURE = ScanSignature(torch.device("cpu"), (torch.float32,) * 8, 3, 2, True)
select_uncached = backends.select_gpu_backend.__wrapped__


def make_faulty_backend(gradient_name, factor):
    def run_backward(*arguments):
        grads = numba_scan.run_backward(*arguments)
        return grads._replace(**{gradient_name: getattr(grads, gradient_name) * factor})

    return SimpleNamespace(run_forward=numba_scan.run_forward, run_backward=run_backward)


@pytest.fixture
def implementations(monkeypatch):
    """Replace each Triton backend by a correct one, and return them by name for a test to change."""
    pytest.importorskip("triton")
    modules = dict.fromkeys(backends.TRITON_BACKENDS, numba_scan) | {backends.MAMBA_SSM: mamba_ssm_scan}
    monkeypatch.setattr(backends, "import_backend", modules.get)
    return modules


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_gated", [True, False])
def test_verify_backend_accepts_rounding(dtype, is_gated):
    dtypes = (
        dtype,
        dtype,
        torch.float32,
        dtype,
        dtype,
        torch.float32,
        dtype if is_gated else None,
        torch.float32,
    )
    random_state = torch.get_rng_state()
    verify_backend(numba_scan, SIGNATURE._replace(dtypes=dtypes, use_softplus=is_gated))
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(("name", "factor"), [("u", 1.001), ("B", torch.nan), ("bias", 0)])
def test_verify_backend_rejects_wrong_gradient(name, factor):
    with pytest.raises(ArithmeticError, match=f"grad_{name} has a relative error"):
        verify_backend(make_faulty_backend(name, factor), SIGNATURE)


def test_select_gpu_backend_checks_in_inference_mode(implementations):
    with torch.inference_mode():
        assert select_uncached(SIGNATURE) == backends.TRITON_BACKENDS[0]


def test_select_gpu_backend_skips_wrong_kernel(implementations):
    preferred, fallback = backends.TRITON_BACKENDS
    implementations[preferred] = make_faulty_backend("A", 2)
    with pytest.warns(UserWarning, match=f"The {preferred} scan is not used.*grad_A"):
        assert select_uncached(SIGNATURE) == fallback


def test_select_gpu_backend_falls_back_to_numba_without_compiler(implementations):
    def fail_to_compile(*_):
        raise RuntimeError("Failed to find C compiler.")

    implementations |= dict.fromkeys(backends.TRITON_BACKENDS, SimpleNamespace(run_forward=fail_to_compile))
    with pytest.warns(UserWarning, match="Failed to find C compiler|apt install gcc") as caught:
        assert select_uncached(SIGNATURE) == backends.NUMBA
    assert "apt install gcc" in str(caught[-1].message)


def run_fake_forward(*arguments):
    """Imitate `selective_scan_cuda.fwd`."""
    ungated, last_state = run_reference_scan(*arguments[:6], None, *arguments[7:])
    states = torch.stack([torch.zeros_like(last_state), last_state], -1).flatten(-2).unsqueeze(2)
    return ungated, states, run_reference_scan(*arguments)[0]


def run_fake_backward(*arguments):
    """Imitate `selective_scan_cuda.bwd`, which returns the gradient of z last."""
    grad_out, _, _, _, use_softplus, _ = arguments[8:]
    leaves = [tensor.detach().requires_grad_() for tensor in arguments[:8]]
    out, _ = run_reference_scan(*leaves, use_softplus)
    *grads, grad_z, grad_bias = torch.autograd.grad(out, leaves, grad_out)
    return *grads, grad_bias, grad_z


def test_select_gpu_backend_prefers_mamba_ssm(implementations, monkeypatch):
    monkeypatch.setattr(mamba_ssm_scan, "is_available", lambda _: True)
    monkeypatch.setitem(
        sys.modules, "selective_scan_cuda", SimpleNamespace(fwd=run_fake_forward, bwd=run_fake_backward)
    )
    assert select_uncached(SIGNATURE) == backends.MAMBA_SSM


def test_select_gpu_backend_skips_mamba_ssm_without_kernel(implementations, monkeypatch):
    monkeypatch.setattr(mamba_ssm_scan, "is_available", lambda _: True)
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", None)
    with pytest.warns(UserWarning, match="The mamba-ssm scan is not used"):
        assert select_uncached(SIGNATURE) == backends.TRITON_BACKENDS[0]
