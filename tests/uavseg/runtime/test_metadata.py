"""Validation of ``ModelInfo``."""

import json
from dataclasses import replace

import pytest

from tests.uavseg.runtime.helpers import (
    INFO,
)
from uavseg.errors import UserError
from uavseg.structures import TaskType


@pytest.mark.parametrize(("tile", "suggestion"), [(500, "Try 512"), (0, "Try 32"), (-64, "Try 32")])
def test_tile_size_error_suggests_valid_size(tile, suggestion):
    with pytest.raises(UserError, match=suggestion):
        INFO.replace_tile_size(tile)


@pytest.mark.parametrize(("task", "threshold"), [(TaskType.SEGMENTATION, 0.5), (TaskType.DETECTION, None)])
def test_model_info_requires_threshold_only_for_detection(task, threshold):
    with pytest.raises(UserError, match=f"threshold={threshold} is invalid for a {task} model"):
        replace(INFO, task=task, threshold=threshold)


def test_model_info_stores_gsd_only_if_known():
    assert "gsd" not in INFO.to_json()
    assert INFO.from_json(INFO.to_json()).gsd is None
    assert INFO.from_json(replace(INFO, gsd=0.05).to_json()).gsd == 0.05
    with pytest.raises(UserError, match="gsd=-1 must be a positive number"):
        replace(INFO, gsd=-1)


def test_model_info_stores_fitted_tiles_only_if_set():
    fitted = replace(INFO, max_tile=256, min_overlap=64)
    assert INFO.from_json(fitted.to_json()) == fitted
    assert not {"max_tile", "min_overlap"} & json.loads(INFO.to_json()).keys()
    assert fitted.replace_tile_size(INFO.tile) == INFO


@pytest.mark.parametrize(("max_tile", "min_overlap"), [(0, 0), (100, 32), (128, 10), (128, 128), (128, -32)])
def test_model_info_rejects_invalid_fitted_tiles(max_tile, min_overlap):
    with pytest.raises(UserError, match=f"max_tile={max_tile} and min_overlap={min_overlap} must be"):
        replace(INFO, max_tile=max_tile, min_overlap=min_overlap)
