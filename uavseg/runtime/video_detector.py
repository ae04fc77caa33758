"""Inference with a video model, which finds flying objects in a frame and then classifies each of them.

One network does both. Its output has these channels at ``OUTPUT_STRIDE``: the logit that a cell is the center
of an object, the x and y offsets from the cell to that center in box sizes, the logarithms of the box's width
and height, and the class logits of the patch in the input's top left corner, which are equal in all cells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from uavseg.runtime.backends.base import Engine
from uavseg.runtime.history import GrayFrame, build_motion_image
from uavseg.runtime.metadata import LOCATION_CHANNEL_COUNT, Calibration, ModelInfo
from uavseg.runtime.patches import encode_patches, extract_aligned_patches
from uavseg.runtime.tiling import compute_tiled_logits, round_up_to_multiple
from uavseg.runtime.tta import FlipAveragingEngine

OUTPUT_STRIDE = 4
REFERENCE_BOX_SIZE = 16
"""The width or height in pixels that a size output of 0 stands for."""
MAX_CANDIDATES = 16
"""Only this many of a frame's most likely objects are classified."""
BACKGROUND_LOGIT = -20.0
_MIN_CENTER_LOGIT = 0.0
_MAX_LOG_SIZE = 4
_BOX_MARGIN = 0.1
_MIN_PROBABILITY = 1e-7


class Candidates(NamedTuple):
    """The possible objects of a frame, before calibration.

    Attributes:
        boxes: N×4 int, the x, y, width and height inside the frame.
        logits: N×(2 + C): the center logit, the logit of the background, and those of the C object classes.
    """

    boxes: np.ndarray
    logits: np.ndarray


def find_candidates(engine: Engine, info: ModelInfo, frames: Sequence[GrayFrame]) -> Candidates:
    """Locate the objects of a frame, and classify each from its patches.

    Args:
        engine: The network of a video model.
        info: Its description.
        frames: The current frame and the past frames, from :meth:`FrameHistory.add_frame`.
    """
    outputs = compute_tiled_logits(engine, build_motion_image(frames), info)
    boxes, center_logits = decode_boxes(outputs, frames[0].pixels.shape)
    if not len(boxes):
        return Candidates(boxes, np.empty((0, info.channels - LOCATION_CHANNEL_COUNT + 1)))
    # The margin keeps an object with a tight box from filling its patch, as only backgrounds do in training.
    margins = _BOX_MARGIN * boxes[:, 2:]
    regions = np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + 2 * margins])
    patches = np.stack([extract_aligned_patches(frames, region) for region in regions.tolist()])
    # Averaging with the logits of the newest patch alone limits the effect of a misaligned past frame.
    views = np.concatenate([encode_patches(patches), encode_patches(patches[:, :1])])
    classifier = FlipAveragingEngine(engine) if info.tta == "flip" else engine
    class_logits = classifier(views)[:, LOCATION_CHANNEL_COUNT:, 0, 0].reshape(2, len(boxes), -1).mean(axis=0)
    return Candidates(boxes, np.column_stack([center_logits, class_logits]))


def decode_boxes(outputs: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Convert the local maxima of the center logits to boxes. One inside a stronger box is suppressed.

    Args:
        outputs: h×w×C, the network's output for a padded frame.
        size: The height and width of the frame.

    Returns:
        N×4 int boxes inside the frame, and their N center logits in descending order.
    """
    height, width = size
    plane = np.ascontiguousarray(outputs[: -(-height // OUTPUT_STRIDE), : -(-width // OUTPUT_STRIDE), 0])
    is_peak = plane >= np.maximum(cv2.dilate(plane, np.ones((3, 3), np.uint8)), _MIN_CENTER_LOGIT)
    indices = np.flatnonzero(is_peak)
    indices = indices[np.argsort(-plane.ravel()[indices], kind="stable")[: 2 * MAX_CANDIDATES]]
    boxes: list[list[int]] = []
    center_logits = []
    for index in indices.tolist():
        row, column = divmod(index, plane.shape[1])
        offsets, log_sizes = outputs[row, column, 1:LOCATION_CHANNEL_COUNT].reshape(2, 2)
        extent = REFERENCE_BOX_SIZE * np.exp(log_sizes.clip(-2, _MAX_LOG_SIZE))
        center = OUTPUT_STRIDE * np.array([column + 0.5, row + 0.5]) + offsets * extent
        x, y = center.clip(0.5, (width - 0.5, height - 0.5)).tolist()
        if any(0 <= x - box[0] <= box[2] and 0 <= y - box[1] <= box[3] for box in boxes):
            continue
        # A box shrinks on both sides at the border, so that its center stays on the object.
        half_sizes = np.minimum(extent / 2, (x, y))
        half_width, half_height = np.minimum(half_sizes, (width - x, height - y)).tolist()
        left, top = round(x - half_width), round(y - half_height)
        boxes.append([left, top, max(1, round(x + half_width) - left), max(1, round(y + half_height) - top)])
        center_logits.append(plane[row, column])
    return np.array(boxes[:MAX_CANDIDATES], int).reshape(-1, 4), np.array(center_logits[:MAX_CANDIDATES])


def compute_class_probabilities(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Convert ``Candidates.logits`` to N×C probabilities. The remainder to 1 is that of the background."""
    scaled = calibration.class_scale * logits[:, 1:].astype(float)
    scaled[:, 0] += calibration.background_bias - calibration.center_scale * logits[:, 0]
    scaled[:, 1] += calibration.drone_bias
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return weights[:, 1:] / weights.sum(axis=1, keepdims=True)


class FrameObjects(NamedTuple):
    """The objects of a frame, of all classes and at any probability.

    Attributes:
        boxes: N×4 int, the x, y, width and height inside the frame.
        probabilities: N×C, for the classes of ``info.video.class_names``. The first is the drone.
    """

    boxes: np.ndarray
    probabilities: np.ndarray

    def render_logits(self, size: tuple[int, ...], multiple: int = 1) -> np.ndarray:
        """Draw the logit of each object's drone probability in its box.

        Args:
            size: The height and width of the frame.
            multiple: The float32 map is padded to a multiple of this.
        """
        padded_size = [round_up_to_multiple(length, multiple) for length in size]
        plane = np.full(padded_size, BACKGROUND_LOGIT, np.float32)
        probabilities = self.probabilities[:, 0].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        for (x, y, width, height), probability in zip(self.boxes, probabilities, strict=True):
            region = plane[y : y + height, x : x + width]
            np.maximum(region, np.log(probability / (1 - probability)), out=region)
        return plane


def find_objects(engine: Engine, info: ModelInfo, frames: Sequence[GrayFrame]) -> FrameObjects:
    """Return the result of :func:`find_candidates` with calibrated probabilities."""
    assert info.video is not None
    boxes, logits = find_candidates(engine, info, frames)
    return FrameObjects(boxes, compute_class_probabilities(logits, info.video.calibration))


class StillImageEngine:
    """Presents a video model as a network with one drone logit for each pixel of a single image.

    Args:
        engine: The network of a video model.
        info: Its description.
    """

    def __init__(self, engine: Engine, info: ModelInfo) -> None:
        self.engine = engine
        self.info = info
        self.precision = engine.precision
        self.batch_pixels = engine.batch_pixels

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        """Map N×H×W×3 uint8 RGB tiles to N×1×H×W float32 logits."""
        objects = (find_objects(self.engine, self.info, [GrayFrame(tile)]) for tile in tiles)
        return np.stack([found.render_logits(tiles.shape[1:3]) for found in objects])[:, None]
