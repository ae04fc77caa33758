"""The operations that differ between export formats."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from uavseg.errors import UserError, require_extra, truncate_message
from uavseg.export.geodeep import build_geodeep_metadata, check_geodeep_support, convert_to_geodeep_interface
from uavseg.runtime.backends.base import Engine
from uavseg.runtime.header import PRECISION_KEY, encode_header
from uavseg.runtime.metadata import ModelInfo


class ExportFormat(ABC):
    """An export format. The constructor imports its runtime, so that a missing extra fails early.

    Attributes:
        name: The name of the file format, of its extra and of its module in ``uavseg.runtime.backends``.
    """

    name: str

    def __init__(self) -> None:
        with require_extra(self.name, "Exporting"):
            import_module("onnxscript")
        self.backend = import_module(f"uavseg.runtime.backends.{self.name}")

    def check_model_supported(self, info: ModelInfo) -> None:  # noqa: B027
        """Raise ``UserError`` if this format cannot represent a model."""

    def finalize_model(self, model: Any, info: ModelInfo, precision: str) -> None:
        """Add what the program that loads a model needs.

        Args:
            model: A verified model of this format, which is modified in place.
            info: Its description.
            precision: ``float32`` or ``int8``.
        """
        self.set_header(model, encode_header(info) | {PRECISION_KEY: precision})

    def configure_nncf(self) -> AbstractContextManager[None]:
        """Return the context in which NNCF must run for this format."""
        return nullcontext()

    @abstractmethod
    def convert_graph(self, graph: Any) -> Any:
        """Convert an ONNX graph to a model of this format."""

    @abstractmethod
    def set_header(self, model: Any, header: dict[str, str]) -> None:
        """Store metadata entries in a model.

        Args:
            model: A model of this format, which is modified in place.
            header: The ``uavseg.*`` entries.
        """

    @abstractmethod
    def create_engine(self, model: Any) -> Engine:
        """Create a CPU engine for a model, with its floating-point layers in float32."""

    @abstractmethod
    def wrap_nncf_model(self, nncf_model: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from tiles to logits for the model that NNCF passes to a validation function."""

    @abstractmethod
    def count_int8_layers(self, model: Any) -> int:
        """Count the layers whose weights are stored as 8-bit integers."""

    @abstractmethod
    def serialize_model(self, model: Any) -> dict[str, bytes]:
        """Return the content of each of the model's files, keyed by suffix."""


class OnnxFormat(ExportFormat):
    """ONNX, which runs through ONNX Runtime."""

    name = "onnx"

    def convert_graph(self, graph: Any) -> Any:
        """Return the graph unchanged."""
        return graph

    def set_header(self, model: Any, header: dict[str, str]) -> None:
        """Store the entries in ``metadata_props``.

        Args:
            model: An ``onnx.ModelProto``.
            header: The ``uavseg.*`` entries.
        """
        import_module("onnx.helper").set_model_props(model, header)

    def create_engine(self, model: Any) -> Engine:
        """Open the model with the CPU execution provider."""
        session = self.backend.open_session(model.SerializeToString(), [self.backend.CPU])
        return self.backend.OnnxEngine(session)

    def wrap_nncf_model(self, nncf_model: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Open a session for the ``onnx.ModelProto`` that NNCF passes."""
        return self.create_engine(nncf_model)

    def count_int8_layers(self, model: Any) -> int:
        """Count the ``DequantizeLinear`` nodes whose input is a weight."""
        weight_names = {tensor.name for tensor in model.graph.initializer}
        return sum(
            node.op_type == "DequantizeLinear" and node.input[0] in weight_names for node in model.graph.node
        )

    def serialize_model(self, model: Any) -> dict[str, bytes]:
        """Return the content of the ``.onnx`` file."""
        return {".onnx": model.SerializeToString()}


class GeoDeepFormat(OnnxFormat):
    """ONNX with the input, the output and the metadata that GeoDeep expects."""

    def check_model_supported(self, info: ModelInfo) -> None:
        """Refuse a model that does not segment tiles."""
        check_geodeep_support(info)

    def finalize_model(self, model: Any, info: ModelInfo, precision: str) -> None:
        """Convert the interface. The ``uavseg.*`` entries are omitted, because uavseg cannot run the result.

        Args:
            model: A verified ``onnx.ModelProto``, which is modified in place.
            info: Its description.
            precision: Not stored.
        """
        convert_to_geodeep_interface(model, info)
        self.set_header(model, build_geodeep_metadata(info))


class OpenVinoFormat(ExportFormat):
    """OpenVINO IR: an ``.xml`` graph and ``.bin`` weights."""

    name = "openvino"

    @contextmanager
    def configure_nncf(self) -> Iterator[None]:
        """Make NNCF use this process's single core; ``get_core`` explains why a second one is unsafe.

        NNCF has no parameter for a core, so the two functions through which it creates one are replaced.
        """
        import openvino

        core_class = openvino.Core
        compile_model = openvino.compile_model
        openvino.compile_model = self.backend.get_core().compile_model
        openvino.Core = self.backend.get_core
        try:
            yield
        finally:
            openvino.Core = core_class
            openvino.compile_model = compile_model

    def convert_graph(self, graph: Any) -> Any:
        """Read the graph into an ``openvino.Model``, and fold its constants."""
        model = self.backend.get_core().read_model(graph.SerializeToString())
        # Depthwise weights are the input of a reshape. Unless it is folded, they are not stored in 8 bits.
        passes = import_module("openvino.passes")
        manager = passes.Manager()
        manager.register_pass(passes.ConstantFolding())
        manager.run_passes(model)
        return model

    def set_header(self, model: Any, header: dict[str, str]) -> None:
        """Store the entries in ``rt_info``.

        Args:
            model: An ``openvino.Model``.
            header: The ``uavseg.*`` entries.
        """
        for name, value in header.items():
            model.set_rt_info(value, name)

    def create_engine(self, model: Any) -> Engine:
        """Compile the model for the CPU."""
        return self.backend.OpenVinoEngine(model, force_float32=True)

    def wrap_nncf_model(self, nncf_model: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Select the first output of the compiled model that NNCF passes."""
        return lambda tiles: nncf_model(tiles)[0]

    def count_int8_layers(self, model: Any) -> int:
        """Count the constants of type ``i8``."""
        constants = (node for node in model.get_ops() if node.get_type_name() == "Constant")
        return sum(node.get_element_type().get_type_name() == "i8" for node in constants)

    def serialize_model(self, model: Any) -> dict[str, bytes]:
        """Return the content of the ``.xml`` and ``.bin`` files, after checking that they load."""
        import openvino

        with tempfile.TemporaryDirectory() as directory:
            graph_file = Path(directory, "model.xml")
            weights_file = Path(directory, "model.bin")
            try:
                openvino.serialize(model, graph_file, weights_file)
                self.backend.get_core().read_model(graph_file.read_bytes(), weights_file.read_bytes())
            except RuntimeError as error:  # OpenVINO reports a failed write without its errno.
                raise UserError(
                    f"OpenVINO cannot write to {tempfile.gettempdir()} ({truncate_message(error)}). "
                    "Free some space there, or set TMPDIR, and run the same command again."
                ) from error
            return {".xml": graph_file.read_bytes(), ".bin": weights_file.read_bytes()}


EXPORT_FORMATS: dict[str, type[ExportFormat]] = {
    "onnx": OnnxFormat,
    "geodeep": GeoDeepFormat,
    "openvino": OpenVinoFormat,
}
