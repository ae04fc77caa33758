"""The Mamba-1 mixer (Gu and Dao, 2023), which scans one direction of Eq. 16."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mekd.scan import ScanInputs, convolve_causally, scan_groups

MIN_INITIAL_STEP = 0.001
MAX_INITIAL_STEP = 0.1


def sample_step_bias(channels: int) -> Tensor:
    """Sample biases (channels,) whose softplus, the initial step size Δ, is log-uniform."""
    steps = torch.empty(channels).uniform_(math.log(MIN_INITIAL_STEP), math.log(MAX_INITIAL_STEP)).exp()
    return steps.expm1().log()


class Mamba(nn.Module):
    """A causal sequence mixer. The caller adds the normalization and the residual connection.

    The parameters have the names, shapes and initial values of ``mamba_ssm.Mamba``. ``A_log`` and ``D``
    should get no weight decay, and a model-wide initializer must not reset ``dt_proj.bias``.

    Args:
        channels: Channels of the input and the output.
        state_size: Size of the state of each inner channel.
        kernel_size: Kernel size of the causal convolution.
        expand: Ratio of inner channels to ``channels``.
    """

    def __init__(self, channels: int, *, state_size: int = 16, kernel_size: int = 4, expand: int = 2) -> None:
        super().__init__()
        inner_channels = expand * channels
        delta_rank = math.ceil(channels / 16)
        self.selection_sizes = [delta_rank, state_size, state_size]
        self.in_proj = nn.Linear(channels, 2 * inner_channels, bias=False)
        self.conv1d = nn.Conv1d(inner_channels, inner_channels, kernel_size, groups=inner_channels)
        self.x_proj = nn.Linear(inner_channels, sum(self.selection_sizes), bias=False)
        self.dt_proj = nn.Linear(delta_rank, inner_channels)
        self.A_log = nn.Parameter(torch.arange(1.0, state_size + 1).log().repeat(inner_channels, 1))
        self.D = nn.Parameter(torch.ones(inner_channels))
        self.out_proj = nn.Linear(inner_channels, channels, bias=False)
        self.dt_proj.bias = nn.Parameter(sample_step_bias(inner_channels))

    def forward(self, x: Tensor) -> Tensor:
        """Map a sequence (batch, length, channels) to the same shape."""
        return run_mixers([self], x.unsqueeze(0)).squeeze(0)


def run_mixers(mixers: Sequence[Mamba], sequences: Tensor) -> Tensor:
    """Apply mixers of one size, each to its own sequences, as one batch.

    Args:
        mixers: G mixers.
        sequences: (G, batch, length, channels). The result has the same shape.
    """

    def stack_parameters(name: str) -> Tensor:
        module_name, _, parameter_name = name.rpartition(".")
        modules = [getattr(mixer, module_name) if module_name else mixer for mixer in mixers]
        return torch.stack([getattr(module, parameter_name) for module in modules])

    # Two separate products, so that the backward pass does not concatenate the gradients of the halves.
    u, z = (
        project_groups(sequences, weight) for weight in stack_parameters("in_proj.weight").chunk(2, dim=1)
    )
    u = convolve_causally(u, stack_parameters("conv1d.weight").squeeze(2).mT, stack_parameters("conv1d.bias"))
    selection = project_groups(u, stack_parameters("x_proj.weight"))
    low_rank_delta, B, C = selection.split(mixers[0].selection_sizes, dim=-1)
    delta = project_groups(low_rank_delta, stack_parameters("dt_proj.weight"))
    A = -stack_parameters("A_log").float().exp()
    y, _ = scan_groups(
        ScanInputs(u, delta, A, B, C, stack_parameters("D"), z, stack_parameters("dt_proj.bias"))
    )
    return project_groups(y, stack_parameters("out_proj.weight"))


def project_groups(sequences: Tensor, weight: Tensor) -> Tensor:
    """Apply a separate linear map to each group.

    Args:
        sequences: (G, batch, length, in_channels).
        weight: (G, out_channels, in_channels).

    Returns:
        (G, batch, length, out_channels).
    """
    return torch.bmm(sequences.flatten(1, 2), weight.mT).unflatten(1, sequences.shape[1:3])
