import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from mekd.experts.mamba import Mamba

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, requires_cuda])]


def run_reference_mixer(mixer, x):
    """Apply the parameters of ``mixer`` with a Python loop over the sequence."""
    u, z = mixer.in_proj(x).chunk(2, -1)
    u = F.silu(mixer.conv1d(F.pad(u.mT, (mixer.conv1d.kernel_size[0] - 1, 0)))).mT
    A = -mixer.A_log.exp()
    delta, B, C = mixer.x_proj(u).split([mixer.dt_proj.in_features, A.shape[1], A.shape[1]], -1)
    delta = F.softplus(mixer.dt_proj(delta))
    state = 0
    outputs = []
    for index in range(x.shape[1]):
        step_size = delta[:, index, :, None]
        state = (step_size * A).exp() * state + step_size * B[:, index, None] * u[:, index, :, None]
        outputs.append((state * C[:, index, None]).sum(-1) + mixer.D * u[:, index])
    return mixer.out_proj(torch.stack(outputs, 1) * F.silu(z))


def compute_relative_error(actual, expected):
    return ((actual.cpu() - expected.cpu()).norm() / expected.norm().item()).item()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("channels", "length", "options"),
    [(24, 70, {}), (7, 9, {"state_size": 5, "kernel_size": 3, "expand": 3}), (8, 2, {})],
)
def test_mamba_matches_reference(device, channels, length, options, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    mixer = Mamba(channels, **options)
    reference = copy.deepcopy(mixer).double()
    mixer.to(device)
    x, output_gradient = 3 * torch.randn(2, 3, length, channels)
    x.requires_grad_()
    actual = mixer(x.to(device))
    expected = run_reference_mixer(reference, x.double())
    assert compute_relative_error(actual, expected) < 1e-5
    actual_gradients = torch.autograd.grad(actual, [x, *mixer.parameters()], output_gradient.to(actual))
    expected_gradients = torch.autograd.grad(expected, [x, *reference.parameters()], output_gradient.double())
    assert max(map(compute_relative_error, actual_gradients, expected_gradients)) < 2e-5


@pytest.mark.parametrize("device", DEVICES)
def test_mamba_trains_under_autocast(device):
    mixer = Mamba(16).to(device)
    x = torch.randn(2, 20, 16, device=device)
    with torch.autocast(device, torch.bfloat16):
        output = mixer(x)
    output.sum().backward()
    assert output.dtype == torch.bfloat16
    assert compute_relative_error(output, mixer(x)) < 0.03
    assert all(parameter.grad.isfinite().all() for parameter in mixer.parameters())


def test_mamba_is_causal():
    mixer = Mamba(16)
    x = torch.randn(2, 20, 16)
    perturbed_x = x.clone()
    perturbed_x[:, 10] += 1
    is_changed = (mixer(x) != mixer(perturbed_x)).any(-1).any(0)
    assert is_changed.tolist() == [False] * 10 + [True] * 10


def test_mamba_matches_published_initialization():
    mixer = Mamba(320)
    assert sum(parameter.numel() for parameter in mixer.parameters()) == 675_200
    torch.testing.assert_close(mixer.A_log.exp(), torch.arange(1.0, 17).expand(640, 16))
    assert (mixer.D == 1).all()
    step_sizes = F.softplus(mixer.dt_proj.bias)
    assert 0.00099 < step_sizes.min() < 0.002
    assert 0.05 < step_sizes.max() < 0.101
    assert 0.9 < mixer.dt_proj.weight.abs().max() * 20**0.5 <= 1


def test_mamba_import_loads_no_compiler():
    code = (
        "import sys, torch; initial_modules = set(sys.modules); import mekd.experts.mamba; "
        "assert not {'numba', 'mekd.scan.triton_functions'} & (set(sys.modules) - initial_modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
