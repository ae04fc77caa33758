from pathlib import Path

import uavseg
from uavseg.evaluation.sequences import score_sequences
from uavseg.runtime.formats import BUNDLED_MODELS_DIRECTORY, find_model_file


def test_bundled_model_is_found_by_name_unless_local_model_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("drone-video").mkdir()
    file = find_model_file("drone-video")
    assert file.is_relative_to(BUNDLED_MODELS_DIRECTORY) and file.stat().st_size < 3_000_000
    Path("drone-video/model.onnx").touch()
    assert find_model_file("drone-video") == Path("drone-video/model.onnx")


def test_bundled_model_tracks_real_drone(real_data_directory):
    root = real_data_directory / "halmstad/val/halmstad_ir_drone_041"
    scores = score_sequences(uavseg.load("drone-video", device="cpu"), root, "val")
    assert scores["tracked"]["f1"] > 0.95 and scores["tracks"] == 1
