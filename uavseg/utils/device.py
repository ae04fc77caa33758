"""Selecting the device, and the precision and allocator settings that are fastest on it."""

import ctypes
import platform
import re
from pathlib import Path

import torch

from uavseg.errors import UserError

_BFLOAT16_CPU_FLAGS = frozenset({"avx512_bf16", "amx_bf16"})
# Parameters of mallopt(), from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def select_device(name: str = "auto") -> torch.device:
    """Return the device called ``name``. ``auto`` prefers CUDA, then MPS, then the CPU.

    Raises:
        UserError: If the name is invalid, or this machine does not have the device.
    """
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if is_device_available(name):
        return torch.device(name)
    if name == "mps":
        raise UserError("Device 'mps' is not available: it requires an Apple GPU. Use 'auto' or 'cpu'.")
    raise UserError(
        f"Device '{name}' is not available: PyTorch detects {torch.cuda.device_count()} CUDA device(s). "
        "Use 'auto' or 'cpu', or check the driver and that PyTorch was built with CUDA."
    )


def is_device_available(name: str) -> bool:
    """Return whether this machine has the device.

    Raises:
        UserError: If ``name`` is not a valid device name on any machine.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", name):
        raise UserError(f"There is no device called '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    device_type, _, index = name.partition(":")
    if device_type == "cuda":
        return int(index or 0) < torch.cuda.device_count()
    return device_type != "mps" or torch.backends.mps.is_available()


def get_local_device_name(name: str) -> str:
    """Return ``name``, or ``auto`` on a machine without that device, such as a cluster's login node."""
    return name if is_device_available(name) else "auto"


def select_fastest_dtype(device: torch.device | str) -> torch.dtype:
    """Return bfloat16 if the device supports it natively, float16 on older CUDA GPUs, otherwise float32.

    Emulated bfloat16 is slower than float32.
    """
    device = torch.device(device)
    if device.type == "cuda":
        major_version, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major_version >= 8 else torch.float16
    if device.type == "cpu" and _BFLOAT16_CPU_FLAGS.intersection(_read_cpuinfo_field("flags").split()):
        return torch.bfloat16
    return torch.float32


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype of the autocast that is enabled for a device, or else float32."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32


def format_dtype(dtype: torch.dtype) -> str:
    """Return the name of a dtype without its module, such as ``float32``."""
    return str(dtype).removeprefix("torch.")


def disable_malloc_trim() -> None:
    """Stop glibc from returning freed tensors to the kernel, which would zero their pages at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def get_device_model(device: torch.device | str) -> str:
    """Return the model name of the CPU or GPU."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    return _read_cpuinfo_field("model name") or platform.processor() or platform.machine()


def describe_hardware(device: torch.device) -> str:
    """Return the label of a speed measurement: the device's model and, for a CPU, the thread count."""
    model_name = get_device_model(device)
    if device.type == "cpu":
        return f"{model_name}, {torch.get_num_threads()} thread(s)"
    return model_name


def _read_cpuinfo_field(field: str) -> str:
    """Return one field of Linux's /proc/cpuinfo, or an empty string on other systems."""
    try:
        cpuinfo = Path("/proc/cpuinfo").read_text()
    except OSError:
        return ""
    match = re.search(rf"^{field}\s*:(.*)$", cpuinfo, flags=re.MULTILINE)
    return match[1].strip() if match else ""
