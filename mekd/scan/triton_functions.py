"""Functions that both kinds of Triton kernel call."""

# Triton reads annotations as argument types, so only compile-time constants have them.
# ruff: noqa: ANN001, ANN201, N803
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def load_float32(pointers, mask):
    """Load as float32, with zeros outside `mask`."""
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def compute_step_size(biased_delta, mask, SOFTPLUS: tl.constexpr):
    """Compute Δ from `biased_delta`, through the softplus if `SOFTPLUS` is set. It is zero outside `mask`."""
    step = biased_delta
    if SOFTPLUS:
        exponential = tl.exp(-tl.abs(biased_delta))
        # 1 + exponential loses the precision of a small step, so use the logarithm's series for those.
        series = exponential * (1.0 - exponential * (0.5 - exponential * (1 / 3 - exponential * 0.25)))
        step = tl.where(biased_delta > 0, biased_delta, 0.0)
        step += tl.where(exponential < 0.04, series, tl.log(1.0 + exponential))
    return tl.where(mask, step, 0.0)
