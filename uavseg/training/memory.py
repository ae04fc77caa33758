"""Measuring the peak size of the tensors that a block of code allocates."""

import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class TensorMemoryTracker(TorchDispatchMode):
    """A context manager that counts live tensor storages. PyTorch has allocator statistics only for GPUs.

    Attributes:
        live_bytes: The size of the storages that were allocated in the block and still exist.
        peak_bytes: The maximum of ``live_bytes``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes = 0
        self.peak_bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = operator(*args, **(kwargs or {}))
        # A view or an in-place result has the storage of an input.
        input_storages = _find_storages((args, kwargs))
        for address, storage in _find_storages(outputs).items():
            if address not in input_storages:
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return outputs

    def _release(self, byte_count: int) -> None:
        self.live_bytes -= byte_count


def _find_storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
    storages = [tensor.untyped_storage() for tensor in tensors if tensor.layout is torch.strided]
    return {id(storage): storage for storage in storages}
