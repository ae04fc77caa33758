"""Dispatch of 3×3 convolutions to the Winograd kernel. Networks use plain layers, and callers opt in."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

CHANNEL_MULTIPLE = 16
# The filters are transformed on every call. Below this many pixels for each channel, that costs more than
# the kernel saves.
MIN_PIXELS_PER_CHANNEL = 1


def supports_winograd(network: nn.Module, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the network requests the Winograd kernel, and the kernel can run.

    Args:
        network: Requests the kernel if it or a direct child has a true ``prefers_winograd`` attribute.
        device: The kernel requires the CPU.
        dtype: The kernel requires float32.
    """
    is_preferred = any(
        getattr(module, "prefers_winograd", False) for module in (network, *network.children())
    )
    return is_preferred and device.type == "cpu" and dtype == torch.float32


def use_winograd(enabled: bool = True) -> AbstractContextManager[Any]:
    """Return a context in which this thread uses the Winograd kernel for each convolution it speeds up.

    Code that `torch.compile` traces keeps PyTorch's kernels.
    """
    return _WinogradMode() if enabled and not torch.compiler.is_compiling() else nullcontext()


class _WinogradMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        function = _dispatch_conv2d if func is torch.conv2d and not torch.compiler.is_compiling() else func
        return function(*args, **(kwargs or {}))


def _dispatch_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Implement ``torch.conv2d``, whose parameter names this must keep for keyword calls."""
    is_dense = groups == 1 and all(option in (1, (1, 1)) for option in (stride, padding, dilation))
    if is_dense and _is_winograd_eligible(input, weight):
        from uavseg.ops.winograd import WinogradConvolution

        return WinogradConvolution.apply(input, weight, bias)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _is_winograd_eligible(features: Tensor, weight: Tensor) -> bool:
    channels = weight.shape[:2]
    in_channels = weight.shape[1]
    return (
        weight.shape[2:] == (3, 3)
        and features.ndim == 4
        and features.shape[1] == in_channels
        and features.is_cpu
        and features.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not any(count % CHANNEL_MULTIPLE for count in channels)
        and features.numel() // in_channels >= MIN_PIXELS_PER_CHANNEL * max(channels)
    )
