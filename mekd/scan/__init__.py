"""Mamba's selective scan and causal convolution. Numba and the Triton kernels are imported on first use."""

from mekd.scan import export  # noqa: F401  It registers the ONNX equivalents of the operators.
from mekd.scan.convolution import convolve_causally
from mekd.scan.inputs import ScanInputs
from mekd.scan.interface import selective_scan
from mekd.scan.operators import scan_groups

__all__ = ["ScanInputs", "convolve_causally", "scan_groups", "selective_scan"]
