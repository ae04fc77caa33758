"""Inference through CUDA graphs. At batch size 1, launching kernels takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_GRAPHS = 4
_WARMUP_CALLS = 2


class CudaGraphRunner:
    """Calls a function, and captures a CUDA graph when an input shape occurs for the second time.

    At most ``_MAX_GRAPHS`` shapes are captured. The weights must stay at the same addresses.

    Args:
        forward: The network's forward pass.
    """

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        self.forward = forward
        self.seen_shapes: set[torch.Size] = set()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.can_capture = True

    def __call__(self, images: Tensor) -> Tensor:
        """Return ``forward(images)``. The next call may overwrite the result."""
        shape = images.shape
        with torch.cuda.device(images.device):
            if self.can_capture and shape in self.seen_shapes and shape not in self.graphs:
                self._capture_graph(images.clone())
            self.seen_shapes.add(shape)
            if shape not in self.graphs:
                return self.forward(images)
            graph, inputs, outputs = self.graphs[shape]
            inputs.copy_(images)
            graph.replay()
            return outputs

    def _capture_graph(self, inputs: Tensor) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        sync_debug_mode = torch.cuda.get_sync_debug_mode()
        try:
            # A network that synchronizes cannot be captured. Detect that first, because a failed capture
            # corrupts the CUDA state.
            torch.cuda.set_sync_debug_mode("error")
            with torch.cuda.stream(stream):
                for _ in range(_WARMUP_CALLS):
                    self.forward(inputs)
        except RuntimeError:
            self.can_capture = False
            return
        finally:
            torch.cuda.set_sync_debug_mode(sync_debug_mode)
            torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            outputs = self.forward(inputs)
        self.graphs[inputs.shape] = graph, inputs, outputs
        self.can_capture = len(self.graphs) < _MAX_GRAPHS
