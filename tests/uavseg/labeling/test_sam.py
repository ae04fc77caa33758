import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from uavseg.errors import UserError
from uavseg.labeling.sam import SamPredictor, resolve_model_name

transformers = pytest.importorskip("transformers")

IMAGE = np.random.default_rng(0).integers(0, 256, (128, 128, 3), dtype=np.uint8)
BOXES = np.array([[10.0, 20, 50, 60], [70, 70, 120, 100]])


def test_sam_predictor_matches_transformers(tiny_sam_directory):
    predictor = SamPredictor(str(tiny_sam_directory), "cpu", torch.float32)
    logits, scores = zip(*predictor(IMAGE, BOXES), strict=True)
    inputs = transformers.Sam2ImageProcessor(size={"height": 128, "width": 128})(
        images=IMAGE, return_tensors="pt"
    )
    with torch.no_grad():
        boxes = torch.tensor(BOXES).float()[None]
        expected = predictor.network(inputs["pixel_values"], input_boxes=boxes, multimask_output=False)
    scale = float(expected.pred_masks.abs().max())
    np.testing.assert_allclose(logits, expected.pred_masks[0, :, 0], atol=1e-3 * scale)
    np.testing.assert_allclose(scores, expected.iou_scores[0, :, 0], atol=1e-4)
    assert np.abs(logits[0] - logits[1]).max() > 1e-2 * scale


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sam_predictor_bfloat16_matches_float32(tiny_sam_directory, device):
    expected, actual = (
        np.array([logits for logits, _ in SamPredictor(str(tiny_sam_directory), device, dtype)(IMAGE, BOXES)])
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert actual.dtype == np.float32
    assert np.corrcoef(expected.ravel(), actual.ravel())[0, 1] > 0.99


def test_resolve_model_name_expands_sizes():
    assert resolve_model_name("base-plus") == "facebook/sam2.1-hiera-base-plus"
    assert resolve_model_name("someone/custom-sam2") == "someone/custom-sam2"
    with pytest.raises(UserError, match="is not a directory"):
        resolve_model_name("./missing")


def test_sam_predictor_rejects_incomplete_model(tiny_sam_directory, tmp_path):
    with pytest.raises(UserError, match="as a SAM2 model"):
        SamPredictor(str(tmp_path), "cpu")
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    with pytest.raises(UserError, match="of type 'resnet'"):
        SamPredictor(str(tmp_path), "cpu")
    (tmp_path / "config.json").write_bytes((tiny_sam_directory / "config.json").read_bytes())
    weights = load_file(tiny_sam_directory / "model.safetensors")
    del weights["no_memory_embedding"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="lacks weights such as no_memory_embedding"):
        SamPredictor(str(tmp_path), "cpu")
