"""Fixtures that export models."""

from dataclasses import replace
from functools import cache

import pytest

from tests.uavseg.export.helpers import INFO
from uavseg.export import pipeline
from uavseg.export.pipeline import export_model


@pytest.fixture(scope="module")
def get_export(scene_model, tmp_path_factory):
    """Returns the export of ``scene_model`` in a format, which is written once."""
    return cache(
        lambda format_name: export_model(
            scene_model, format_name, tmp_path_factory.mktemp(format_name) / "new directory"
        )
    )


@pytest.fixture
def export_network(scene_model, tmp_path, monkeypatch):
    """Exports a network that has no registered architecture. Its name is in the key of the tracing cache."""

    def export_with_network(network, name, format_name="onnx", quantization=None):
        monkeypatch.setattr(
            pipeline, "read_model", lambda *_: (network.eval(), replace(INFO, architecture=name))
        )
        return export_model(scene_model, format_name, tmp_path / "out", quantization)

    return export_with_network
