"""Adapting an ONNX export to GeoDeep, the library that runs models in WebODM."""

import json
from typing import TYPE_CHECKING

import numpy as np

from uavseg.errors import UserError
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import TaskType

if TYPE_CHECKING:
    import onnx

CENTIMETERS_PER_METER = 100


def check_geodeep_support(info: ModelInfo) -> None:
    """Refuse a model whose preprocessing or post-processing GeoDeep cannot reproduce."""
    if info.task is TaskType.DETECTION or info.feed == "stretched":
        raise UserError(
            f"--format geodeep needs a segmentation model that reads tiles of a map, but this one has "
            f"task={info.task} and feed={info.feed}. Use --format onnx."
        )


def build_geodeep_metadata(info: ModelInfo) -> dict[str, str]:
    """Return the ``metadata_props`` that GeoDeep reads. Each value is JSON."""
    values = {
        "model_type": "Segmentor",
        "class_names": dict(enumerate(info.classes.names)),
        # GeoDeep downsamples a finer map to this, in centimeters per pixel. 0 keeps the map's resolution.
        "resolution": round(CENTIMETERS_PER_METER * (info.gsd or 0), 4),
        "tiles_overlap": round(100 * max(0, 1 - info.tile_stride / info.tile)),
        # The defaults assign uncertain pixels to class 0, and remove objects of up to 484 pixels.
        "seg_thresh": 0,
        "seg_small_segment": 0,
    }
    return {name: json.dumps(value) for name, value in values.items()}


def convert_to_geodeep_interface(model: onnx.ModelProto, info: ModelInfo) -> None:
    """Make a graph map N×3×tile×tile RGB in 0..1 to N×C×tile×tile probabilities.

    Args:
        model: A graph from ``images`` to ``logits``, which is modified in place.
        info: The description of the model. GeoDeep reads the tile size from the shape of the input.
    """
    from onnx import TensorProto, helper, numpy_helper

    graph = model.graph
    constants: dict[str, np.ndarray] = {
        "geodeep_scale": np.array(255, np.float32),
        "geodeep_size": np.full(2, info.tile, np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    nodes = [
        helper.make_node("Mul", ["rgb", "geodeep_scale"], ["geodeep_scaled"]),
        helper.make_node("Round", ["geodeep_scaled"], ["geodeep_rounded"]),
        helper.make_node("Cast", ["geodeep_rounded"], ["geodeep_pixels"], to=TensorProto.UINT8),
        helper.make_node("Transpose", ["geodeep_pixels"], ["images"], perm=[0, 2, 3, 1]),
        *graph.node,
        helper.make_node("Shape", ["logits"], ["geodeep_leading_shape"], end=2),
        helper.make_node("Concat", ["geodeep_leading_shape", "geodeep_size"], ["geodeep_shape"], axis=0),
        helper.make_node("Resize", ["logits", "", "", "geodeep_shape"], ["geodeep_logits"], mode="linear"),
        helper.make_node("Softmax", ["geodeep_logits"], ["probabilities"], axis=1),
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    interface = ((graph.input[0], "rgb", 3), (graph.output[0], "probabilities", info.channels))
    for value, name, channels in interface:
        shape: list[str | int] = ["batch", channels, info.tile, info.tile]
        value.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
