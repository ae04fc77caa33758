"""Selection of ONNX Runtime's execution provider, against a fake of its GPU build."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from uavseg.errors import UserError

onnxruntime = pytest.importorskip("onnxruntime")

from uavseg.runtime.backends import onnx as onnx_backend  # noqa: E402
from uavseg.runtime.backends.onnx import CPU, CUDA, TENSORRT, load_onnx_engine  # noqa: E402

MODEL_FILE = Path("model.onnx")


class FakeRuntime:
    """``failures`` maps a provider to how it fails: on ``open``, on ``run``, or by a silent ``skip``."""

    SessionOptions = onnxruntime.SessionOptions

    def __init__(self):
        self.failures = {}
        self.available = [TENSORRT, CUDA, CPU]
        self.is_preloaded = False

    def get_available_providers(self):
        return self.available

    def preload_dlls(self):
        print("Failed to load libcufft.so")
        self.is_preloaded = True

    def InferenceSession(self, model, options, providers, enable_fallback=True):  # noqa: N802
        assert not enable_fallback
        providers = dict((provider, {}) if provider == CPU else provider for provider in providers)
        names = [name for name in providers if self.failures.get(name) != "skip"]
        if names[0] != CPU and (self.failures.get(names[0]) == "open" or not self.is_preloaded):
            raise RuntimeError(f"Cannot load {names[0]}")

        def run(*_):
            if self.failures.get(names[0]) == "run":
                raise RuntimeError("Cannot build the engine")
            return [(names[0], providers[names[0]].get("device_id"))]

        metadata = SimpleNamespace(custom_metadata_map={})
        return SimpleNamespace(get_providers=lambda: names, get_modelmeta=lambda: metadata, run=run)


@pytest.fixture
def runtime(monkeypatch, tmp_path):
    fake = FakeRuntime()
    monkeypatch.setattr(onnx_backend, "onnxruntime", fake)
    monkeypatch.setattr(onnx_backend, "decode_header", lambda *_: None)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    return fake


@pytest.mark.parametrize(
    ("failure", "provider", "precision"),
    [(None, TENSORRT, "float16"), *((failure, CUDA, "float32") for failure in ("open", "skip", "run"))],
)
def test_provider_fallback_keeps_device_index(runtime, capsys, failure, provider, precision):
    runtime.failures[TENSORRT] = failure
    engine, _ = load_onnx_engine(MODEL_FILE, "cuda:3")
    assert engine(None) == (provider, 3)
    assert (engine.device, engine.precision) == ("cuda", precision)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("failure", ["open", "skip"])
def test_cpu_fallback_requires_auto_device(runtime, capsys, failure):
    runtime.failures = {TENSORRT: failure, CUDA: failure}
    with pytest.raises(UserError, match=f"cannot use 'cuda:1' .*{CUDA}.*onnx-gpu"):
        load_onnx_engine(MODEL_FILE, "cuda:1")
    assert load_onnx_engine(MODEL_FILE, "auto")[0].device == "cpu"
    output = capsys.readouterr()
    assert "runs on the CPU" in output.err
    assert not output.out


def test_cpu_build_is_silent_unless_cuda_is_requested(runtime, capsys):
    runtime.available = [CPU]
    assert load_onnx_engine(MODEL_FILE, "auto")[0].device == "cpu"
    assert not any(capsys.readouterr())
    with pytest.raises(UserError, match="no CUDA provider"):
        load_onnx_engine(MODEL_FILE, "cuda")
