"""The parameter count, multiply-accumulate count and latency of a network."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from uavseg.ops.convolution import supports_winograd, use_winograd
from uavseg.profiling.timing import measure_durations
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tiling import round_up_to_multiple
from uavseg.utils.device import describe_hardware, select_device

MAC_COUNT_DESCRIPTION = (
    "Multiply-accumulates of convolutions, matrix products, attention and the selective scan. "
    "Norms, activations, pooling, resizing, element-wise products and Fourier transforms are not counted."
)


def measure_efficiency(
    network: nn.Module,
    info: ModelInfo,
    image_size: int,
    device: str = "auto",
    *,
    plain: bool = False,
) -> dict[str, Any]:
    """Measure a network on one square image, in eager float32 with the input already on the device.

    Args:
        network: A network on the CPU. It is set to eval mode and moved to ``device``.
        info: Its description.
        image_size: The image's height and width. It is rounded up to ``info.size_multiple``.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        plain: Use PyTorch's default memory format and kernels, instead of those of training.

    Returns:
        ``parameters``, ``macs``, ``latency_ms`` (the median after a warm-up), ``fps``, ``hardware``, and
        ``winograd`` (whether that kernel was enabled).
    """
    torch_device = select_device(device)
    memory_format = torch.contiguous_format if plain else torch.channels_last
    winograd = not plain and supports_winograd(network, torch_device, torch.float32)
    image_size = round_up_to_multiple(image_size, info.size_multiple)
    image = torch.randn(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    macs = count_macs(network.eval(), image)
    network.to(torch_device, memory_format=memory_format)  # type: ignore[call-overload]
    image = image.to(torch_device, memory_format=memory_format)

    @torch.no_grad()
    def run_network() -> None:
        with use_winograd(winograd):
            network(image)
        if torch_device.type != "cpu":
            torch.accelerator.synchronize(torch_device)

    seconds = statistics.median(measure_durations(run_network))
    return {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "macs": macs,
        "latency_ms": 1000 * seconds,
        "fps": 1 / seconds,
        "hardware": describe_hardware(torch_device),
        "winograd": winograd,
    }


@torch.no_grad()
def count_macs(network: nn.Module, image: Tensor) -> int:
    """Count the multiply-accumulates of one forward pass, as ``MAC_COUNT_DESCRIPTION`` defines them.

    Args:
        network: A network on the CPU.
        image: Its input.
    """
    custom_mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _count_attention_flops}
    was_fastpath_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with FlopCounterMode(display=False, custom_mapping=custom_mapping) as counter:
            network(image)
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fastpath_enabled)
    return counter.get_total_flops() // 2


def _count_attention_flops(
    query: Sequence[int], key: Sequence[int], value: Sequence[int], *_: Any, **__: Any
) -> int:
    """Count the operations of QKᵀ and of its product with V, from the shapes of the three inputs."""
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
