"""The description of a model that its file stores with the weights."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from uavseg.errors import UserError
from uavseg.io.contrast import DEPTH_RULE
from uavseg.structures import Classes, TaskType, sanitize_class_name

FEED_MODES = ("tiled", "whole", "stretched")
TTA_MODES = ("none", "flip")
_OMITTED_DEFAULTS: dict[str, Any] = {
    "tta": "none",
    "gsd": None,
    "max_tile": None,
    "min_overlap": 0,
    "dataset_options": {},
    "video": None,
}
LOCATION_CHANNEL_COUNT = 5
"""The outputs of a video model that precede its class logits: center, two offsets, width and height."""


@dataclass(frozen=True)
class Calibration:
    """The affine map from a video model's logits to those of its calibrated probabilities.

    Attributes:
        class_scale: The factor of all class logits, which is the inverse of a temperature.
        center_scale: The factor of the center logit, which is subtracted from the background's logit.
        background_bias: Added to the background's logit.
        drone_bias: Added to the drone's logit.
    """

    class_scale: float = 1.0
    center_scale: float = 1.0
    background_bias: float = 0.0
    drone_bias: float = 0.0


@dataclass(frozen=True)
class VideoInfo:
    """What a model of ``recipe=video`` stores besides the settings of other detection models.

    Attributes:
        class_names: The object classes, of which the first is the drone.
        calibration: Fitted on the val split.
    """

    class_names: tuple[str, ...]
    calibration: Calibration = Calibration()


@dataclass(frozen=True)
class ModelInfo:
    """The settings that rebuild a network and reproduce its preprocessing and post-processing.

    The field names are the JSON keys of the ``uavseg.info`` metadata entry.

    Attributes:
        architecture: A name in the ``uavseg.architectures`` entry-point group, or a dotted path.
        options: The architecture's keyword arguments, as plain JSON values.
        classes: The classes, in the order of their ids.
        dataset: The name of the layout that the model was trained on.
        mean: Subtracted from RGB on the 0..1 scale.
        std: The divisor after subtracting ``mean``.
        depth_rule: How images of more than 8 bits are converted to 8 bits.
        feed: How images are passed to the network. ``tiled`` is overlapping tiles at native resolution,
            ``whole`` is one pass at native resolution, and ``stretched`` is resized to ``tile``×``tile``.
        tile: The height and width of a tile, in pixels.
        tile_stride: The distance between adjacent tiles, in pixels.
        size_multiple: The height and width of the network's input must be multiples of this.
        threshold: The probability that a pixel of a detection must exceed. None for segmentation.
        outline: The low hysteresis threshold of a detection model, if set and below ``threshold``. Connected
            pixels above it join a detection, so that a high ``threshold`` neither shrinks nor splits it.
        boundary_tolerance: The tolerance of the run's boundary F-score in pixels, which ``eval`` reuses.
        task: What the model predicts. A segmentation model has one logit for each class. A detection model
            has two classes (background and drone), one logit and a ``threshold``. Files of format versions
            1 and 2 store no task, so ``from_json`` infers it.
        tta: The test-time augmentation with which the run was scored and its threshold selected. ``flip``
            averages the logits of each frame and its mirror image.
        gsd: The ground sample distance of the training data in meters per pixel, if it is known. A source at
            another resolution is resampled to it.
        max_tile: If set, ``feed="tiled"`` uses fitted tiles in place of ``tile`` and ``tile_stride``: each
            image gets the fewest tiles of at most this size, shrunk as far as ``min_overlap`` allows.
        min_overlap: The minimum overlap of fitted tiles, in pixels.
        dataset_options: The settings of ``dataset=geo`` that differed from their defaults. Commands that
            take a model and ``--root`` reuse them, so that they read the same labels and split.
        video: Set for a detection model that reads past frames and classifies objects.
    """

    architecture: str
    options: dict[str, Any]
    classes: Classes
    dataset: str
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    depth_rule: str = DEPTH_RULE
    feed: str = "tiled"
    tile: int = 1024
    tile_stride: int = 768
    size_multiple: int = 32
    threshold: float | None = None
    outline: float | None = None
    boundary_tolerance: float = 3
    task: TaskType = TaskType.SEGMENTATION
    tta: str = "none"
    gsd: float | None = None
    max_tile: int | None = None
    min_overlap: int = 0
    dataset_options: dict[str, Any] = field(default_factory=dict)
    video: VideoInfo | None = None

    def __post_init__(self) -> None:
        if self.feed not in FEED_MODES:
            raise UserError(
                f"This version of uavseg cannot feed images as '{self.feed}'. "
                f"The supported values of feed are: {', '.join(FEED_MODES)}."
            )
        if self.tta not in TTA_MODES:
            raise UserError(
                f"This version of uavseg has no test-time augmentation '{self.tta}'. "
                f"The supported values of tta are: {', '.join(TTA_MODES)}."
            )
        if self.gsd is not None and not 0 < self.gsd < math.inf:
            raise UserError(f"gsd={self.gsd} must be a positive number of meters per pixel.")
        self._check_task()
        self._check_tiling()

    def _check_task(self) -> None:
        for name, probability in (("threshold", self.threshold), ("outline", self.outline)):
            if probability is not None and not 0 < probability < 1:
                raise UserError(f"{name}={probability} must be a probability between 0 and 1, exclusive.")
        is_detection = self.task is TaskType.DETECTION
        has_threshold = self.threshold is not None
        if is_detection != has_threshold:
            raise UserError(
                f"threshold={self.threshold} is invalid for a {self.task} model. "
                "Detection models require a threshold, and segmentation models have none."
            )
        if is_detection and len(self.classes) != 2:
            raise UserError(
                f"A detection model has two classes, background and drone, not {len(self.classes)}."
            )

    def _check_tiling(self) -> None:
        multiple = self.size_multiple
        if self.tile < multiple or self.tile % multiple:
            raise UserError(
                f"The tile size {self.tile} is not a positive multiple of {multiple}. "
                f"Try {max(1, round(self.tile / multiple)) * multiple}."
            )
        if self.feed == "tiled" and (not 0 < self.tile_stride <= self.tile or self.tile_stride % multiple):
            raise UserError(
                f"The tile stride {self.tile_stride} must be a multiple of {multiple} between {multiple} "
                f"and the tile size ({self.tile})."
            )
        if self.max_tile is not None and (
            not 0 <= self.min_overlap < self.max_tile
            or self.max_tile % multiple
            or self.min_overlap % multiple
        ):
            raise UserError(
                f"max_tile={self.max_tile} and min_overlap={self.min_overlap} must be multiples of "
                f"{multiple}, and the overlap must be smaller than the tile."
            )

    @property
    def tile_limit(self) -> int:
        """The maximum height and width of a tile, whether or not the tiles are fitted."""
        return self.max_tile or self.tile

    @property
    def channels(self) -> int:
        """The number of logits for each pixel."""
        if self.video is not None:
            return LOCATION_CHANNEL_COUNT + 1 + len(self.video.class_names)
        return 1 if self.task is TaskType.DETECTION else len(self.classes)

    def replace_tile_size(self, tile_size: int) -> ModelInfo:
        """Return a copy with another tile size and about the same fraction of overlap.

        ``feed="whole"`` becomes ``feed="tiled"``, with an overlap of one quarter. Fitted tiles are not kept.
        """
        if self.feed == "stretched":
            return replace(self, tile=tile_size)
        stride = tile_size * self.tile_stride // self.tile if self.feed == "tiled" else tile_size * 3 // 4
        stride = max(1, stride // self.size_multiple) * self.size_multiple
        return replace(self, feed="tiled", tile=tile_size, tile_stride=stride, max_tile=None, min_overlap=0)

    def to_json(self) -> str:
        """Serialize the fields as a JSON object with sorted keys, except those in ``_OMITTED_DEFAULTS``."""
        fields = asdict(self)
        for name, default in _OMITTED_DEFAULTS.items():
            if fields[name] == default:
                del fields[name]
        return json.dumps(fields, sort_keys=True, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> ModelInfo:
        """Parse the output of ``to_json``, from this or an earlier format version."""
        fields = {key: _convert_lists(value) for key, value in json.loads(text).items()}
        fields["classes"] = Classes(
            **{key: _convert_lists(value) for key, value in fields["classes"].items()}
        )
        # Versions 1 and 2 store no task. In those, only detection models have a threshold.
        inferred_task = TaskType.SEGMENTATION if fields.get("threshold") is None else TaskType.DETECTION
        fields["task"] = TaskType(fields.get("task", inferred_task))
        if video := fields.get("video"):
            calibration = Calibration(**{key: float(value) for key, value in video["calibration"].items()})
            fields["video"] = VideoInfo(tuple(map(sanitize_class_name, video["class_names"])), calibration)
        return cls(**fields)


def _convert_lists(value: Any) -> Any:
    """Convert nested lists to nested tuples, and return any other value unchanged."""
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
