"""Execution of Numba kernels on tensors: compilation, memory layout and PyTorch's thread pool."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, types
from torch import Tensor

from uavseg.ops.simd import LANES

_HUGE_PAGE_BYTES = 2 << 20
_TeamFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def compile_kernel(*ranks: int, flag_count: int = 0) -> Callable[[Callable[..., None]], Any]:
    """Return a decorator that compiles `function(task_indices, *arrays, *flags)` once for all strides.

    Args:
        *ranks: The number of dimensions of each float32 array.
        flag_count: The number of trailing boolean parameters.
    """
    arrays = [types.Array(types.float32, rank, "A") for rank in ranks]
    signature = types.void(types.int64[::1], *arrays, *[types.boolean] * flag_count)
    return njit(signature, cache=True, nogil=True, error_model="numpy")


def pad_to_lanes(tensor: Tensor) -> Tensor:
    """Give the last dimension a unit stride and a multiple of `LANES` elements. Copy only if necessary."""
    padding = -tensor.shape[-1] % LANES
    if padding:
        return F.pad(tensor, (0, padding)).contiguous()
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def allocate_like(tensor: Tensor) -> Tensor:
    """Allocate a contiguous result, on huge pages where Linux offers them, as NumPy does.

    Page faults on new 4 KiB pages can take a third of the scan's time.
    """
    result = tensor.new_empty(tensor.shape)
    alignment_offset = -result.data_ptr() % _HUGE_PAGE_BYTES
    aligned_size = (result.nbytes - alignment_offset) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
    if sys.platform == "linux" and aligned_size > 0:
        start = ctypes.c_void_p(result.data_ptr() + alignment_offset)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(aligned_size), mmap.MADV_HUGEPAGE)
    return result


def launch_kernel(kernel: Callable[..., None], task_count: int, *arguments: Tensor | bool) -> None:
    """Run tasks `0 … task_count - 1` on `torch.get_num_threads()` threads.

    Tasks write to disjoint memory, so the result does not depend on the number of threads.

    Args:
        kernel: A function from `compile_kernel`.
        task_count: The number of tasks.
        *arguments: The kernel's float32 CPU tensors and flags.
    """
    arrays = [value.detach().numpy() if isinstance(value, Tensor) else value for value in arguments]
    thread_count = max(1, min(torch.get_num_threads(), task_count))
    partitions = iter(np.array_split(np.arange(task_count, dtype=np.int64), thread_count))
    errors: list[BaseException] = []

    def run_worker(_: object = None) -> None:
        # Arithmetic on denormal numbers is many times slower, and decaying states pass through them.
        was_flushing = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)
        try:
            for task_indices in partitions:  # All workers consume this one iterator.
                kernel(task_indices, *arrays)
        except BaseException as error:  # An exception cannot cross the OpenMP runtime.
            errors.append(error)
        finally:
            torch.set_flush_denormal(was_flushing)

    if thread_count == 1:
        run_worker()
    elif run_team := _find_openmp_parallel():
        run_team(_TeamFunction(run_worker), None, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            pool.map(run_worker, range(thread_count))
    if errors:
        raise errors[0]


@functools.cache
def _find_openmp_parallel() -> Callable[..., None] | None:
    """Find `GOMP_parallel` in PyTorch's OpenMP runtime.

    PyTorch's workers spin for a while after each operation, so a second pool would compete with them.
    """
    try:
        function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except AttributeError, OSError:
        return None
    function.argtypes = [_TeamFunction, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    function.restype = None
    return function
