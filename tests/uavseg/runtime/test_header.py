"""The metadata entries of model files."""

import json

import pytest

from tests.uavseg.runtime.helpers import (
    INFO,
)
from uavseg.runtime.header import decode_header, encode_header
from uavseg.runtime.metadata import ModelInfo
from uavseg.structures import DRONE_CLASSES, TaskType


def test_header_round_trip(tmp_path):
    info = ModelInfo(
        "realtime",
        {},
        DRONE_CLASSES,
        "drones",
        task=TaskType.DETECTION,
        threshold=0.9,
        outline=0.5,
        boundary_tolerance=7,
    )
    assert decode_header(tmp_path, encode_header(info)) == info


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(
    ("threshold", "expected_task", "expected_channels"),
    [(None, TaskType.SEGMENTATION, 2), (0.9, TaskType.DETECTION, 1)],
)
def test_decode_header_infers_task_of_old_formats(
    tmp_path, version, threshold, expected_task, expected_channels
):
    fields = json.loads(INFO.to_json()) | {"threshold": threshold}
    del fields["task"], fields["boundary_tolerance"]
    if version == "1":
        del fields["outline"]
    header = {"uavseg.format": version, "uavseg.info": json.dumps(fields)}
    info = decode_header(tmp_path / "model.safetensors", header)
    assert info.task is expected_task
    assert info.channels == expected_channels
