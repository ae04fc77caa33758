"""Test-time augmentation."""

import numpy as np

from uavseg.runtime.backends.base import Engine


class FlipAveragingEngine:
    """Averages an engine's logits for each tile and for its horizontal mirror image.

    A tile is already padded to a multiple of the network's stride, so the two grids of logits coincide
    exactly. Mirroring the frame before padding would shift them by a fraction of a cell.

    Args:
        engine: The network, on any runtime.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.precision = engine.precision
        self.batch_pixels = engine.batch_pixels

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×C×h×w float32 logits."""
        # The division copies the logits, in case the next call overwrites the runtime's output buffer.
        logits = self.engine(tiles) / 2
        mirrored_logits = self.engine(np.ascontiguousarray(tiles[:, :, ::-1]))
        return logits + mirrored_logits[..., ::-1] / 2
