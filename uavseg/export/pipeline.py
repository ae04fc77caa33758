"""The export steps: trace, verify against PyTorch, optionally quantize, and write."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from uavseg.data.index import DataIndex
from uavseg.errors import UserError, truncate_message
from uavseg.evaluation.scoring import build_class_id_map
from uavseg.evaluation.tile_selection import select_tiling, supports_fitted_tiles
from uavseg.export.destination import check_destination, write_export
from uavseg.export.formats import EXPORT_FORMATS, ExportFormat, GeoDeepFormat
from uavseg.export.quantization import Int8Quantizer, QuantizationConfig
from uavseg.export.tracing import UnexportableNetworkError, trace_network
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.formats import FORMAT_SUFFIXES, find_model_file, get_model_format
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.runtime.serialization import read_model
from uavseg.runtime.tiling import round_up_to_multiple

logger = logging.getLogger(__name__)

LOGIT_TOLERANCE = 1e-3
"""The maximum absolute error of a logit, as a fraction of the largest absolute logit."""
_VERIFICATION_SHAPES = ((1, 288, 160), (3, 64, 96))
"""The batch size, height and width of each verification input."""


class ModelExporter:
    """Exports one model. The constructor runs the checks that need no data set and no tracing.

    Args:
        source: A ``model.safetensors``, or a run directory.
        format_name: A key of ``EXPORT_FORMATS``.
        output_path: A file name with the format's suffix, or a directory.
        trusted_code: The dotted paths that the source may name as its architecture.

    Attributes:
        info: The description of the model.

    Raises:
        UserError: The source is unusable, the format's extra is missing, or the output may not be replaced.
    """

    def __init__(
        self, source: Path, format_name: str, output_path: Path, trusted_code: Iterable[str] = ()
    ) -> None:
        self.source = find_model_file(source)
        self.output_file = resolve_output_file(output_path, format_name)
        if get_model_format(self.source) != "pytorch":
            raise UserError(f"{self.source} is already an export. Pass the run's model.safetensors.")
        self.export_format = EXPORT_FORMATS[format_name]()
        self.network, self.info = read_model(self.source, trusted_code)
        self.export_format.check_model_supported(self.info)
        check_destination(self.output_file, self.source, self.info)

    def write_model(
        self, quantization: QuantizationConfig | None = None, tiling_index: DataIndex | None = None
    ) -> Path:
        """Export the model. A failure leaves the output unchanged.

        Args:
            quantization: The INT8 settings, whose data also selects the tiling, or None for float32.
            tiling_index: The labeled data that selects the tiling of a float32 model, or None to keep it.

        Returns:
            The ``.onnx`` or ``.xml`` file.
        """
        export_format = self.export_format
        if tiling_index is not None:
            self._check_tiling_selection(tiling_index)
        quantizer = Int8Quantizer(export_format, self.info, quantization) if quantization else None
        logger.info(f"Tracing {self.source}")
        graph = trace_network(self.network, self.info)
        model = verify_export(export_format, graph, self.network, self.info)
        if quantizer:
            model = quantizer.quantize_model(model, [node.op_type for node in graph.graph.node])
            self.info = quantizer.info
        elif tiling_index is not None:
            self.info = select_tiling(Segmenter(export_format.create_engine(model), self.info), tiling_index)
        export_format.finalize_model(model, self.info, "int8" if quantizer else "float32")
        contents = export_format.serialize_model(model)
        write_export(self.output_file, self.source, self.info, contents, str(quantization))
        return self.output_file

    def _check_tiling_selection(self, index: DataIndex) -> None:
        if not supports_fitted_tiles(self.info) or isinstance(self.export_format, GeoDeepFormat):
            raise UserError(
                f"Without --int8, --root only selects fitted tiles, which this export of {self.source} "
                "cannot use. Remove --root, or add --int8."
            )
        index.get_split("val")
        build_class_id_map(self.info.classes, index)


def export_model(
    source: Path, format_name: str, output_path: Path, quantization: QuantizationConfig | None = None
) -> Path:
    """Export a model in one call. A failure leaves the output unchanged.

    Args:
        source: A ``model.safetensors``, or a run directory.
        format_name: A key of ``EXPORT_FORMATS``.
        output_path: A file name with the format's suffix, or a directory.
        quantization: The INT8 settings, or None for float32.

    Returns:
        The ``.onnx`` or ``.xml`` file.
    """
    return ModelExporter(source, format_name, output_path).write_model(quantization)


def resolve_output_file(output_path: Path, format_name: str) -> Path:
    """Return the file that an export is written to.

    Args:
        output_path: The file itself if it has a model suffix, and otherwise the file's directory.
        format_name: A key of ``EXPORT_FORMATS``.

    Raises:
        UserError: The path has another format's suffix, or is an existing file without a model suffix.
    """
    file_format = EXPORT_FORMATS[format_name].name
    suffix = FORMAT_SUFFIXES[file_format]
    if output_path.is_dir() or output_path.suffix.lower() not in FORMAT_SUFFIXES.values():
        if output_path.is_file():
            raise UserError(
                f"--out {output_path} is a file. Pass a name that ends in {suffix}, or a directory."
            )
        return output_path / f"model{suffix}"
    if get_model_format(output_path) != file_format:
        raise UserError(
            f"--out {output_path} does not match --format {format_name}. Pass a name that ends in {suffix}."
        )
    return output_path


def verify_export(export_format: ExportFormat, graph: Any, network: nn.Module, info: ModelInfo) -> Any:
    """Convert a graph, and compare its logits with PyTorch's on input shapes that were not traced.

    Args:
        export_format: The format to convert to.
        graph: The traced ONNX graph.
        network: The network that was traced.
        info: Its description.

    Returns:
        The converted model.

    Raises:
        UnexportableNetworkError: The model fails to run, or its error exceeds ``LOGIT_TOLERANCE``.
    """
    generator = np.random.default_rng(0)
    batches = []
    for batch_size, *size in _VERIFICATION_SHAPES:
        height, width = (round_up_to_multiple(length, info.size_multiple) for length in size)
        batches.append(generator.integers(0, 256, (batch_size, height, width, 3), np.uint8))
    try:
        model = export_format.convert_graph(graph)
        outputs = list(map(export_format.create_engine(model), batches))
    except Exception as error:  # The runtimes' errors share no base class.
        raise UnexportableNetworkError(
            info, f"its graph does not run at every size ({truncate_message(error)})"
        ) from error
    reference_engine = TorchEngine(network, info, "cpu", torch.float32, winograd=False)
    for tiles, logits in zip(batches, outputs, strict=True):
        expected = reference_engine(tiles)
        tolerance = LOGIT_TOLERANCE * np.abs(expected).max()
        # The negated comparison also rejects NaN.
        if logits.shape != expected.shape or not np.abs(logits - expected).max() <= tolerance:
            batch_size, height, width, _ = tiles.shape
            raise UnexportableNetworkError(
                info, f"its logits differ from PyTorch's on {batch_size} tile(s) of {width}×{height}"
            )
    logger.info("The exported logits match PyTorch's on two input shapes that were not traced.")
    return model
