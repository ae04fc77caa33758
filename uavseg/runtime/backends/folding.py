"""Folding BatchNorm into the convolution before it, which saves a pass over every activation."""

import copy
from collections import Counter

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights


@torch.no_grad()
def fold_batch_norms(network: nn.Module, *, probe_size: int) -> nn.Module:
    """Fold each BatchNorm into the convolution that produces its input.

    Pairs are found by tracing a probe image with hooks, so the nesting of the modules does not matter.

    Args:
        network: A network on the CPU, in eval mode. It is not modified.
        probe_size: The height and width of the probe image.

    Returns:
        A folded copy, or ``network`` itself if folding changes its output.
    """
    probe = torch.randn(1, 3, probe_size, probe_size, generator=torch.Generator().manual_seed(0))
    folded = copy.deepcopy(network)
    pairs, expected = _find_conv_norm_pairs(folded, probe)
    for conv_name, norm_name in pairs:
        conv = folded.get_submodule(conv_name)
        norm = folded.get_submodule(norm_name)
        activation = _get_norm_activation(norm)
        if activation is None or not isinstance(conv, nn.Conv2d) or not isinstance(norm, nn.BatchNorm2d):
            continue
        if norm.running_mean is None or norm.running_var is None:
            continue
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        parent, _, attribute = norm_name.rpartition(".")
        setattr(folded.get_submodule(parent), attribute, activation.eval())
    # Hooks cannot detect that a convolution's output also bypasses its norm, so compare the outputs.
    error = (folded(probe) - expected).abs().max()
    return folded if error <= 1e-4 * expected.abs().max() else network


def _find_conv_norm_pairs(network: nn.Module, probe: Tensor) -> tuple[list[tuple[str, str]], Tensor]:
    """Return the names of each convolution and the norm that consumes it, and the network's output."""
    names = {module: name for name, module in network.named_modules()}
    conv_outputs: dict[Tensor, str] = {}
    call_counts: Counter[str] = Counter()
    pairs = []

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call_counts[names[module]] += 1
        if isinstance(module, nn.Conv2d):
            conv_outputs[output] = names[module]
        elif inputs and inputs[0] in conv_outputs:
            pairs.append((conv_outputs[inputs[0]], names[module]))

    hooked_modules = [module for module in names if isinstance(module, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [module.register_forward_hook(record_call) for module in hooked_modules]
    output = network(probe)
    for hook in hooks:
        hook.remove()
    unshared_pairs = [(conv, norm) for conv, norm in pairs if call_counts[conv] == call_counts[norm] == 1]
    return unshared_pairs, output


def _get_norm_activation(norm: nn.Module) -> nn.Module | None:
    """Return the activation that a norm layer includes, as timm's do, or None for an unknown layer type."""
    if type(norm) is nn.BatchNorm2d:
        return nn.Identity()
    activation = getattr(norm, "act", None)
    return activation if isinstance(activation, nn.Module) else None
