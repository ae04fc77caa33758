"""Selection of the scan's backend. A GPU backend is used only after it passes a check on the device."""

import functools
import importlib.util
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch
from torch import Tensor

from mekd.scan import mamba_ssm_scan
from mekd.scan.inputs import ScanInputs, ScanOutputs
from mekd.scan.verification import ScanSignature, verify_backend

MAMBA_SSM = "mamba-ssm"
SEQUENTIAL = "sequential"
ASSOCIATIVE = "associative"
NUMBA = "numba"
TRITON_BACKENDS = (SEQUENTIAL, ASSOCIATIVE)
"""In order of preference."""


class ScanBackend(Protocol):
    """A module that implements both passes."""

    def run_forward(self, inputs: ScanInputs, use_softplus: bool, save_checkpoints: bool) -> ScanOutputs:
        """Compute the outputs.

        Args:
            inputs: The tensors, with any strides.
            use_softplus: Whether to apply the softplus to the step size.
            save_checkpoints: Whether a backward pass may follow.
        """

    def run_backward(
        self, inputs: ScanInputs, use_softplus: bool, checkpoints: Tensor, grad_out: Tensor
    ) -> ScanInputs:
        """Compute the gradient of each input, with any strides, floating-point dtype and device.

        Args:
            inputs: As in the forward pass.
            use_softplus: As in the forward pass.
            checkpoints: From this backend's forward pass.
            grad_out: The gradient of the output.
        """


def select_backend(inputs: ScanInputs, use_softplus: bool) -> ScanBackend:
    """Return the preferred backend that works. Both passes of a scan get the same one.

    Args:
        inputs: The scan's tensors.
        use_softplus: Whether the scan applies the softplus.
    """
    if inputs.u.is_cuda and inputs.u.numel():
        return import_backend(select_gpu_backend(ScanSignature.from_inputs(inputs, use_softplus)))
    return import_backend(NUMBA)


def import_backend(name: str) -> ScanBackend:
    """Import the backend `name`, and with it Numba or Triton."""
    # Import statements, unlike importlib, let uavseg.runs.provenance find the source of each kernel.
    if name == NUMBA:
        from mekd.scan import numba_scan

        return numba_scan
    if name == MAMBA_SSM:
        return mamba_ssm_scan
    from mekd.scan import associative_scan, sequential_scan

    return {SEQUENTIAL: sequential_scan, ASSOCIATIVE: associative_scan}[name]


@functools.cache
def select_gpu_backend(signature: ScanSignature) -> str:
    """Return the name of the first installed backend that passes the check, or else `NUMBA`."""
    names = []
    if signature.state_size <= mamba_ssm_scan.MAX_STATE_SIZE and mamba_ssm_scan.is_available(
        signature.device
    ):
        names.append(MAMBA_SSM)
    if importlib.util.find_spec("triton") is not None:
        names.extend(TRITON_BACKENDS)
    for name in names:
        if passes_check(name, signature):
            return name
    warnings.warn(
        f"The selective scan runs on the CPU, which is slow, because no kernel works on {signature.device}. "
        "It needs triton, a C compiler and Python's headers. Install them (on Debian: apt install gcc "
        "python3-dev), or set CC to the compiler's path.",
        stacklevel=2,
    )
    return NUMBA


def passes_check(name: str, signature: ScanSignature) -> bool:
    """Return whether a backend runs and is correct. If it is not, warn.

    Args:
        name: The backend's name.
        signature: The kind of scan to run.
    """
    try:
        # A new thread has none of the caller's state: inside an operator, autograd is disabled.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(verify_backend, import_backend(name), signature).result()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        warnings.warn(
            f"The {name} scan is not used, because it fails on {signature.device}: {error}", stacklevel=2
        )
        return False
    return True
