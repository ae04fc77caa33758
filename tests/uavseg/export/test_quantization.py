"""INT8 quantization and its limit on the loss."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import uavseg
from tests.uavseg.export.helpers import FORMAT_NAMES, INFO, write_brightness_dataset
from uavseg.errors import UserError
from uavseg.export import pipeline
from uavseg.export.pipeline import export_model
from uavseg.export.quantization import Int8Quantizer, QuantizationConfig
from uavseg.runs.composition import open_dataset
from uavseg.structures import DRONE_CLASSES, TaskType


def build_brightness_network(outlier):
    """Build a light/dark classifier whose last layer has an unused input scaled by ``outlier``."""
    layers = [nn.Conv2d(3, 2, 1), nn.ReLU(), nn.Conv2d(2, 2, 1), nn.ReLU(), nn.Conv2d(2, 2, 1)]
    weights = [[[1, 0, 0], [0, 1, 0]], [[1, 0], [0, outlier]], [[-1, 0], [1, 0]]]
    for layer, weight, bias in zip(layers[::2], weights, [[0, 0], [0, 0], [0.5, -0.5]], strict=True):
        layer.weight.data = torch.tensor(weight).float()[..., None, None]
        layer.bias.data = torch.tensor(bias).float()
    return nn.Sequential(*layers)


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
@pytest.mark.parametrize(("outlier", "is_fully_quantized"), [(1, True), (10_000, False)])
def test_int8_keeps_sensitive_layers_in_float(
    export_network, tmp_path, capsys, format_name, outlier, is_fully_quantized
):
    config = QuantizationConfig(open_dataset("folder", write_brightness_dataset(tmp_path / "data")))
    file = export_network(build_brightness_network(outlier), str(outlier), format_name, config)
    report = capsys.readouterr().out
    assert report.startswith("3 of 3 layers") == is_fully_quantized
    assert ["light", "100.00", "100.00", "+0.00"] in [line.split() for line in report.splitlines()]
    segmenter = uavseg.load(file)
    assert segmenter.protocol["precision"] == "int8"
    assert segmenter(np.uint8([[64, 192]])).tolist() == [[0, 1]]
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):  # A freed signal stack would crash the process here.
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_export_records_selected_tiling(is_quantized, scene_model, tmp_path, monkeypatch):
    info = replace(INFO, architecture="1", tile=128, tile_stride=32)
    monkeypatch.setattr(pipeline, "read_model", lambda *_: (build_brightness_network(1).eval(), info))
    index = open_dataset("folder", write_brightness_dataset(tmp_path / "data"))
    index = replace(index, splits=index.splits | {"val": 9 * list(index.get_split("val"))})
    options = {"quantization": QuantizationConfig(index)} if is_quantized else {"tiling_index": index}
    segmenter = uavseg.load(
        pipeline.ModelExporter(scene_model, "onnx", tmp_path / "out").write_model(**options)
    )
    assert segmenter.info == replace(info, max_tile=256, min_overlap=64)
    assert segmenter.protocol.items() >= {"tile": 256, "stride": 192, "fitted": True}.items()


def test_int8_rejects_excessive_validation_loss(export_network, tmp_path):
    config = QuantizationConfig(
        open_dataset("folder", write_brightness_dataset(tmp_path / "data", val_levels=(127, 128)))
    )
    with pytest.raises(UserError, match=r"INT8 loses \d\d\.\d\d mIoU points"):
        export_network(build_brightness_network(40), "40", "onnx", config)
    assert not list((tmp_path / "out").iterdir())


def test_int8_limits_detection_f1_loss(scene_model, tmp_path, monkeypatch):
    """A faint target of 4 pixels is lost in INT8. Next to a large target, that barely changes mIoU."""
    for split, levels in (("train", (64, 192)), ("val", (127, 128))):
        labels = np.zeros((128, 128), np.uint8)
        labels[8:72, 8:72] = labels[100:102, 100:102] = 1
        image = np.uint8([64, 192])[labels]
        image[100:102, 100:102] = levels[1]
        for path, pixels in {f"input/{split}/a/0.png": image, f"labels/{split}/a/0_mask.png": labels}.items():
            (tmp_path / path).parent.mkdir(parents=True)
            Image.fromarray(pixels).save(tmp_path / path)
    network = build_brightness_network(1)
    network[4] = nn.Conv2d(2, 1, 1)
    network[4].weight.data = torch.tensor([[[[1.0]], [[0.0]]]])
    network[4].bias.data = torch.tensor([-0.5])
    info = replace(
        INFO,
        architecture="finder",
        classes=DRONE_CLASSES,
        feed="whole",
        task=TaskType.DETECTION,
        threshold=0.5,
    )
    monkeypatch.setattr(pipeline, "read_model", lambda *_: (network.eval(), info))

    def lower_output_bias(_, model, **__):
        """Simulate a quantization that loses the weakest responses."""
        (bias,) = [tensor for tensor in model.graph.initializer if tensor.name.endswith("4.bias")]
        bias.raw_data = np.float32([-0.55]).tobytes()
        return model

    monkeypatch.setattr(Int8Quantizer, "_run_nncf", lower_output_bias)
    monkeypatch.setattr("uavseg.export.formats.OnnxFormat.count_int8_layers", lambda *_: 3)
    with pytest.raises(UserError, match=r"INT8 loses 33\.33 detection F1 points"):
        export_model(
            scene_model, "onnx", tmp_path / "out", QuantizationConfig(open_dataset("drones", tmp_path))
        )
