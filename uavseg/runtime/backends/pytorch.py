"""The PyTorch inference engine."""

import os
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from uavseg.ops.convolution import supports_winograd, use_winograd
from uavseg.runtime.backends.base import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS
from uavseg.runtime.backends.cuda_graphs import CudaGraphRunner
from uavseg.runtime.backends.folding import fold_batch_norms
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.normalization import normalize_images
from uavseg.runtime.serialization import read_model
from uavseg.utils.device import format_dtype, select_device, select_fastest_dtype


class TorchEngine:
    """Runs a PyTorch network on NumPy arrays.

    Args:
        network: A network on ``device``, in eval mode. It is not modified, so it can be one in training.
        info: The source of the normalization constants.
        device: The network's device.
        dtype: The autocast type. By default, the fastest that the device supports.
        winograd: Allow the Winograd CPU kernel, if the network requests it.

    Attributes:
        tiles_on_device: Whether a ``Segmenter`` cuts, blends and decodes tiles on the device.
    """

    def __init__(
        self,
        network: nn.Module,
        info: ModelInfo,
        device: torch.device | str,
        dtype: torch.dtype | None = None,
        *,
        winograd: bool = True,
    ) -> None:
        self.network = network
        self.info = info
        self.device = torch.device(device)
        self.dtype = dtype or select_fastest_dtype(self.device)
        self.precision = format_dtype(self.dtype)
        self.winograd = winograd and supports_winograd(network, self.device, self.dtype)
        self.batch_pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS
        self.tiles_on_device = self.device.type == "cuda"
        self.forward: Callable[[Tensor], Tensor] = network

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×C×h×w float32 logits."""
        images = torch.from_numpy(np.require(tiles, requirements="W"))  # PyTorch has no read-only tensors.
        return self.run_network(images.to(self.device)).cpu().numpy()

    def run_network(self, images: Tensor) -> Tensor:
        """Map tiles to logits on the device. The next call may overwrite the result."""
        use_autocast = self.dtype != torch.float32
        # A CUDA graph must not refer to the cache of cast weights, which is freed after each call.
        autocast = torch.autocast(
            self.device.type, self.dtype if use_autocast else None, enabled=use_autocast, cache_enabled=False
        )
        with torch.no_grad(), autocast, use_winograd(self.winograd):
            return self.forward(normalize_images(images, self.info)).float()


def load_torch_engine(
    path: str | os.PathLike[str], device: str, trusted_code: Iterable[str] = ()
) -> TorchEngine:
    """Load a model file, and optimize its network for inference.

    BatchNorm layers are folded, the memory format is channels-last, and a GPU uses CUDA graphs.

    Args:
        path: A ``model.safetensors``, or a run directory.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        trusted_code: The dotted paths that the file may name as its architecture.
    """
    torch_device = select_device(device)
    network, info = read_model(path, trusted_code)
    network = fold_batch_norms(network, probe_size=2 * info.size_multiple)
    network.to(torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    engine = TorchEngine(network, info, torch_device)
    for module in network.modules():
        # Autocast would cast these weights again for every tile.
        if type(module) is nn.Conv2d:
            module.to(engine.dtype)
    if torch_device.type == "cuda":
        engine.forward = CudaGraphRunner(network)
    return engine
