"""The inference path from an image to class ids, which validation, ``eval`` and ``predict`` share."""

import math
import os
from collections.abc import Iterable, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.io.contrast import convert_to_rgb8
from uavseg.io.raster import MAX_PIXELS, Raster, read_raster
from uavseg.io.resolution import read_gsd
from uavseg.runtime.backends.base import Engine
from uavseg.runtime.backends.loader import load_engine
from uavseg.runtime.interpolation import LogitInterpolator
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.postprocess import (
    apply_hysteresis_threshold,
    compute_argmax,
    compute_logit,
    find_blobs,
    find_detection_window,
    upsample_argmax,
)
from uavseg.runtime.resampling import Resampler, compute_scale
from uavseg.runtime.tiling import (
    BLENDING_METHOD,
    compute_tiled_logits,
    preprocess_image,
    round_up_to_multiple,
)
from uavseg.runtime.tta import FlipAveragingEngine
from uavseg.runtime.video_detector import StillImageEngine
from uavseg.structures import IGNORE_INDEX, Box, TaskType

if TYPE_CHECKING:
    from torch import Tensor

    from uavseg.runtime.backends.pytorch import TorchEngine

_NO_DATA_LOGIT = np.float32(-20)
_MAX_DEVICE_LOGITS = 2**29
"""Images are blended on the host if their logits at a stride of 1 would exceed 2 GB on the device."""

type ImageSource = np.ndarray | str | os.PathLike[str]


class Segmenter:
    """Segments images of any size, and returns the result at their original resolution.

    Args:
        engine: The network, on any runtime.
        info: Its task, classes, tiling, thresholds and test-time augmentation.
        scale: The number of network pixels for each image pixel, along one axis. See :meth:`match_gsd`.
    """

    def __init__(self, engine: Engine, info: ModelInfo, scale: float = 1) -> None:
        self.engine = engine
        self.info = info
        self.scale = scale

    def __call__(self, image: ImageSource, gsd: float | None = None) -> np.ndarray:
        """Segment an image.

        Args:
            image: An image file, or an H×W×3 RGB or H×W grayscale array of 8 or 16 bits.
            gsd: The image's ground resolution in meters per pixel. By default, that of a GeoTIFF.

        Returns:
            H×W uint8 class ids, with 255 on a file's pixels without data.
        """
        segmenter, raster = self._open_source(image, gsd)
        mask = segmenter._compute_mask(raster)
        if raster.valid is not None:
            mask[~raster.valid] = IGNORE_INDEX
        return mask

    def predict_proba(self, image: ImageSource, gsd: float | None = None) -> np.ndarray:
        """Compute each pixel's class probabilities.

        Args:
            image: An image file, or an H×W×3 RGB or H×W grayscale array of 8 or 16 bits.
            gsd: The image's ground resolution in meters per pixel. By default, that of a GeoTIFF.

        Returns:
            H×W×C float32 in the order of ``info.classes``, with zeros on a file's pixels without data.
        """
        segmenter, raster = self._open_source(image, gsd)
        logits = _add_background_logit(segmenter.compute_logits(*raster), self.info)
        probabilities = segmenter._create_interpolator(
            logits, raster.pixels.shape[:2]
        ).compute_probabilities()
        if raster.valid is not None:
            probabilities[~raster.valid] = 0
        return probabilities

    def detect(self, image: ImageSource) -> list[Box]:
        """Detect drones in an image file, or in an H×W×3 RGB or H×W grayscale array of 8 or 16 bits.

        Returns:
            ``[x, y, width, height, score]`` in the image's pixels, in descending order of score.

        Raises:
            UserError: The model's task is segmentation.
        """
        if self.info.task is not TaskType.DETECTION:
            raise UserError(
                f"detect() requires a detection model, but this model's task is {self.info.task}. "
                "Call segmenter(image) to get a mask."
            )
        segmenter, raster = self._open_source(image, None)
        _, boxes = segmenter.decode_mask_and_boxes(segmenter.compute_logits(*raster), raster.pixels.shape[:2])
        return boxes

    def match_gsd(self, gsd: float | None, source_name: object = "The image") -> Segmenter:
        """Return a segmenter that resamples images to ``info.gsd``, and decodes on their own pixel grid.

        Args:
            gsd: The ground resolution of the images in meters per pixel, or None if it is unknown.
            source_name: Their source, for error messages.

        Raises:
            UserError: ``gsd`` is not positive, or too far from the model's.
        """
        scale = compute_scale(gsd, self._model_gsd, source_name)
        return self if scale == self.scale else Segmenter(self.engine, self.info, scale)

    def compute_logits(self, image: np.ndarray, valid_mask: np.ndarray | None = None) -> np.ndarray:
        """Run the network on an image.

        Args:
            image: H×W×3 uint8 RGB.
            valid_mask: H×W, False on pixels without data. A detection model detects nothing there.

        Returns:
            h×w×C float32 logits at the network's stride. They cover the padded or resized image.
        """
        if self.scale != 1:
            image, valid_mask = self._resample_raster(Raster(image, valid_mask))
        if self._uses_device_tiling(image):
            logits = self._compute_device_logits(image).cpu().numpy().transpose(1, 2, 0)
        else:
            logits = compute_tiled_logits(self.tile_engine, image, self.info)
        if valid_mask is None or self.info.task is TaskType.SEGMENTATION or valid_mask.all():
            return logits
        input_mask = preprocess_image(valid_mask * np.uint8(255), self.info)
        has_data = cv2.resize(input_mask, logits.shape[1::-1], interpolation=cv2.INTER_AREA) > 0
        return np.where(has_data[..., None], logits, np.minimum(logits, _NO_DATA_LOGIT))

    def decode_mask(self, logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """Convert logits to H×W uint8 class ids.

        Args:
            logits: h×w×C, from ``compute_logits``, or a slice of those channels.
            size: The height and width of the original image.
        """
        if self.info.task is TaskType.DETECTION:
            mask, _ = self._decode_detections(logits[..., 0], size)
            return mask
        if self.info.feed == "stretched":
            planes = [self.upsample_logits(plane, size) for plane in logits.transpose(2, 0, 1)]
            return compute_argmax(np.stack(planes))
        if self.scale != 1:
            return self._create_interpolator(logits, size).compute_mask()
        height, width = size
        padded_mask = upsample_argmax(logits, self._infer_stride(logits, height))
        return np.ascontiguousarray(padded_mask[:height, :width])

    def decode_mask_and_boxes(
        self, logits: np.ndarray, size: tuple[int, ...]
    ) -> tuple[np.ndarray, list[Box]]:
        """Convert logits to H×W uint8 class ids and boxes. A segmentation model has no boxes.

        Args:
            logits: h×w×C, from ``compute_logits``.
            size: The height and width of the original image.
        """
        if self.info.task is TaskType.SEGMENTATION:
            return self.decode_mask(logits, size), []
        return self._decode_detections(logits[..., 0], size)

    def decode_confidence(self, logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Compute the probability of each pixel's class, as H×W uint8 on a scale of 0 to 255.

        Args:
            logits: h×w×C, from ``compute_logits``.
            mask: The H×W class ids that were decoded from them. ``IGNORE_INDEX`` has a confidence of 0.
        """
        logits = _add_background_logit(logits, self.info)
        return self._create_interpolator(logits, mask.shape).compute_confidence(mask)

    def upsample_logits(self, plane: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """Resize one channel of logits bilinearly to the image, and remove the padding.

        Args:
            plane: h×w, one channel from ``compute_logits``.
            size: The height and width of the original image.
        """
        height, width = size
        if self.info.feed == "stretched":
            return cv2.resize(plane, (width, height))
        if self.scale != 1:
            return self._create_interpolator(plane[..., None], size).compute_logits()[0]
        stride = self._infer_stride(plane, height)
        return cv2.resize(plane, None, fx=stride, fy=stride)[:height, :width]

    @property
    def tile_engine(self) -> Engine:
        """Maps the RGB tiles of a single image to logits, with the test-time augmentation of ``info.tta``."""
        if self.info.video is not None:
            return StillImageEngine(self.engine, self.info)
        return FlipAveragingEngine(self.engine) if self.info.tta == "flip" else self.engine

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that a score depends on, as JSON values."""
        info = self.info
        is_tiled = info.feed == "tiled"
        protocol: dict[str, Any] = {
            "feed": info.feed,
            "tile": None if info.feed == "whole" else info.tile,
            "stride": info.tile_stride if is_tiled else None,
            "blending": BLENDING_METHOD if is_tiled else None,
            "precision": self.engine.precision,
        }
        if is_tiled and info.max_tile:
            protocol |= {"tile": info.max_tile, "stride": info.max_tile - info.min_overlap, "fitted": True}
        if info.task is TaskType.DETECTION:
            protocol["threshold"] = info.threshold
        if info.outline is not None:
            protocol["outline"] = info.outline
        if info.tta != "none":
            protocol["tta"] = info.tta
        return protocol

    @property
    def _model_gsd(self) -> float | None:
        """The resolution to resample to. A stretched image has the same size at any resolution."""
        return None if self.info.feed == "stretched" else self.info.gsd

    def _open_source(self, source: ImageSource, gsd: float | None) -> tuple[Segmenter, Raster]:
        """Return the segmenter for a source's ground resolution, and its pixels."""
        if gsd is not None and self._model_gsd is None:
            raise UserError(
                f"gsd={gsd} has no effect, because the model has no ground resolution to resample to. "
                "Remove it, or train with dataset=geo."
            )
        if not isinstance(source, str | os.PathLike):
            segmenter = self if gsd is None else self.match_gsd(gsd)
            return segmenter, Raster(convert_to_rgb8(np.asarray(source)), None)
        path = Path(source)
        if gsd is None and self._model_gsd is not None:
            gsd = read_gsd(path)
        return self if gsd is None else self.match_gsd(gsd, path), read_raster(path)

    def _compute_mask(self, raster: Raster) -> np.ndarray:
        size = raster.pixels.shape[:2]
        is_plain_argmax = self.info.task is TaskType.SEGMENTATION and self.scale == 1
        if not is_plain_argmax or not self._uses_device_tiling(raster.pixels):
            return self.decode_mask(self.compute_logits(*raster), size)
        from uavseg.runtime.backends.device_tiling import decode_device_mask

        logits = self._compute_device_logits(raster.pixels)
        return decode_device_mask(logits, self._infer_stride(logits[0], size[0]), size).cpu().numpy()

    def _uses_device_tiling(self, image: np.ndarray) -> bool:
        if self.info.video is not None:
            return False
        fits_device = math.prod(image.shape[:2]) * self.info.channels <= _MAX_DEVICE_LOGITS
        return getattr(self.engine, "tiles_on_device", False) and self.info.feed == "tiled" and fits_device

    def _compute_device_logits(self, image: np.ndarray) -> Tensor:
        from uavseg.runtime.backends.device_tiling import compute_device_logits

        return compute_device_logits(cast("TorchEngine", self.engine), image, self.info)

    def _resample_raster(self, raster: Raster) -> Raster:
        resampler = Resampler(raster.pixels.shape[:2], self.scale)
        if math.prod(resampler.size) > MAX_PIXELS:
            height, width = resampler.size
            raise UserError(
                f"At the model's ground resolution of {self.info.gsd:.3g} m, the image has {width}×{height} "
                f"pixels, which exceeds the limit of {MAX_PIXELS:,}. Check gsd, or split the image."
            )
        return resampler.resample_window(raster, resampler.extent)

    def _create_interpolator(self, logits: np.ndarray, size: tuple[int, ...]) -> LogitInterpolator:
        resampler = Resampler(size, self.scale)
        rows, columns = resampler.locate_pixel_centers(tuple(slice(0, length) for length in size))
        if self.info.feed == "stretched":
            height, width, _ = logits.shape
            return LogitInterpolator(logits, rows * height / size[0], columns * width / size[1])
        stride = self._infer_stride(logits, resampler.size[0])
        return LogitInterpolator(logits, rows / stride, columns / stride)

    def _infer_stride(self, logits: Sized, image_height: int) -> int:
        return round_up_to_multiple(image_height, self.info.size_multiple) // len(logits)

    def _decode_detections(self, plane: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, list[Box]]:
        """Return the mask and the boxes. Drones are small, so only the logits around them are upsampled."""
        assert self.info.threshold is not None
        high_logit = compute_logit(self.info.threshold)
        low_logit = min(high_logit, compute_logit(self.info.outline or self.info.threshold))
        mask = np.zeros(size, np.uint8)
        top = left = 0
        if self.info.feed == "stretched" or self.scale != 1:
            upsampled = self.upsample_logits(plane, size)
        else:
            window = find_detection_window(plane, high_logit, low_logit)
            if window is None:
                return mask, []
            stride = self._infer_stride(plane, size[0])
            top, left = (stride * span.start for span in window)
            upsampled = cv2.resize(plane[window], None, fx=stride, fy=stride)
            upsampled = upsampled[: max(size[0] - top, 0), : max(size[1] - left, 0)]
        foreground = upsampled > high_logit
        if not foreground.any():
            return mask, []
        if low_logit < high_logit:
            foreground = apply_hysteresis_threshold(foreground, upsampled > low_logit)
        mask[top : top + foreground.shape[0], left : left + foreground.shape[1]] = foreground
        return mask, [[x + left, y + top, *rest] for x, y, *rest in find_blobs(foreground, upsampled)]


def _add_background_logit(logits: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Give a detection model's logits a first channel of zeros, so that their softmax is the sigmoid."""
    return np.pad(logits, ((0, 0), (0, 0), (1, 0))) if info.task is TaskType.DETECTION else logits


def load_segmenter(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    tile: int | None = None,
    threshold: float | None = None,
    tta: bool | None = None,
    trusted_code: Iterable[str] = (),
) -> Segmenter:
    """Load a model for inference. This implements :func:`uavseg.load`.

    Args:
        path: A model file of any format, or a directory that contains one.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        tile: Overrides the stored tile size, in pixels.
        threshold: Overrides the stored threshold of a detection model.
        tta: Overrides the stored choice of whether to average each frame with its mirror image.
        trusted_code: The dotted paths that a ``model.safetensors`` may name as its architecture.
    """
    engine, info = load_engine(path, device, trusted_code)
    if tile is not None:
        info = info.replace_tile_size(tile)
    if threshold is not None:
        if info.task is not TaskType.DETECTION:
            raise UserError(
                f"{path} is a {info.task} model, which takes no threshold. Remove threshold={threshold}."
            )
        info = replace(info, threshold=threshold)
    if tta is not None:
        info = replace(info, tta="flip" if tta else "none")
    return Segmenter(engine, info)
