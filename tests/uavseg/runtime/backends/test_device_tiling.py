"""Tiling, blending and decoding with PyTorch operators, against the NumPy path."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.uavseg.runtime.helpers import INFO, assert_is_argmax, make_random_image, make_segmenter
from uavseg.runtime.backends import device_tiling
from uavseg.runtime.backends.cuda_graphs import CudaGraphRunner
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.segmenter import Segmenter


class ReusedOutput:
    """Writes each result to the same tensor, as a CUDA graph does."""

    def __init__(self, network):
        self.network = network
        self.outputs = {}

    def __call__(self, images):
        logits = self.network(images)
        return self.outputs.setdefault(images.shape, logits).copy_(logits)


class TransferRecorder(TorchDispatchMode):
    """Records the bytes of each copy between devices, by destination."""

    def __init__(self):
        super().__init__()
        self.byte_counts = {"cpu": [], "cuda": []}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.ops.aten._to_copy.default and result.device != args[0].device:
            self.byte_counts[result.device.type].append(result.numel() * result.element_size())
        return result


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("size", "stride", "settings"),
    [
        ((1, 3), 4, {}),
        ((5, 200), 1, {}),
        ((256, 320), 8, {}),
        ((230, 301), 4, {"tta": "flip"}),
        ((301, 150), 4, {"max_tile": 160, "min_overlap": 32}),
    ],
)
def test_device_tiling_matches_host(monkeypatch, device, size, stride, settings):
    monkeypatch.setattr(device_tiling, "_MAX_UPSAMPLED_VALUES", 2**15)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    torch.manual_seed(0)
    network = nn.Conv2d(3, 5, 5, stride, padding=2)
    info = replace(INFO, **settings)
    image = make_random_image(np.random.default_rng(0), *size)[::-1]
    expected = make_segmenter(network, info).compute_logits(image)

    engine = TorchEngine(network.to(device), info, device, torch.float32)
    engine.tiles_on_device = True
    engine.batch_pixels = 2 * 128**2
    engine.forward = CudaGraphRunner(network) if device == "cuda" else ReusedOutput(network)
    segmenter = Segmenter(engine, info)
    for _ in range(2):  # The second call replays a CUDA graph.
        np.testing.assert_allclose(segmenter.compute_logits(image), expected, atol=1e-5)
    mask = segmenter(image)
    assert (mask.shape, mask.dtype) == (size, np.uint8)
    assert_is_argmax(mask, torch.tensor(expected).permute(2, 0, 1)[None], stride)


def test_device_tiling_uploads_frame_once_and_reads_nothing_back():
    """Reading a value of a fake tensor raises an error."""
    image = np.zeros((230, 301, 3), np.uint8)
    info = replace(INFO, tta="flip")
    with FakeTensorMode(allow_non_fake_inputs=True), TransferRecorder() as recorder:
        engine = TorchEngine(nn.AvgPool2d(4), info, "cuda:0", torch.float32, winograd=False)
        logits = device_tiling.compute_device_logits(engine, image, info)
        mask = device_tiling.decode_device_mask(logits, 4, (230, 301))
    assert engine.tiles_on_device
    assert (mask.device.type, mask.shape, mask.dtype) == ("cuda", (230, 301), torch.uint8)
    assert recorder.byte_counts["cpu"] == []
    frame_bytes, *constant_bytes = recorder.byte_counts["cuda"]
    assert frame_bytes == image.nbytes
    assert sum(constant_bytes) < 1000
