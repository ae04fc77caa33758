"""Exports for GeoDeep."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.uavseg.export.helpers import INFO
from uavseg.errors import UserError
from uavseg.export import pipeline
from uavseg.structures import TaskType


@pytest.fixture
def export_for_geodeep(scene_model, tmp_path, monkeypatch):
    def export(network, **changes):
        info = replace(INFO, architecture="geodeep", **changes)
        monkeypatch.setattr(pipeline, "read_model", lambda *_: (network, info))
        return pipeline.export_model(scene_model, "geodeep", tmp_path / "model.onnx")

    return export


def test_geodeep_export_has_expected_interface(export_for_geodeep):
    network = nn.Conv2d(3, INFO.channels, 4, 4).eval()
    session = onnxruntime.InferenceSession(export_for_geodeep(network, tile=64, tile_stride=32, gsd=0.07))
    (input_value,) = session.get_inputs()
    assert input_value.shape[1:] == [3, 64, 64]

    images = torch.randint(0, 256, (2, 3, 64, 64)) / 255
    logits = network(
        (images - torch.tensor(INFO.mean)[:, None, None]) / torch.tensor(INFO.std)[:, None, None]
    )
    expected = F.interpolate(logits, (64, 64), mode="bilinear").softmax(dim=1).detach()
    np.testing.assert_allclose(session.run(None, {input_value.name: images.numpy()})[0], expected, atol=1e-5)

    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == {
        "model_type": "Segmentor",
        "class_names": {str(index): name for index, name in enumerate(INFO.classes.names)},
        "resolution": 7,
        "tiles_overlap": 50,
        "seg_thresh": 0,
        "seg_small_segment": 0,
    }


def test_geodeep_export_refuses_detector(export_for_geodeep):
    with pytest.raises(UserError, match="task=detection"):
        export_for_geodeep(nn.Identity(), task=TaskType.DETECTION, threshold=0.5)
