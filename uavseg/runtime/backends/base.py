"""The interface and the settings that all inference engines share."""

import os
from typing import Protocol

import numpy as np

# A CPU is fastest while the activations fit in its caches. A GPU needs larger batches for full utilization.
CPU_BATCH_PIXELS = 512**2
GPU_BATCH_PIXELS = 4 * 1024**2


class Engine(Protocol):
    """A network on some runtime.

    Attributes:
        precision: The name of the data type that it computes in, such as ``float32`` or ``int8``.
        batch_pixels: The maximum number of pixels in one call, unless a single tile has more.
    """

    precision: str
    batch_pixels: int

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×C×(H/stride)×(W/stride) float32 logits."""
        ...


def get_thread_limit() -> int:
    """Return ``OMP_NUM_THREADS`` for runtimes that do not read it, or 0 to select the runtime's default."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else 0
