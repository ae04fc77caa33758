"""Equivalents of the functions that have no ONNX translation, or one that holds only for the traced size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

OutputSize = int | Sequence[int | None]


_REWRITES: dict[Callable[..., Any], Callable[..., Any]] = {}


def register_rewrite[T: Callable[..., Any]](function: Callable[..., Any]) -> Callable[[T], T]:
    """Return a decorator for the equivalent that an export traces in place of a function or an operator."""

    def register(equivalent: T) -> T:
        _REWRITES[function] = equivalent
        return equivalent

    return register


class RewriteMode(TorchFunctionMode):
    """Calls the registered equivalent of each function that has one."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: tuple[Any, ...] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        return _REWRITES.get(function, function)(*arguments, **(options or {}))


@register_rewrite(F.scaled_dot_product_attention)
def _compute_contiguous_attention(*arguments: Any, **options: Any) -> Tensor:
    """The exporter's decomposition has other strides than the CPU kernel, so a later view would fail."""
    return F.scaled_dot_product_attention(*arguments, **options).clone(memory_format=torch.contiguous_format)


@register_rewrite(F.interpolate)
def _interpolate(features: Tensor, **options: Any) -> Tensor:
    if options["mode"] == "area" and options["size"] is not None and features.ndim == 4:
        return pool_adaptively(features, options["size"])
    return F.interpolate(features, **options)


@register_rewrite(F.adaptive_avg_pool2d)
def pool_adaptively(features: Tensor, output_size: OutputSize) -> Tensor:
    """Compute ``F.adaptive_avg_pool2d`` as two matrix products. The exporter would fix its kernel size.

    Args:
        features: (N, C, h, w).
        output_size: The height and width of the result, or one number for both. None keeps a dimension.
    """
    height, width = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    if height == 1 and width == 1:
        return features.mean((-2, -1), keepdim=True)
    if width is not None:
        features = features @ _build_pooling_matrix(features.shape[-1], width).mT
    if height is not None:
        features = (features.mT @ _build_pooling_matrix(features.shape[-2], height).mT).mT
    return features


def _build_pooling_matrix(length: int, bin_count: int) -> Tensor:
    """Return (bin_count, length) weights. Each bin averages all positions that it overlaps."""
    position_starts = torch.arange(length) * bin_count
    bin_starts = torch.arange(bin_count)[:, None] * length
    overlaps = ((position_starts + bin_count > bin_starts) & (position_starts < bin_starts + length)).float()
    return overlaps / overlaps.sum(dim=1, keepdim=True)
