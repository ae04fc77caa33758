"""Tracing a PyTorch network to an ONNX graph that accepts uint8 tiles of any size and batch size."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from uavseg.errors import UserError
from uavseg.export.rewrites import RewriteMode
from uavseg.export.swin import replace_swin_blocks
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tiling import round_up_to_multiple

if TYPE_CHECKING:
    import onnx

OPSET_VERSION = 18
_MAX_FOLDED_ELEMENTS = 2**24
# Tracing is symbolic, so the size costs nothing. Any dimension of 1 would become a constant of the graph.
_TRACE_BATCH_SIZE = 2
_TRACE_IMAGE_SIZE = (512, 768)


class UnexportableNetworkError(UserError):
    """A network has no correct ONNX graph.

    Args:
        info: The description of the network.
        cause: A clause that says what failed.
    """

    def __init__(self, info: ModelInfo, cause: str) -> None:
        super().__init__(
            f"The '{info.architecture}' network cannot be exported: {cause}. Nothing was written. "
            "Predict with its model.safetensors, or train a student that exports, such as stdc2."
        )


class _NormalizingNetwork(nn.Module):
    """Maps N×H×W×3 uint8 RGB to logits, so that the normalization is part of the graph."""

    def __init__(self, network: nn.Module, info: ModelInfo) -> None:
        super().__init__()
        self.network = replace_swin_blocks(network)
        self.size_multiple = info.size_multiple
        self.mean = 255 * torch.tensor(info.mean).view(1, 3, 1, 1)
        self.std = 255 * torch.tensor(info.std).view(1, 3, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        # This keeps the shape. As explicit multiples, the symbolic sizes of all layers simplify.
        height, width = (length // self.size_multiple * self.size_multiple for length in images.shape[1:3])
        images = images.reshape(images.shape[0], height, width, 3)
        with RewriteMode():
            return self.network((images.float().permute(0, 3, 1, 2) - self.mean) / self.std)


@contextmanager
def suppress_output() -> Iterator[None]:
    """Discard log records, warnings, stdout and stderr, where the exporter and NNCF report internals."""
    previous_level = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(previous_level)


def trace_network(network: nn.Module, info: ModelInfo) -> onnx.ModelProto:
    """Trace a network, including its input normalization.

    Args:
        network: A network on the CPU.
        info: Its description.

    Returns:
        A graph with the input ``images`` (N×H×W×3 uint8) and the output ``logits`` (N×C×h×w float32).

    Raises:
        UnexportableNetworkError: An operation has no ONNX equivalent.
    """
    from onnxscript.optimizer import optimize

    height, width = (round_up_to_multiple(length, info.size_multiple) for length in _TRACE_IMAGE_SIZE)
    example = torch.zeros(_TRACE_BATCH_SIZE, height, width, 3, dtype=torch.uint8)
    try:
        with suppress_output():
            program = torch.onnx.export(
                _NormalizingNetwork(network, info).eval(),
                (example,),
                dynamo=True,
                opset_version=OPSET_VERSION,
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=(dict.fromkeys(range(3), torch.export.Dim.AUTO),),
                verbose=False,
                optimize=False,
            )
            assert program is not None
            # Weights that a layer computes from its parameters can be quantized only as constants.
            optimize(
                program.model, input_size_limit=_MAX_FOLDED_ELEMENTS, output_size_limit=_MAX_FOLDED_ELEMENTS
            )
    except torch.onnx.OnnxExporterError as error:
        cause = textwrap.shorten(str(error.__cause__ or error), 120, placeholder="…")
        raise UnexportableNetworkError(info, f"an operation has no ONNX equivalent ({cause})") from error
    model = program.model_proto
    for node in model.graph.node:
        # Node metadata contains stack traces, with file paths of the exporting machine.
        node.ClearField("metadata_props")
        if node.op_type == "MaxPool":
            _replace_ceil_mode(node)
    return model


def _replace_ceil_mode(pooling_node: onnx.NodeProto) -> None:
    """Replace ``ceil_mode`` with padding. OpenVINO fails on it if the input is smaller than the kernel."""
    attributes = {attribute.name: attribute for attribute in pooling_node.attribute}
    if not {"ceil_mode", "pads", "strides"} <= attributes.keys() or not attributes["ceil_mode"].i:
        return
    kernel_shape = attributes["kernel_shape"].ints
    pads = attributes["pads"].ints
    if kernel_shape == attributes["strides"].ints and not any(pads):
        attributes["ceil_mode"].i = 0
        pads[len(kernel_shape) :] = [length - 1 for length in kernel_shape]
