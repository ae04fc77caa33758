"""INT8 quantization with a limit on the loss of mIoU, or of a detection model's F1.

The ``train`` split calibrates the activation ranges and determines which layers stay in floating point. The
``val`` split is used to accept or reject the result, and to select its tiling.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from uavseg.data.index import DataIndex
from uavseg.errors import UserError, require_extra, truncate_message
from uavseg.evaluation.scoring import build_metric, score_frames, score_split
from uavseg.evaluation.tile_selection import select_tiling
from uavseg.export.calibration import read_calibration_tiles, subsample_validation_split
from uavseg.export.formats import ExportFormat
from uavseg.export.tracing import suppress_output
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import TaskType
from uavseg.utils.console import format_percent

logger = logging.getLogger(__name__)

_SEARCH_LOSS_FRACTION = 0.5
"""The fraction of ``max_loss`` allowed on the calibration tiles. The rest is a margin for unseen frames."""
_RANKING_TILE_COUNT = 2
_WEIGHTED_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class QuantizationConfig:
    """The settings of INT8 quantization.

    Attributes:
        index: Labeled data with ``train`` and ``val`` splits.
        max_loss: The limit on the loss of mIoU or detection F1, in percentage points.
        tile_count: The number of calibration tiles.
    """

    index: DataIndex
    max_loss: float = 0.5
    tile_count: int = 64

    def __str__(self) -> str:
        return (
            f"int8 root={self.index.root} dataset={self.index.name} "
            f"max_loss={self.max_loss} tiles={self.tile_count}"
        )


class Int8Quantizer:
    """Quantizes a model with NNCF. The constructor reads the tiles, so that data errors precede tracing.

    Args:
        export_format: The format of the model.
        info: The description of the model.
        config: The data and the limit on the loss.

    Attributes:
        info: After ``quantize_model``, it has the cheapest tiling that keeps the loss within its limit.
    """

    def __init__(self, export_format: ExportFormat, info: ModelInfo, config: QuantizationConfig) -> None:
        if info.video is not None:
            raise UserError("A model of recipe=video cannot be quantized. Export it without --int8.")
        with require_extra(export_format.name, "INT8"), suppress_output():
            self.nncf = import_module("nncf")
        self.export_format = export_format
        self.info = info
        self.config = config
        self.validation_index = subsample_validation_split(config.index)
        self.tiles = read_calibration_tiles(config.index, info, config.tile_count)

    def quantize_model(self, model: Any, operator_types: Sequence[str]) -> Any:
        """Quantize a model, and print the change of each score.

        Args:
            model: The float32 model, in the export format.
            operator_types: The type of each node of its ONNX graph.

        Returns:
            The INT8 model.

        Raises:
            UserError: NNCF fails, no layer is quantized, or the loss on ``val`` reaches ``max_loss``.
        """
        float_scores = self._evaluate_model(model)
        logger.info(
            f"Calibrating on {len(self.tiles)} train tiles. Finding sensitive layers can take minutes."
        )
        try:
            model = self._run_nncf(model, is_transformer="LayerNormalization" in operator_types)
        except Exception as error:  # NNCF raises many exception types for an unsupported operator.
            raise UserError(
                f"This network cannot be quantized for {self.export_format.name} "
                f"({truncate_message(error)}). "
                "Try the other format, or export without --int8."
            ) from error
        int8_scores = self._evaluate_model(model)
        layer_count = sum(name in _WEIGHTED_OPERATORS for name in operator_types)
        int8_layer_count = self.export_format.count_int8_layers(model)
        image_count = float_scores["images"]
        print(f"{int8_layer_count} of {layer_count} layers in INT8, scored on {image_count} val image(s)\n")
        self._print_score_changes(float_scores, int8_scores)

        loss = 100 * (self._get_score(float_scores) - self._get_score(int8_scores))
        if int8_layer_count and loss < self.config.max_loss:
            segmenter = Segmenter(self.export_format.create_engine(model), self.info)
            self.info = select_tiling(segmenter, self.config.index, self.config.max_loss - loss)
            return model
        metric_name = "detection F1" if self.info.task is TaskType.DETECTION else "mIoU"
        cause = f"loses {loss:.2f} {metric_name} points" if int8_layer_count else "was applied to no layer"
        raise UserError(
            f"INT8 {cause}, with --max-loss={self.config.max_loss:g}. Nothing was written. "
            "Increase --tiles or --max-loss, or export without --int8."
        )

    def _get_score(self, scores: dict[str, Any]) -> float:
        """Return the score that ``max_loss`` applies to, or 1 if the data leave it undefined."""
        score = scores["detection"]["f1"] if self.info.task is TaskType.DETECTION else scores["miou"]
        return 1.0 if score is None else score

    def _evaluate_model(self, model: Any) -> dict[str, Any]:
        segmenter = Segmenter(self.export_format.create_engine(model), self.info)
        scores = score_split(segmenter, self.validation_index, "val")
        root = self.validation_index.root
        if scores["miou"] is None:
            raise UserError(f"The val masks in {root} contain no scored class. Check their labels.")
        if self.info.task is TaskType.DETECTION and not scores["detection"]["boxes"]:
            raise UserError(f"The sampled val frames of {root} contain no drone. Add val frames with drones.")
        return scores

    def _run_nncf(self, model: Any, *, is_transformer: bool) -> Any:
        """Quantize all layers, then restore the most sensitive ones until the loss is within its limit."""
        nncf = self.nncf
        dataset = nncf.Dataset(
            range(len(self.tiles)), lambda index: {"images": self.tiles[index].image[None]}
        )
        float_segmenter = Segmenter(self.export_format.create_engine(model), self.info)
        float_logits = [float_segmenter.engine(tile.image[None]) for tile in self.tiles]
        with suppress_output(), self.export_format.configure_nncf():
            return nncf.quantize_with_accuracy_control(
                model,
                dataset,
                dataset,
                partial(self._evaluate_candidate, float_segmenter, float_logits),
                max_drop=_SEARCH_LOSS_FRACTION * self.config.max_loss / 100,
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(self.tiles),
                model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
                # Without VNNI, sums of products of 8-bit weights saturate. With 7 bits, all CPUs agree.
                advanced_quantization_parameters=nncf.AdvancedQuantizationParameters(
                    overflow_fix=nncf.OverflowFix.ENABLE
                ),
                advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(
                    ranking_subset_size=_RANKING_TILE_COUNT, num_ranking_workers=1
                ),
            )

    def _evaluate_candidate(
        self,
        float_segmenter: Segmenter,
        float_logits: list[np.ndarray],
        nncf_model: Any,
        tile_indices: Iterable[int],
    ) -> tuple[float, list[float]]:
        """Return a score for some tiles, and the similarity of each tile's logits to the float model's.

        The similarity is the negative mean squared error. ``float_segmenter`` only decodes the logits.

        NNCF's stopping criterion uses all tiles, which get the score that ``max_loss`` applies to. It ranks
        layers on a few tiles, where that score is mostly noise, so a subset gets its mean similarity.
        NNCF's built-in ranking by logits is not used, because its order is reversed.
        """
        forward = self.export_format.wrap_nncf_model(nncf_model)
        logits_by_index = {}
        similarities = []
        for index in tile_indices:
            logits = forward(self.tiles[index].image[None])
            logits_by_index[index] = logits[0].transpose(1, 2, 0)
            similarities.append(-float(np.square(logits - float_logits[index]).mean()))
        if len(similarities) < len(self.tiles):
            return float(np.mean(similarities)), similarities
        metric = build_metric(self.info.task, self.info.classes, boundary_tolerance=None)
        score_frames(float_segmenter, self.tiles, [metric], cached_logits=logits_by_index)
        return self._get_score(metric.compute()), similarities

    def _print_score_changes(self, float_scores: dict[str, Any], int8_scores: dict[str, Any]) -> None:
        pairs = [(name, iou, int8_scores["iou"][name]) for name, iou in float_scores["iou"].items()]
        pairs.append(("mIoU", float_scores["miou"], int8_scores["miou"]))
        if self.info.task is TaskType.DETECTION:
            pairs.append(("detection F1", float_scores["detection"]["f1"], int8_scores["detection"]["f1"]))
        table = Table("IoU %", box=None, pad_edge=False)
        for heading in ("float", "INT8", "change"):
            table.add_column(heading, justify="right")
        for name, before, after in pairs:
            change = "–" if before is None or after is None else f"{100 * (after - before):+.2f}"
            table.add_row(name, format_percent(before), format_percent(after), change)
        Console(markup=False, emoji=False).print(table)
