import pytest
import torch

from uavseg.errors import UserError
from uavseg.utils.device import get_device_model, select_device, select_fastest_dtype


@pytest.mark.parametrize(("has_cuda", "has_mps", "expected"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_select_device_prefers_fastest(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert select_device() == torch.device(expected)


@pytest.mark.parametrize("name", ["gpu", "", "meta", "cuda:x", "cuda:-1", "cuda:01", "cuda:2", "mps"])
def test_select_device_rejects_invalid_or_unavailable(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert select_device("cuda:1") == torch.device("cuda", 1)
    with pytest.raises(UserError, match="auto"):
        select_device(name)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 6), torch.bfloat16)])
def test_select_fastest_dtype_uses_cuda_capability(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert select_fastest_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [("", torch.float32), ("avx2 avx512f avx512_vnni", torch.float32), ("avx2 avx512_bf16", torch.bfloat16)],
)
def test_select_fastest_dtype_uses_cpu_flags(monkeypatch, flags, dtype):
    monkeypatch.setattr("uavseg.utils.device._read_cpuinfo_field", lambda field: flags)
    assert select_fastest_dtype(torch.device("cpu")) == dtype


def test_get_device_model_names_cpu():
    assert get_device_model(torch.device("cpu"))
