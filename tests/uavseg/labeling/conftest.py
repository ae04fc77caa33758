"""A fake SAM2 whose correct output is known."""

import cv2
import numpy as np
import pytest

from tests.uavseg.data.annotations.conftest import source  # noqa: F401


class BrightnessPredictor:
    """Segments the bright pixels of each prompt, and counts its encoder passes."""

    input_size = 1024

    def __init__(self):
        self.pass_count = 0
        self.interrupt_after = None

    def __call__(self, image, boxes):
        if self.pass_count == self.interrupt_after:
            raise KeyboardInterrupt
        self.pass_count += 1
        brightness = cv2.resize(image.max(axis=2), (256, 256), interpolation=cv2.INTER_AREA)
        logits = brightness / np.float32(10) - 14
        for x0, y0, x1, y1 in np.round(boxes / 4).astype(int):
            prompt_mask = np.zeros(logits.shape, bool)
            prompt_mask[max(0, y0 - 1) : y1 + 1, max(0, x0 - 1) : x1 + 1] = True
            yield np.where(prompt_mask, logits, np.float32(-10)), 0.9


@pytest.fixture
def predictor(monkeypatch):
    fake = BrightnessPredictor()
    monkeypatch.setattr("uavseg.labeling.pipeline.SamPredictor", lambda *_: fake)
    return fake
