"""Attention-based dynamic convolution (section 4, Eqs. 1 to 4)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DynamicConv(nn.Module):
    """A 3×3 convolution whose kernel is a mixture of candidates, with separate weights for each image.

    The paper does not specify the ReLU, the temperature, the hidden size of the attention or the unit-normal
    initialization. They follow the authors' code.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        num_kernels: Number of candidate kernels.
        temperature: Temperature of the softmax over the candidates.
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, num_kernels: int = 2, temperature: float = 30.0
    ) -> None:
        super().__init__()
        hidden_channels = num_kernels if in_channels == 3 else in_channels // 4 + 1
        self.num_kernels = num_kernels
        self.temperature = temperature
        self.excitation = nn.Sequential(
            nn.Linear(in_channels, hidden_channels, bias=False),
            nn.ReLU(),
            nn.Linear(hidden_channels, num_kernels),
        )
        self.weight = nn.Parameter(torch.randn(out_channels, num_kernels * in_channels, 3, 3))

    def get_candidate_kernels(self) -> Tensor:
        """Return the kernels K_i of Eq. 4, as (num_kernels, out_channels, in_channels, 3, 3)."""
        return self.weight.unflatten(1, (self.num_kernels, -1)).transpose(0, 1)

    def compute_attention(self, features: Tensor) -> Tensor:
        """Compute the weights α (N, num_kernels) from features (N, in_channels, H, W) (Eqs. 2 and 3)."""
        return (self.excitation(features.mean(dim=(2, 3))) / self.temperature).softmax(dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, in_channels, H, W) to (N, out_channels, H, W) (Eq. 4).

        It computes (Σ α_i K_i) ∗ X as Σ K_i ∗ (α_i X). That is one ordinary convolution, which is fast in
        every runtime, whereas a kernel for each image needs a grouped convolution with N groups.
        """
        kernel_weights = self.compute_attention(features).to(features.dtype)[..., None, None].split(1, dim=1)
        scaled_features = torch.cat([features * weight for weight in kernel_weights], dim=1)
        return F.conv2d(scaled_features, self.weight, padding=1)
